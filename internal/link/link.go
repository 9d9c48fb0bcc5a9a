// Package link is a cache's only way to its backend. It knows whether the backend can be used, and
// makes sure that deletes reach it in the end.
//
// A heartbeat and the outcome of each call drive a breaker, which has three states: up, suspect and
// down. Reads go through [Link.Send], which skips a backend that is not up, and charges each round
// trip to the read's [Budget]. Invalidations go through [Link.Invalidate]. A delete that the backend
// does not acknowledge is queued, and sent again in the background.
//
// The link tells the generation mirror of all that it learns: pushes, lost connections, answered
// heartbeats and this instance's own deletes.
//
// Comments cite the orderings of docs/architecture.md by number.
package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/grammar"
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

	deadlines deadlines

	listening atomic.Bool // the backend's pushes come to this link
	noPushLog sync.Once

	stopping context.Context // ends at Close
	stop     context.CancelFunc
	workMu   sync.Mutex // orders work.Add before Close's work.Wait
	work     sync.WaitGroup
}

// New starts a link. It does not wait for the backend.
func New(cfg Config, mirror *generation.Mirror) *Link {
	l := &Link{cfg: cfg, mirror: mirror}
	l.stopping, l.stop = context.WithCancel(context.Background())
	l.breaker.probe, l.queue.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	if cfg.Backend != nil {
		l.listen()
		l.work.Go(l.heartbeat)
		l.work.Go(l.replay)
	}
	return l
}

// HasBackend reports whether the cache is not an embedded one.
func (l *Link) HasBackend() bool { return l.cfg.Backend != nil }

// A Status is the state of a link at one moment.
type Status struct {
	Queued      int // deletes that the backend has not acknowledged
	BreakerOpen bool
}

// Status returns the current state.
func (l *Link) Status() Status {
	return Status{Queued: int(l.queue.pending.Load()), BreakerOpen: l.breaker.state() == down}
}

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

// Close makes a last attempt at the queue, stops the goroutines and closes the backend.
// Call it once. Its error matches ErrQueued if invalidations are lost.
func (l *Link) Close() error {
	l.workMu.Lock()
	l.stop()
	l.workMu.Unlock()
	l.work.Wait()
	if l.cfg.Backend == nil {
		return nil
	}
	l.stopListening()
	var lost error
	if err := l.replayOnce(); err != nil {
		lost = fmt.Errorf("cache: closed with %d invalidations undelivered (%w): %w", l.queue.pending.Load(), err, ErrQueued)
	}
	return errors.Join(lost, l.cfg.Backend.Close())
}

// signal wakes whoever waits on ch, now or next.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
