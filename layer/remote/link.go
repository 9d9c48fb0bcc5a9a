// Package remote is a cache's only way to its backend. It knows whether the backend can be used, and
// makes sure that deletes reach it in the end.
//
// A heartbeat and the outcome of each call drive a breaker, which has a state for each node of the
// backend: up, suspect, down or recovering. Reads go through [Link.Send], which skips a node that is
// not up, and charges each round trip to the read's [Budget].
//
// Invalidations go through [Link.Invalidate]. A delete can need sending again for three reasons:
//
//   - The backend did not acknowledge it. It waits in the queue (queue.go).
//   - The backend acknowledged it, and then failed over. Package failover keeps that record.
//   - Loaders read a database replica that was behind. It is repeated after ReplicaLag (repeat.go).
//
// The link tells the generation mirror of all that it learns: pushes, lost connections, answered
// heartbeats and this instance's own deletes.
// The package is lamina's inside. It may change in any release.
package remote

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote/failover"
)

// Errors that package cache exports under the same names.
var (
	ErrQueued = errors.New("cache: the invalidation is applied locally and queued for the backend")
	ErrClosed = errors.New("cache: closed")
)

// ChunkSize is how many records one round trip should read or delete.
const ChunkSize = 500

// Config configures a Link.
type Config struct {
	Service    grammar.Service
	Backend    backend.Backend // nil for an embedded cache
	Timeout    time.Duration   // one read's budget for waiting on the backend
	ReplicaLag time.Duration   // as cache.Config.ReplicaLag
	Logger     *slog.Logger
}

// A Link is safe for concurrent use.
type Link struct {
	cfg     Config
	mirror  *generation.Mirror
	breaker breaker
	queue   queue
	repeats repeats
	log     logbook

	deadlines deadlines

	// These are nil unless the backend has the ability.
	sharded    backend.Sharded
	replicated backend.Replicated
	guard      *failover.Guard

	listening bool // the backend's pushes come to this link
	noPushLog sync.Once
	behind    atomic.Bool // CatchUp has failed, and no ping has reached every node since

	stopping context.Context // ends at Close
	stop     context.CancelFunc
	workMu   sync.Mutex // orders work.Add before Close's work.Wait
	work     sync.WaitGroup

	// The heartbeat outlasts the other work, because Close needs it to wait for the replicas.
	stopHeartbeat context.CancelFunc
	beating       sync.WaitGroup
}

// New starts a link. It does not wait for the backend.
func New(cfg Config, mirror *generation.Mirror) *Link {
	l := &Link{cfg: cfg, mirror: mirror}
	l.stopping, l.stop = context.WithCancel(context.Background())
	l.breaker.init()
	l.log.failures.Interval = time.Minute
	l.log.refusals.Interval = time.Minute
	l.queue.wake = make(chan struct{}, 1)
	l.queue.back = make(chan struct{}, 1)
	l.repeats.wake = make(chan struct{}, 1)
	l.sharded, _ = cfg.Backend.(backend.Sharded)
	l.replicated, _ = cfg.Backend.(backend.Replicated)
	if l.replicated != nil {
		l.guard = failover.New(failover.Config{
			Service: cfg.Service, Backend: protected{l.replicated, l}, Timeout: cfg.Timeout, Logger: cfg.Logger,
			Resend: l.resend,
		})
	}
	if cfg.ReplicaLag > 0 {
		l.work.Go(l.repeat)
	}
	if cfg.Backend != nil {
		mirror.SetOutOfReach(l.outOfReach)
		if pusher, ok := cfg.Backend.(backend.Pusher); ok {
			l.listening = true
			pusher.Listen(listener{l})
		}
		l.work.Go(l.replay)
		var ctx context.Context
		ctx, l.stopHeartbeat = context.WithCancel(context.Background())
		l.beating.Go(func() { l.heartbeat(ctx) })
	}
	return l
}

// HasBackend reports whether the cache is not an embedded one.
func (l *Link) HasBackend() bool { return l.cfg.Backend != nil }

// enter registers work that Close waits for, unless Close has begun. End it with l.work.Done.
func (l *Link) enter() bool {
	l.workMu.Lock()
	defer l.workMu.Unlock()
	if l.stopping.Err() != nil {
		return false
	}
	l.work.Add(1)
	return true
}

// Signal wakes whoever waits on ch, now or next.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
