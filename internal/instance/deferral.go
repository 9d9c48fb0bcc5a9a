package instance

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/remote"
)

const maxDeferred = 1_000_000 // generations; beyond it they fold into wider ones

// A deferral holds the invalidations of a transaction until its commit.
type deferral struct {
	outer *deferral
	ended atomic.Bool // its commit has returned

	mu        sync.Mutex
	keys      map[*Core]grammar.Folding
	committed bool
}

// Defer is cache.Cache.Defer. It covers every cache that is used under the context.
func Defer(ctx context.Context) (_ context.Context, commit func() error) {
	e := EnvOf(ctx).clone()
	d := &deferral{outer: e.deferral, keys: make(map[*Core]grammar.Folding)}
	e.deferral = d
	return ambient.WithEnv(ctx, e, false), func() error { return d.commit(ctx) }
}

// Undeferred returns a context whose invalidations wait for no commit.
func Undeferred(ctx context.Context) context.Context {
	e := EnvOf(ctx).clone()
	e.bypass = e.Bypassed()
	e.deferral = nil
	return ambient.WithEnv(ctx, e, false)
}

// open reports whether the transaction, or one around it, has yet to commit.
func (d *deferral) open() bool {
	for d != nil && d.ended.Load() {
		d = d.outer
	}
	return d != nil
}

// hold reports whether d holds keys back until its commit. Transactions around d get them too:
// d may be a savepoint, whose changes nobody sees until the outermost commit.
func (d *deferral) hold(c *Core, keys []string) (held bool) {
	if d == nil {
		return false
	}
	d.outer.hold(c, keys)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.committed {
		return false
	}
	if d.keys[c] == nil {
		d.keys[c] = make(grammar.Folding)
	}
	d.keys[c].Add(c.service, maxDeferred, keys)
	return true
}

func (d *deferral) commit(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock() // held throughout, so that a second commit does not return before the first
	d.committed = true
	defer d.ended.Store(true)
	var queued, failed error
	for c, set := range d.keys {
		_, err := c.Link.Invalidate(ctx, c.Metrics.Meter, slices.Collect(maps.Keys(set)))
		switch {
		case err == nil:
			delete(d.keys, c)
		case errors.Is(err, remote.ErrQueued):
			queued = errors.Join(queued, err)
		default:
			failed = errors.Join(failed, err)
		}
	}
	return WithFailure(queued, failed)
}
