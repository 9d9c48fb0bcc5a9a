package engine

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
)

// This file is what a database handle needs of the engine: the load that a query belongs to, and ways to
// make its result depend on the query.

var (
	// followGoroutines is set once the process has a handle. Until then, loads do not pay for occupy.
	followGoroutines atomic.Bool

	// strayQueries counts the queries for which no load was found.
	strayQueries atomic.Uint64
)

// FollowGoroutines makes [RunningLoad] find the loads that begin from now on even without their context.
func FollowGoroutines() { followGoroutines.Store(true) }

// occupy ties the load to this goroutine and its descendants, until leave. It returns the loader's context.
func (a *activeLoad) occupy(ctx context.Context) (_ context.Context, leave func()) {
	if !followGoroutines.Load() {
		return ctx, func() {}
	}
	strays := strayQueries.Load()
	ctx, vacate := ambient.Occupy(ctx, &a.env, a.entity.keys.Entity)
	return ctx, func() {
		if kept := vacate(); !kept && strayQueries.Load() != strays {
			a.keepPrivate(metrics.UntrackedQuery)
			a.entity.logOnce(slog.LevelWarn, "cache: a load replaced its goroutine's profiler labels, which may "+
				"hide its queries, so its results are not cached", "remedy", "derive labels from the loader's context")
		}
	}
}

// A Running is a load in progress, as a database handle sees it. The zero value is none, and its methods do
// nothing. Two are equal if they are the same load.
type Running struct{ a *activeLoad }

// RunningLoad returns the load that a query under ctx, on this goroutine, belongs to. That is the context's,
// unless it has none, or the goroutine is running a load inside that one.
func RunningLoad(ctx context.Context) Running {
	named := envOf(ctx).running()
	occupant, _ := ambient.Occupant().(*env)
	here := occupant.running()
	switch {
	case here == nil && named == nil:
		strayQueries.Add(1)
		return Running{}
	case here == nil:
		return Running{named}
	case named == nil || here.inside(named):
		return Running{here}
	case !named.inside(here):
		here.keepPrivate(metrics.UntrackedQuery) // either of them may be about to use the rows
	}
	return Running{named}
}

// inside reports whether the load is outer, or is nested in it.
func (a *activeLoad) inside(outer *activeLoad) bool {
	for a != nil && a != outer {
		a = a.parent
	}
	return a != nil
}

// Enter returns a context under which reads of the cache belong to the load.
func (r Running) Enter(ctx context.Context) context.Context {
	own := envOf(ctx)
	if r.a == nil || own.running() == r.a {
		return ctx
	}
	e := r.a.env.clone()
	e.bypass = e.bypass || own.bypassed()
	return ambient.WithEnv(ctx, e, false)
}

// Entity returns the name of what is being loaded, or "".
func (r Running) Entity() string {
	if r.a == nil {
		return ""
	}
	return r.a.entity.keys.Entity
}

// Of reports whether the load is one of that cache.
func (r Running) Of(c *Core) bool { return r.a != nil && r.a.entity.core == c }

// Shareable reports whether anyone but its own caller may yet get the result. If not, what it reads does not matter.
func (r Running) Shareable() (ok bool) {
	r.a.update(func() { ok = r.a.private == 0 && !r.a.notAdmitted && !r.a.collector.Summary().Unverified })
	return ok
}

// KeepPrivate keeps the result to its own caller.
func (r Running) KeepPrivate(why metrics.Reason) { r.a.keepPrivate(why) }

// Capture makes the result depend on tags whose rows the load has yet to read. They are as sure as Spec.Tags.
func (r Running) Capture(ctx context.Context, tags []string) {
	a := r.a
	if a == nil || len(tags) == 0 {
		return
	}
	core, policy := a.entity.core, &a.entity.policy
	keys := make([]string, len(tags))
	for i, tag := range tags {
		keys[i] = core.service.Tag(tag)
	}
	ask := false // one failure of the backend is all that a load waits for
	a.update(func() { ask = !a.collector.Summary().NotByValue })
	s := core.Open(layer.Plan{
		Records: len(keys), Observer: a.entity.meter, LoadTime: policy.LoadTimeout,
		Life: policy.TTL + max(policy.StaleWhileRevalidate, policy.StaleIfError),
	})
	defer s.Close()
	basis := s.CaptureTags(ctx, keys, ask)
	a.update(func() { a.collector.Inherit(&basis) })
}

// Tag makes the result depend on tags whose rows may have been read at any time since the load began.
func (r Running) Tag(tags []string) {
	r.a.update(func() {
		for _, tag := range tags {
			r.a.collector.Tag(r.a.entity.core.service.Tag(tag))
		}
	})
}
