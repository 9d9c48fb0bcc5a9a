// Package layer gives direct access to a cache's two tiers.
//
// Deprecated: use package cache. Nothing in lamina uses this package. Its names are kept for
// programs that were written against them, and each passes its work on to an internal package.
package layer

import (
	"context"
	"log/slog"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/internal/link"
	"github.com/lamina/lamina/internal/tiers"
)

// Errors that package cache exports under the same names.
var (
	ErrQueued = link.ErrQueued
	ErrClosed = link.ErrClosed
)

// ChunkSize is how many records one Session should hold, and one batch of deletes holds.
const ChunkSize = 500

// A Step names the purpose of a round trip.
type Step string

// The steps.
const (
	StepGenerations = Step(link.StepGenerations)
	StepLookup      = Step(link.StepLookup)
	StepClaim       = Step(link.StepClaim)
	StepStore       = Step(link.StepStore)
	StepInvalidate  = Step(link.StepInvalidate)
)

// An Observer is told of each round trip when it has ended.
type Observer interface {
	BackendCall(ctx context.Context, step Step, start time.Time, took time.Duration, err error)
}

type observer struct{ Observer }

func (o observer) BackendCall(ctx context.Context, step link.Step, start time.Time, took time.Duration, err error) {
	o.Observer.BackendCall(ctx, Step(step), start, took, err)
}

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

// Tiers are the two tiers of one cache. Their times are durations since they were made.
type Tiers struct {
	inner *tiers.Tiers
	cfg   Config
}

// New starts the tiers. It does not wait for the backend.
func New(cfg Config) (*Tiers, error) {
	inner := tiers.New(tiers.Config{
		Config:     link.Config{Service: cfg.Service, Backend: cfg.Backend, Timeout: cfg.Timeout, Logger: cfg.Logger},
		LocalBytes: cfg.LocalBytes, MaxValueBytes: cfg.MaxValueBytes, MaxStaleness: cfg.MaxStaleness,
	})
	return &Tiers{inner, cfg}, nil
}

// Now reads the monotonic clock.
func (t *Tiers) Now() time.Duration { return t.inner.Mirror.Now() }

// Shared reports whether there is a backend.
func (t *Tiers) Shared() bool { return t.inner.Link.HasBackend() }

// A Status is the state of the tiers at one moment.
type Status struct {
	LocalBytes  int64
	Counters    int // generations mirrored in the process
	Queued      int
	BreakerOpen bool
}

// Status returns the current state.
func (t *Tiers) Status() Status {
	s := t.inner.Status()
	return Status{LocalBytes: s.LocalBytes, Counters: s.Generations, Queued: s.Queued, BreakerOpen: s.BreakerOpen}
}

// Invalidate deletes generations, and returns how many of them existed. What the backend does not
// acknowledge is queued, and the error matches ErrQueued.
func (t *Tiers) Invalidate(ctx context.Context, obs Observer, keys []string) (existed int, err error) {
	return t.inner.Link.Invalidate(ctx, observer{obs}, keys)
}

// Drain waits until no invalidation is queued.
func (t *Tiers) Drain(ctx context.Context) error { return t.inner.Link.Drain(ctx) }

// Health asks the backend, and waits for its answer for five seconds at most.
func (t *Tiers) Health(ctx context.Context) error { return t.inner.Link.Health(ctx) }

// Close stops the tiers and closes the backend. Call it once. Its error matches ErrQueued if invalidations are lost.
func (t *Tiers) Close() error { return t.inner.Close() }
