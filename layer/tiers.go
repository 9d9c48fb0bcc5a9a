// Package layer holds a cache's two tiers: entries in the process, and entries in a backend.
//
// It exists for package cache, which decides what to serve and when to load. Applications have
// no use for it.
//
// An entry rests on generations: backend keys that hold a random number. It is valid while each
// still has the number that was captured before its load, and an invalidation deletes one. The
// process mirrors every generation in use in a counter, so that a local hit compares a few words
// and sends nothing. A [Session] takes one read through the backend: Lookup, Claim, Begin, Commit.
//
// docs/architecture.md lists the orderings that the promises rest on. Comments here cite them by number.
package layer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/grammar"
)

// Errors that package cache exports under the same names.
var (
	ErrQueued = errors.New("cache: the invalidation is applied locally and queued for the backend")
	ErrClosed = errors.New("cache: closed")
)

// ChunkSize is how many records one Session should hold, and one batch of deletes holds.
const ChunkSize = 500

const forever = time.Duration(math.MaxInt64)

// Config configures the tiers. Only Backend may be zero.
type Config struct {
	Service       grammar.Service
	Backend       backend.Backend
	LocalBytes    int64
	MaxValueBytes int
	MaxStaleness  time.Duration
	Timeout       time.Duration // one read's budget for waiting on the backend
	Logger        *slog.Logger
}

// Tiers are the two tiers of one cache. Their times are durations since they were made, read
// from the monotonic clock.
type Tiers struct {
	cfg   Config
	start time.Time
	local *local

	lost  atomic.Uint64 // the tick at which pushes were last lost
	heard atomic.Int64  // until when the last answered heartbeat vouches for watched generations

	counters  counters
	breaker   breaker
	queue     queue
	deadlines deadlines
	tagsKey   string
	prefix    string // of every generation's key
	noPush    sync.Once
	unwatched atomic.Bool // a generation was read without a watch
	listening atomic.Bool // the backend's announcements come to these tiers

	stopping context.Context // ends at Close
	stop     context.CancelFunc
	workMu   sync.Mutex // orders work.Add before Close's work.Wait
	work     sync.WaitGroup
}

// New starts the tiers. It does not wait for the backend.
func New(cfg Config) (*Tiers, error) {
	t := &Tiers{cfg: cfg, start: time.Now(), tagsKey: cfg.Service.Tags(), prefix: cfg.Service.Generations()}
	t.counters.init(cfg.LocalBytes)
	var err error
	if t.local, err = newLocal(cfg.LocalBytes, t.Release); err != nil {
		return nil, err
	}
	t.stopping, t.stop = context.WithCancel(context.Background())
	t.breaker.probe = make(chan struct{}, 1)
	t.queue.wake = make(chan struct{}, 1)
	if cfg.Backend != nil {
		t.listen()
		t.work.Go(t.heartbeat)
		t.work.Go(t.replay)
	}
	return t, nil
}

// Now reads the clock. It is never cached: a ticker's time lags without bound after a pause (ordering 9).
func (t *Tiers) Now() time.Duration { return time.Since(t.start) }

// Shared reports whether there is a backend.
func (t *Tiers) Shared() bool { return t.cfg.Backend != nil }

// A Status is the state of the tiers at one moment.
type Status struct {
	LocalBytes  int64
	Counters    int // generations mirrored in the process
	Queued      int
	BreakerOpen bool
}

// Status returns the current state.
func (t *Tiers) Status() Status {
	return Status{
		LocalBytes:  t.local.used(),
		Counters:    t.counters.len(),
		Queued:      int(t.queue.pending.Load()),
		BreakerOpen: t.breaker.state.Load() == down,
	}
}

// enter registers work that Close waits for, unless Close has begun. End it with t.work.Done.
func (t *Tiers) enter() bool {
	t.workMu.Lock()
	defer t.workMu.Unlock()
	if t.stopping.Err() != nil {
		return false
	}
	t.work.Add(1)
	return true
}

// Close makes a last attempt at the queue, stops the goroutines and closes the backend.
// Call it once. Its error matches ErrQueued if invalidations are lost.
func (t *Tiers) Close() error {
	t.workMu.Lock()
	t.stop()
	t.workMu.Unlock()
	t.work.Wait()
	t.local.close()
	if t.cfg.Backend == nil {
		return nil
	}
	if t.listening.Load() && reflect.ValueOf(t.cfg.Backend).Comparable() {
		listeners.CompareAndDelete(t.cfg.Backend, t)
	}
	var lost error
	if err := t.replayOnce(); err != nil {
		lost = fmt.Errorf("cache: closed with %d invalidations undelivered (%w): %w", t.queue.pending.Load(), err, ErrQueued)
	}
	return errors.Join(lost, t.cfg.Backend.Close())
}

// listeners holds, for each backend in use in the process, the *Tiers that last called its Listen.
var listeners sync.Map

// listen asks for the backend's announcements. A backend need keep only one listener, so another
// cache that was given the same one stops relying on them.
func (t *Tiers) listen() {
	pusher, ok := t.cfg.Backend.(backend.Pusher)
	if !ok {
		return
	}
	t.listening.Store(true)
	if reflect.ValueOf(pusher).Comparable() {
		if earlier, shared := listeners.Swap(t.cfg.Backend, t); shared {
			earlier := earlier.(*Tiers)
			earlier.listening.Store(false)
			listener{earlier}.Lost()
			earlier.cfg.Logger.Warn("cache: another cache was given this one's Backend, so this one sees invalidations only within MaxStaleness; open a backend for each cache")
		}
	}
	pusher.Listen(listener{t})
}

// CatchUp returns when this instance sees every invalidation that the backend had acknowledged to anyone.
func (t *Tiers) CatchUp(ctx context.Context) error {
	if t.cfg.Backend == nil {
		return nil
	}
	err := t.ping(ctx, t.cfg.Timeout, false)
	if err != nil || t.unwatched.Load() {
		listener{t}.Lost()
	}
	return err
}

// A listener turns pushes into changes of counters. It runs on the backend's goroutine.
type listener struct{ t *Tiers }

func (l listener) Changed(key string) {
	if strings.HasPrefix(key, l.t.prefix) {
		l.t.counters.change(key)
	}
}

func (l listener) Lost() { raise(&l.t.lost, l.t.counters.clock.Add(1)) }

// raise sets v to at least n.
func raise(v *atomic.Uint64, n uint64) {
	for old := v.Load(); old < n && !v.CompareAndSwap(old, n); {
		old = v.Load()
	}
}

// signal wakes whoever waits on ch, now or next.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
