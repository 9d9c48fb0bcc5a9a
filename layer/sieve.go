package layer

import "sync/atomic"

// tallies count the changes of all counters, many counters to a tally. Unlike the counters, they
// are few enough to stay in the processor's cache.
type tallies [4096]atomic.Uint64

// A sieve spares most hits a look at their entry's counters. If the counters were found unchanged
// after their tallies had some sum, they are unchanged while the tallies keep that sum. Another
// counter's change to a tally costs one more look, and never the entry.
type sieve struct {
	places [5]uint16 // in the tallies
	n      uint16    // 0 if the sieve is not in use
}

// cover sets the sieve up for gens, unless there are too many.
func (s *sieve) cover(gens []gen) {
	if len(gens) <= len(s.places) {
		for i, g := range gens {
			s.places[i] = g.counter.tally
		}
		s.n = uint16(len(gens))
	}
}

// mark returns the sum of the tallies plus one, or 0 if the sieve is not in use.
func (s *sieve) mark(all *tallies) uint64 {
	mark := uint64(min(s.n, 1))
	for _, i := range s.places[:s.n] {
		mark += all[int(i)%len(all)].Load()
	}
	return mark
}
