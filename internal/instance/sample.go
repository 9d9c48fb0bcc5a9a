package instance

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// A Sampler picks a share of the reads, for verification and for an observer. It does not change.
type Sampler struct {
	Observe  func(inspect.Sample) // nil if there is no observer
	Observed float64              // the share that it asks for

	share float64 // the greater of what the two ask for
	below uint64  // that share of all 64-bit numbers is below it
}

// SampleReads has observe called for that share of reads, on the reader's goroutine.
// It replaces the last call's observer, and nil removes that.
func (c *Core) SampleReads(share float64, observe func(inspect.Sample)) {
	s := &Sampler{Observe: observe, Observed: share, share: max(share, c.Verifier.Share), below: math.MaxUint64}
	if s.share < 1 {
		s.below = uint64(s.share * (1 << 64))
	}
	c.Sampler.Store(s)
}

// pickHit decides whether a local hit is sampled, by a number that differs from hit to hit.
// If so, the hit is left to the full read path, which calls Pick.
func (e *Entity) pickHit(n uint64) bool {
	if n*0x9e3779b97f4a7c15 >= e.Core.Sampler.Load().below {
		return false
	}
	e.sampleDue.Store(true)
	return true
}

// Pick decides whether a read of e that has taken the full path is observed, and whether it is verified.
func (s *Sampler) Pick(e *Entity, from metrics.Source) (observe, verify bool) {
	if s.below == 0 {
		return false, false
	}
	picked := from == metrics.Local && e.sampleDue.CompareAndSwap(true, false) || rand.Uint64() < s.below
	isHit := from == metrics.Local || from == metrics.Remote
	return picked && s.Observe != nil && rand.Float64()*s.share < s.Observed,
		picked && isHit && rand.Float64()*s.share < e.Core.Verifier.Share
}

// Limits on verification, for a whole cache.
const (
	verifyLoadsAtOnce    = 4
	verifyLoadsPerSecond = 100
	verifyKeyEvery       = 2 * time.Second // at most, so that a hot key does not take all the loads
	maxSuspects          = 1000            // differences that are waiting out their grace period

	// verifyGrace is how long a writer has to invalidate what it has changed, beyond ReplicaLag.
	verifyGrace = 3 * time.Second
)

// A Verifier bounds the checks of hits against the source.
type Verifier struct {
	Share    float64
	Loads    Tokens
	rate     *rate.Limiter
	suspects Tokens
	marks    local.RecentKeys
}

func newVerifier(share float64, marks local.RecentKeys) Verifier {
	return Verifier{
		Share: share, Loads: make(Tokens, verifyLoadsAtOnce), marks: marks,
		rate: rate.NewLimiter(verifyLoadsPerSecond, verifyLoadsPerSecond), suspects: make(Tokens, maxSuspects),
	}
}

// Allow reports whether the limits allow a load that checks the entry with that hash. If so,
// the caller has one of v.Loads.
func (v *Verifier) Allow(hash uint64, now time.Duration) bool {
	if v.marks.Marked(hash^saltVerified, now) || !v.rate.Allow() || !v.Loads.TryTake() {
		return false
	}
	v.marks.Mark(hash^saltVerified, now+verifyKeyEvery)
	return true
}

// Suspect notes that the entry with that hash and basis differs at path from what a load gave. It does not block.
func (e *Entity) Suspect(hash uint64, basis *generation.Basis, load *generation.Collector, path string) {
	c := e.Core
	now, grace := c.Mirror.Now(), verifyGrace+c.replicaLag
	if c.Verifier.marks.Marked(hash^saltSuspect, now) || !c.Verifier.suspects.TryTake() {
		e.Meter.Verified[metrics.Skipped].Add(1)
		return
	}
	c.Verifier.marks.Mark(hash^saltSuspect, now+grace+time.Second)
	inputs := &generation.Basis{Proof: generation.ByValue}
	for _, f := range load.Found() {
		if f.Inherited && f.Value != 0 {
			inputs.Dependencies = append(inputs.Dependencies, f.Dependency)
		}
	}
	c.Spawn(func() {
		defer c.EndWork()
		defer c.Verifier.suspects.Return()
		select {
		case <-time.After(grace):
			e.Meter.Verified[e.confirmDifference(basis, inputs, path, grace)].Add(1)
		case <-c.Life.Done():
		}
	})
}

// confirmDifference comes a grace period after an entry was found to differ from the source. A write
// comes before its invalidation, so the difference counts only if the entry is valid still. So must the
// inputs of the check's load be: if one of those was out of date, the load was wrong and not the entry.
func (e *Entity) confirmDifference(
	basis, inputs *generation.Basis, path string, grace time.Duration,
) metrics.Verification {
	c, ctx := e.Core, context.Background()
	for _, w := range c.Metrics.Watchers() {
		if w.Err != nil || w.Lag > grace/2 {
			return metrics.Skipped // the invalidation may still be on its way
		}
	}
	s := c.Open(layer.Plan{Observer: e.Meter, UnderAlwaysCheck: true})
	defer s.Close()
	s.Recheck(ctx, basis, inputs)
	if s.Judge(basis) != generation.Valid || s.Judge(inputs) != generation.Valid {
		return metrics.Skipped
	}
	e.Meter.LastDifference.Store(&path)
	e.differenceLog.Do(func() {
		c.log.Error("cache: a cached value differs from its source, and nothing invalidated it; it is invalidated now",
			"entity", e.Name, "field", path)
	})
	record := basis.Dependencies[0].State.Key()
	_, _ = c.invalidate(ctx, e.Meter, metrics.TargetRecord, []string{record}) // it is queued if need be
	return metrics.Different
}
