package engine

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
)

// Limits on verification, for a whole cache.
const (
	verifyLoadsAtOnce    = 4
	verifyLoadsPerSecond = 100
	verifyKeyEvery       = 2 * time.Second // at most, so that a hot key does not take all the loads
	maxSuspects          = 1000            // differences that are waiting out their grace period

	// verifyGrace is how long a writer has to invalidate what it has changed, beyond ReplicaLag.
	verifyGrace = 3 * time.Second
)

// A verifier bounds the checks of hits against the source.
type verifier struct {
	share    float64
	grace    time.Duration
	rate     *rate.Limiter
	loading  chan struct{} // a token for each load
	suspects chan struct{} // a token for each difference that is waiting
	recent   keyMarks      // keys that were loaded lately
	waiting  keyMarks      // keys that have a difference waiting
}

func (v *verifier) init(cfg Config) {
	v.share, v.grace, v.rate = cfg.Verify, verifyGrace+cfg.ReplicaLag, rate.NewLimiter(verifyLoadsPerSecond, verifyLoadsPerSecond)
	v.loading, v.suspects = make(chan struct{}, verifyLoadsAtOnce), make(chan struct{}, maxSuspects)
}

// tryTake takes a token if there is one. A nil channel has any number.
func tryTake(tokens chan struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
		return tokens == nil
	}
}

// Verifies reports whether some of the table's hits are checked, so that a Request needs Verify.
func (t *Table[K, V]) Verifies() bool { return t.def.Diff != nil && t.core.verifier.share > 0 }

// verify loads id again in the background, and compares the result with the entry that was served.
func (c *call[K, V]) verify(id K, it *item[K, V]) {
	t, v, now := c.t, &c.t.core.verifier, c.t.core.Mirror.Now()
	if t.def.Diff == nil || now >= it.Fresh || !c.canLoadInBackground(c.req.Verify) {
		return
	}
	load := c.req.Load
	if c.req.Inline {
		load = c.req.Verify
	}
	if v.recent.has(it.Hash(), now) || !v.rate.Allow() || !tryTake(v.loading) {
		t.meter.Verified[metrics.Skipped].Add(1)
		return
	}
	v.recent.add(it.Hash(), now+verifyKeyEvery)
	b, ids := &batch[K, V]{call: *c.refresher()}, []K{t.OwnID(id)}
	b.req, b.single = Request[K, V]{Load: load, Credentials: b.req.Credentials, ClaimedIdentity: b.req.ClaimedIdentity}, true
	b.returned = func() { // a loader that overruns LoadTimeout still weighs on the source
		if <-v.loading; t.turns != nil {
			<-t.turns
		}
	}
	t.core.spawn(func() {
		if !tryTake(t.turns) {
			<-v.loading
			t.meter.Verified[metrics.Skipped].Add(1)
			return
		}
		ctx, end := t.meter.StartRefresh(b.ctx)
		defer end()
		active := b.newActiveLoad([]uint64{it.Hash()})
		defer active.collector.Release()
		l := newLoad[V](active)
		l.background = true
		results := b.runLoader(ctx, ids, l)
		if active.close(); results != nil {
			b.compare(it, &results[0], active)
		}
	})
}

// compare counts whether a load that has ended gave what an entry holds. It does not block.
func (c *call[K, V]) compare(it *item[K, V], r *loaded[V], active *activeLoad) {
	t, v, absent := c.t, &c.t.core.verifier, errors.Is(r.err, ErrNotFound)
	if t.def.Diff == nil {
		return
	}
	path, differ := metrics.ExistencePath, absent != it.Absent
	read := active.collector.Summary()
	inputsInDoubt := read.Unverified || read.NotByValue && t.core.Link.HasBackend()
	sound := (r.err == nil || absent) && r.private == 0 && active.private == 0 && !inputsInDoubt
	if sound && !differ && !absent {
		sound = !t.failsValidate(r.value) && (t.def.CanCompare == nil || t.def.CanCompare(it.Content.value, r.value)) &&
			t.guard("Equal", func() error { path, differ = t.def.Diff(it.Content.value, r.value); return nil }) == nil
	}
	switch now := t.core.Mirror.Now(); {
	case sound && !differ:
		t.meter.Verified[metrics.Same].Add(1)
	case !sound || v.waiting.has(it.Hash(), now) || !tryTake(v.suspects):
		t.meter.Verified[metrics.Skipped].Add(1)
	default:
		v.waiting.add(it.Hash(), now+v.grace+time.Second)
		basis, inputs := &it.Basis, inputsOf(&active.collector)
		t.core.spawn(func() {
			defer func() { <-v.suspects }()
			select {
			case <-time.After(v.grace):
				t.meter.Verified[t.confirmDifference(basis, inputs, path)].Add(1)
			case <-t.core.closing:
			}
		})
	}
}

// inputsOf returns what the entries that a load read rest on.
func inputsOf(c *generation.Collector) *generation.Basis {
	inputs := &generation.Basis{Proof: generation.ByValue}
	for _, f := range c.Found() {
		if f.Inherited && f.Value != 0 {
			inputs.Dependencies = append(inputs.Dependencies, f.Dependency)
		}
	}
	return inputs
}

// confirmDifference comes a grace period after an entry was found to differ from the source. A write
// comes before its invalidation, so the difference counts only if the entry is valid still. So must the
// inputs of the check's load be: if one of those was out of date, the load was wrong and not the entry.
func (e *entity) confirmDifference(basis, inputs *generation.Basis, path string) metrics.Verification {
	core, ctx := e.core, context.Background()
	for _, w := range core.Metrics.Watchers() {
		if w.Err != nil || w.Lag > core.verifier.grace/2 {
			return metrics.Skipped // the invalidation may still be on its way
		}
	}
	s := core.Open(layer.Plan{Observer: e.meter, UnderAlwaysCheck: true})
	defer s.Close()
	if s.Recheck(ctx, basis, inputs); s.Judge(basis) != generation.Valid || s.Judge(inputs) != generation.Valid {
		return metrics.Skipped
	}
	e.meter.LastDifference.Store(&path)
	e.differenceLog.Do(func() {
		core.log.Error("cache: a cached value differs from its source, and nothing invalidated it; it is invalidated now",
			"entity", e.keys.Entity, "field", path)
	})
	_, _ = core.invalidate(ctx, e.meter, metrics.TargetRecord, []string{basis.Dependencies[0].State.Key()}) // it is queued if need be
	return metrics.Different
}
