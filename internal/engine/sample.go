package engine

import (
	"math"
	"math/rand/v2"

	"github.com/lamina/lamina/internal/inspect"
)

// A sampler picks a share of the reads, for verification and for an observer. It does not change once it is published.
type sampler struct {
	share    float64 // the greater of what the two ask for
	below    uint64  // that share of all 64-bit numbers is below it
	observed float64 // the share that the observer asks for
	observe  func(inspect.Sample)
}

func threshold(share float64) uint64 {
	if share >= 1 {
		return math.MaxUint64
	}
	return uint64(share * (1 << 64))
}

// SampleReads has observe called for that share of reads, on the reader's goroutine.
// It replaces the last call's observer, and nil removes that.
func (c *Core) SampleReads(share float64, observe func(inspect.Sample)) {
	picked := max(share, c.verifier.share)
	c.sampler.Store(&sampler{picked, threshold(picked), share, observe})
}

// pickSample decides whether a local hit is sampled, by a number that differs from hit to hit.
// If so, the hit is left to the full read path, which has all that sample needs.
func (e *entity) pickSample(n uint64) bool {
	if n*0x9e3779b97f4a7c15 >= e.core.sampler.Load().below {
		return false
	}
	e.sampleDue.Store(true)
	return true
}

// sample is told of each read that takes the full path, and passes on those that are picked.
func (c *call[K, V]) sample(id K, it *item[K, V], from Source) {
	t := c.t
	s := t.core.sampler.Load()
	if s.below == 0 {
		return
	}
	if picked := from == Local && t.sampleDue.CompareAndSwap(true, false); !picked && rand.Uint64() >= s.below {
		return
	}
	if s.observe != nil && rand.Float64()*s.share < s.observed {
		if subject, err := c.subject(id); err == nil {
			key := c.variant.head + "*" + subject.Tail
			s.observe(t.inspector.Sample(t.OwnID(id), c.variant.values, key, from, 1/s.observed))
		}
	}
	if (from == Local || from == Remote) && rand.Float64()*s.share < t.core.verifier.share {
		c.verify(id, it)
	}
}
