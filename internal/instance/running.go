package instance

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
)

// This file is what a database handle needs: the load that a query belongs to, and ways to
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
func (r *Run) occupy(ctx context.Context) (_ context.Context, leave func()) {
	if !followGoroutines.Load() {
		return ctx, func() {}
	}
	strays := strayQueries.Load()
	ctx, vacate := ambient.Occupy(ctx, &r.env, r.entity.Name)
	return ctx, func() {
		if kept := vacate(); !kept && strayQueries.Load() != strays {
			r.KeepPrivate(metrics.UntrackedQuery)
			r.entity.LogOnce(slog.LevelWarn, "cache: a load replaced its goroutine's profiler labels, which may "+
				"hide its queries, so its results are not cached", "remedy", "derive labels from the loader's context")
		}
	}
}

// RunningLoad returns the load that a query under ctx, on this goroutine, belongs to. That is the context's,
// unless it has none, or the goroutine is running a load inside that one.
func RunningLoad(ctx context.Context) *Run {
	r := findLoad(ctx)
	if r != nil {
		r.queried.Store(true)
	}
	return r
}

func findLoad(ctx context.Context) *Run {
	named := EnvOf(ctx).Running()
	occupant, _ := ambient.Occupant().(*Env)
	here := occupant.Running()
	switch {
	case here == nil && named == nil:
		strayQueries.Add(1)
		return nil
	case here == nil:
		return named
	case named == nil || here.inside(named):
		return here
	case !named.inside(here):
		here.KeepPrivate(metrics.UntrackedQuery) // either of them may be about to use the rows
	}
	return named
}

// inside reports whether the load is outer, or is nested in it.
func (r *Run) inside(outer *Run) bool {
	for r != nil && r != outer {
		r = r.parent
	}
	return r != nil
}

// Enter returns a context under which reads of the cache belong to the load.
func (r *Run) Enter(ctx context.Context) context.Context {
	own := EnvOf(ctx)
	if r == nil || own.Running() == r {
		return ctx
	}
	e := r.env.clone()
	e.bypass = e.bypass || own.Bypassed()
	return ambient.WithEnv(ctx, e, false)
}

// Entity returns the name of what is being loaded, or "".
func (r *Run) Entity() string {
	if r == nil {
		return ""
	}
	return r.entity.Name
}

// Of reports whether the load is one of that cache.
func (r *Run) Of(c *Core) bool { return r != nil && r.entity.Core == c }

// Shareable reports whether anyone but its own caller may yet get the result. If not, what it reads does not matter.
func (r *Run) Shareable() bool { return r.Storable() && !r.setting.NotAdmitted && r.Obstacle() == 0 }

// Capture makes the result depend on tags whose rows the load has yet to read. They are as sure as Spec.Tags.
//
// It returns a number for each tag that lasts as long as an entry would, or nil if the backend has not given them.
// A backend that restarts from a snapshot has old generations of tags again, and only the service's is then dropped.
// So the number stands for both.
func (r *Run) Capture(ctx context.Context, tags []string) (generations []uint64) {
	if r == nil || len(tags) == 0 {
		return nil
	}
	core := r.entity.Core
	keys, _ := core.tagKeys(tags)
	plan := &r.entity.plan
	ask := false // one failure of the backend is all that a load waits for
	r.update(func() { ask = !r.report.Collector.Summary().NotByValue })
	s := core.Open(layer.Plan{Records: len(keys), Observer: plan.Observer, LoadTime: plan.LoadTime, Life: plan.Life})
	defer s.Close()
	basis := s.CaptureTags(ctx, keys, ask)
	r.update(func() { r.report.Collector.Inherit(&basis) })
	if basis.Proof != generation.ByValue || len(keys) != len(tags) || r.setting.ServiceGeneration == 0 {
		return nil
	}
	generations = make([]uint64, len(keys))
	for i, d := range basis.Dependencies {
		generations[i] = d.Value ^ r.setting.ServiceGeneration
	}
	return generations
}
