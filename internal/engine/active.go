package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// An env is the load and the transaction that a context belongs to. A nil *env has neither.
type env struct {
	load     *activeLoad
	bypass   bool
	deferral *deferral
}

func envOf(ctx context.Context) *env {
	e, _ := ambient.From(ctx).Env().(*env)
	return e
}

// running returns the load, or nil. A goroutine that outlives its load has none.
func (e *env) running() *activeLoad {
	if e == nil || e.load == nil || e.load.closed.Load() {
		return nil
	}
	return e.load
}

// bypassed reports whether reads go around the cache: under Bypass, or in a transaction that has not committed.
func (e *env) bypassed() bool { return e != nil && (e.bypass || e.deferral.open()) }

// clone returns a copy of e to change.
func (e *env) clone() *env {
	if e == nil {
		return new(env)
	}
	return new(*e)
}

// An activeLoad notes what one run of a loader reads and asks for. The loader's context leads to it.
// Its methods do nothing on a nil or closed one.
type activeLoad struct {
	entity   *entity
	parent   *activeLoad  // the load whose loader made the read that started this one
	flight   *flightState // the first that it loads for; nil under Bypass
	depth    int
	hashes   []uint64 // of the identities being loaded, sorted
	check    bool     // AlwaysCheck applies to what it reads
	bypassed bool
	shadow   bool // its entity is in shadow mode
	env      env  // of the loader's context

	notAdmitted bool // the limits on new keys turned it away

	caller      context.Context // what the loader's context is derived from
	credentials bool            // it is a handler, whose request has some
	identified  bool            // it is a handler, whose key says who its caller is

	sets    atomic.Pointer[ambient.Dimension] // the last that it has set, of those that its key does not account for
	account metrics.Account

	waitingFor map[*flightState]int // guarded by waitsMu

	closed atomic.Bool
	mu     sync.Mutex // guards what follows, until closed

	collector   generation.Collector
	deadline    time.Duration  // when the first of the entries that it read expires
	ttl         time.Duration  // from SetTTL, if positive
	life        *life          // from Load.SetLife
	private     metrics.Reason // why the result is for its own caller only; 0 if it is not
	absent      []*ambient.Key // that it looked for in its caller's context, in vain
	passThrough bool           // it is private, but says nothing about the load around it
	err         error          // fails the read, whatever the loader returns
}

func (c *call[K, V]) newActiveLoad(hashes []uint64) *activeLoad {
	slices.Sort(hashes)
	a := &activeLoad{
		entity: &c.t.entity, parent: c.env.running(), hashes: hashes, check: c.check, shadow: c.mode == ModeShadow || c.req.Warm && c.t.Mode() != ModeOn,
		collector: c.t.core.Mirror.NewCollector(c.variant.wide), deadline: generation.Forever / 2,
		credentials: c.req.Credentials, identified: c.t.hasIdentity && c.t.def.Kind != "entity" && !c.req.ClaimedIdentity,
	}
	if a.parent != nil {
		a.depth = a.parent.depth + 1
	}
	return a
}

// enter returns the context for the loader.
func (a *activeLoad) enter(ctx context.Context, outer *env) context.Context {
	if outer != nil {
		a.env = *outer
	}
	a.env.load = a
	a.caller = ctx
	return ambient.WithEnv(ctx, &a.env, true)
}

func (a *activeLoad) update(f func()) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed.Load() {
		f()
	}
}

func (a *activeLoad) close() { a.update(func() { a.closed.Store(true) }) }

func (a *activeLoad) checks() bool { return a != nil && a.check }

func (a *activeLoad) doubt() { a.update(func() { a.collector.Doubt() }) }

// keepPrivate keeps the result to its own caller. The first cause counts, unless it is only NoStore.
// It returns the cause that there was before.
func (a *activeLoad) keepPrivate(cause metrics.Reason) (before metrics.Reason) {
	a.update(func() {
		before = a.private
		if a.private == 0 || a.private == metrics.NoStore {
			a.private = cause
		}
	})
	return before
}

// inherit makes the result depend on an entry of core.
func (a *activeLoad) inherit(core *Core, e *local.Entry) {
	a.update(func() {
		if a.entity.core != core {
			a.collector.Doubt() // another cache's generations mean nothing here (ordering 7)
			return
		}
		e.PassOn(&a.collector)
		a.deadline = min(a.deadline, e.Fresh)
	})
}

// Tag is cache.Tag.
func Tag(ctx context.Context, tags ...string) {
	a := envOf(ctx).running()
	if a == nil {
		return
	}
	e := a.entity
	for _, tag := range tags {
		if err := checkTag(tag); err != nil {
			err = e.wrap(fmt.Errorf("cache.Tag: %w", err))
			a.update(func() { a.err = err })
			a.keepPrivate(metrics.NoStore)
			e.skipLog.Do(func() { e.core.log.WarnContext(ctx, "cache: a result is not stored", "error", err) })
			return
		}
		a.update(func() { a.collector.Tag(e.core.service.Tag(tag)) })
	}
}

// SetTTL is cache.SetTTL.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if a := envOf(ctx).running(); ttl <= 0 {
		a.keepPrivate(metrics.NoStore)
	} else {
		a.update(func() { a.ttl = min(ttl, maxDuration) })
	}
}
