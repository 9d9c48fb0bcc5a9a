package instance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// A Run notes what one run of a loader reads and asks for. The loader's context leads to it.
// Any goroutine may call its methods. Those that a loader's reads call do nothing on a nil or ended one.
type Run struct {
	setting Setting
	entity  *Entity
	parent  *Run // the run whose loader made the read that started this one
	depth   int
	env     Env             // of the loader's context
	caller  context.Context // what that context is derived from
	account metrics.Account

	sets       atomic.Pointer[ambient.Dimension] // the last that it set, of those that its key does not account for
	waitingFor map[*Flight]int                   // guarded by waitsMu

	digesting sync.Mutex // guards digested; it is taken before mu
	digested  []ambient.Finding

	queried atomic.Bool // it has used a watcher's handle
	ended   atomic.Bool
	mu      sync.Mutex // guards report, until the run has ended
	report  Report
}

// A Setting says what a run is for.
type Setting struct {
	Outer  *Env     // of the read that starts it
	Flight *Flight  // the first that it loads for, if any
	Hashes []uint64 // of the identities being loaded

	ServiceGeneration uint64 // that all its results will rest on, or 0

	UnderAlwaysCheck bool // and so is all that it reads
	Bypassed         bool // the cache has no part in it
	NotAdmitted      bool // its result will not be stored, whatever it reads
	Shadow           bool // its entity is in shadow mode
	Credentials      bool // it is a handler, whose request has some
	Identified       bool // it is a handler, whose key says who its caller is
	SourceKnown      bool // it calls another service, or its entity has Tags

	KeyedValue  string        // the name of a context value that the key holds, if any
	UnkeyedPart *ambient.Part // what the key lacks of that value, if anything
}

// A Report is what a run has noted.
type Report struct {
	Collector   generation.Collector
	Deadline    time.Duration     // when the first of the entries that it read expires
	Private     metrics.Reason    // why the result is for its own caller only; 0 if it is not
	PassThrough bool              // it is private, but says nothing about the run around it
	Premises    []ambient.Premise // what it found in its caller's context

	ttl  time.Duration // from SetTTL, if positive
	life *life         // from SetLife
	err  error         // see Run.Err

	source      source // 0 unless it rests on nothing; see Run.checkSource
	errorStatus bool
}

// A life is how long a result stays fresh, and how long it is kept beyond that.
type life struct{ fresh, spare time.Duration }

// Init readies a run of e's loader for one variant.
func (r *Run) Init(e *Entity, v *Variant, s Setting) {
	slices.Sort(s.Hashes)
	r.setting = s
	r.entity = e
	r.parent = s.Outer.Running()
	if r.parent != nil {
		r.depth = r.parent.depth + 1
	}
	if s.Outer != nil {
		r.env = *s.Outer
	}
	r.env.run = r
	r.report.Collector = e.Core.Mirror.NewCollector(v.Wide)
	r.report.Deadline = generation.Forever / 2
	if s.Bypassed {
		r.report.Private = metrics.NoStore
	}
}

// Call calls the loader of so many ids, in the run's context and span. loader reports whether it failed.
func (r *Run) Call(caller context.Context, ids int, loader func(context.Context) (failed bool)) {
	r.caller = caller
	ctx, end := r.entity.Meter.StartLoad(ambient.WithEnv(caller, &r.env, true), ids, &r.account)
	ctx, leave := r.occupy(ctx)
	defer leave()
	failed := true
	defer func() { end(failed) }()
	core := r.entity.Core
	hasHandle := core.hasHandle.Load()
	strays := core.strayReads.Load()
	failed = loader(ctx)
	r.checkValues()
	if hasHandle && !failed {
		r.checkSource(strays)
	}
}

// End ends the run, and returns its report, which no longer changes. The caller releases the collector.
func (r *Run) End() *Report {
	r.update(func() { r.ended.Store(true) })
	return &r.report
}

func (r *Run) update(f func()) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended.Load() {
		f()
	}
}

// Bypassed reports whether the run goes around the cache, as under cache.Bypass or Defer.
func (r *Run) Bypassed() bool { return r.setting.Bypassed }

// UnderAlwaysCheck reports whether AlwaysCheck applies to what the loader reads.
func (r *Run) UnderAlwaysCheck() bool { return r != nil && r.setting.UnderAlwaysCheck }

// KeyedBy reports whether d is in the key of the run, which may be nil.
func (r *Run) KeyedBy(d *ambient.Dimension) bool {
	return r != nil && slices.Contains(r.entity.Keys.Dims, d)
}

// Doubt says that the result rests on something that could not be invalidated.
func (r *Run) Doubt() { r.update(func() { r.report.Collector.Doubt() }) }

// KeepPrivate keeps the result to its own caller. The first reason counts, unless it is only NoStore.
// It returns the reason that there was before.
func (r *Run) KeepPrivate(why metrics.Reason) (before metrics.Reason) {
	r.update(func() {
		before = r.report.Private
		if before == 0 || before == metrics.NoStore {
			r.report.Private = why
		}
	})
	return before
}

// KeepFromParent says that the result is no entry at all, so that the run around this one may still be stored.
func (r *Run) KeepFromParent() { r.update(func() { r.report.PassThrough = true }) }

// Inherit makes the result depend on an entry of core.
func (r *Run) Inherit(core *Core, e *local.Entry) {
	r.update(func() {
		if r.entity.Core != core {
			r.report.Collector.Doubt() // another cache's generations mean nothing here
			return
		}
		e.PassOn(&r.report.Collector)
		r.report.Deadline = min(r.report.Deadline, e.Fresh)
	})
}

// BuildOn makes the result rest on all that an earlier one did, which was found valid before the run began.
func (r *Run) BuildOn(b *generation.Basis, premises *ambient.Premises) {
	r.update(func() { r.report.Collector.Reuse(b) })
	for _, p := range premises.All() {
		r.assume(p)
	}
}

// ReadUncached keeps the result to its own caller, since it was built from a result of e that no tier holds.
func (r *Run) ReadUncached(e *Entity) {
	note := metrics.Note{Reason: metrics.ReadsUncached, Saw: e.Name}
	if e.Mode() != ModeOn {
		note.Reason = metrics.ReadsNotOn
	}
	r.KeepPrivate(metrics.NoStore)
	r.Note(note)
}

// Note says why the load was needed or is not stored, for the status page. It changes nothing else.
func (r *Run) Note(note metrics.Note) {
	if r != nil {
		r.account.Note(note)
	}
}

// CountIn counts the load in a part of the entity too, such as a route's or a statement's.
func (r *Run) CountIn(p *metrics.Part) { r.account.CountIn(p) }

// Count counts how the load of one of the run's entries came about and ended.
func (r *Run) Count(o *metrics.Outcome) { r.entity.Meter.Loaded(&r.account, o) }

// TTL returns what cache.SetTTL has set, if it was called.
func (r *Run) TTL() (ttl time.Duration, ok bool) {
	r.update(func() { ttl = r.report.ttl })
	return ttl, ttl > 0
}

// SetLife makes the result expire after fresh, which may be negative, and keeps it for spare
// beyond that. It outranks the entity's policy and cache.SetTTL, but not an inherited deadline.
func (r *Run) SetLife(fresh, spare time.Duration) {
	r.update(func() {
		r.report.life = &life{min(max(fresh, -MaxDuration), MaxDuration), min(max(spare, 0), MaxDuration)}
	})
}

// Storable reports whether nothing so far keeps the result to its own caller.
func (r *Run) Storable() (ok bool) {
	r.update(func() { ok = r.report.Private == 0 })
	return ok
}

// Obstacle returns what the loader has done so far that keeps its result from being stored, or 0.
func (r *Run) Obstacle() (why metrics.Reason) {
	r.update(func() {
		switch read := r.report.Collector.Summary(); {
		case r.report.Private != 0:
			why = r.report.Private
		case read.TooMany:
			why = metrics.TooManyDependencies
		case read.Unverified:
			why = metrics.Unverified
		}
	})
	return why
}

// Err returns a misuse of the cache by the loader, which fails the read whatever the loader returns.
func (r *Run) Err() (err error) {
	r.update(func() { err = r.report.err })
	return err
}

// Life returns the deadlines of a result that a run under p gave at now. An error that is not cached has
// only the deadline that it inherited, to pass on to its parent.
func (r *Report) Life(p *Policy, now time.Duration, failed, absent bool) local.Life {
	l := life{p.TTL, p.spare()}
	switch {
	case absent && p.NotFoundTTL > 0:
		l = life{fresh: p.NotFoundTTL}
		if r.ttl > 0 {
			l.fresh = min(l.fresh, r.ttl)
		}
	case failed:
		return local.Life{Written: now, Fresh: r.Deadline, Keep: r.Deadline}
	case r.life != nil:
		l = *r.life
	case r.ttl > 0:
		l.fresh = r.ttl
	}
	if p.Jitter > 0 {
		l.fresh -= time.Duration(rand.Float64() * p.Jitter * float64(max(l.fresh, 0)))
	}
	fresh := min(now+l.fresh, r.Deadline)
	return local.Life{Written: now, Fresh: fresh, Keep: fresh + l.spare}
}

var errEmptyTag = errors.New("a tag is empty")

// Tag is cache.Tag.
func Tag(ctx context.Context, tags ...string) {
	r := EnvOf(ctx).Running()
	if r == nil || !slices.Contains(tags, "") {
		r.Tag(tags)
		return
	}
	e := r.entity
	err := e.Wrap(fmt.Errorf("cache.Tag: %w", errEmptyTag))
	r.update(func() { r.report.err = err })
	r.KeepPrivate(metrics.NoStore)
	e.skipLog.Do(func() { e.Core.log.WarnContext(ctx, "cache: a result is not stored", "error", err) })
}

// Tag makes the result depend on tags whose source may have been read at any time since the run began.
func (r *Run) Tag(tags []string) {
	r.update(func() {
		for _, tag := range tags {
			r.report.Collector.Tag(r.entity.Core.service.Tag(tag))
		}
	})
}

// SetTTL is cache.SetTTL.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if r := EnvOf(ctx).Running(); ttl <= 0 {
		r.KeepPrivate(metrics.NoStore)
	} else {
		r.update(func() { r.report.ttl = min(ttl, MaxDuration) })
	}
}
