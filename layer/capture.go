package layer

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/layer/remote"
)

// The least TTLs of generations. One that expires only causes misses.
const (
	serviceTTL = 30 * 24 * time.Hour // the service's, an entity's and gen:tags: there are few
	groupTTL   = time.Hour           // a scope's or a tag's: there may be millions
)

// generationTTL is the TTL for a generation under entries that are kept for life. It covers
// several refills, because extending a generation makes its watchers read it again.
func (s *Session) generationTTL(least, life time.Duration) time.Duration {
	return max(least, 3*life+s.plan.LoadTime)
}

// leastTTL returns the least TTL of the generation at that index of a basis.
func leastTTL(i int) time.Duration {
	switch i {
	case 0:
		return 0
	case 1, 2:
		return serviceTTL
	}
	return groupTTL
}

// capture has the next round trip get a value for v, unless the session has one.
func (s *Session) capture(v *view, least time.Duration) {
	if !s.known(v) || v.value == 0 {
		s.create(v, s.generationTTL(least, s.plan.Life))
		s.date(v)
	}
}

// captureLatest is capture for a tag. It also replaces an answer that has been overtaken, and
// learns when the tag expires, so that Commit needs no round trip for either.
func (s *Session) captureLatest(v *view) {
	if v.value != 0 && !s.mirrored(v.state, v.value) {
		v.source = noAnswer
	}
	s.capture(v, groupTTL)
	if !v.dated && !v.state.LastsUntil(v.value, s.now+s.plan.Life) {
		s.date(v)
	}
}

// captureNow gets values for the views, and reports whether it has them all. first is the index
// that the first of them has in a basis.
func (s *Session) captureNow(ctx context.Context, views []*view, first int) bool {
	for range 2 { // the second attempt replaces a foreign value
		for i, v := range views {
			s.capture(v, leastTTL(first+i))
		}
		if !s.send(ctx, remote.StepGenerations) {
			return false
		}
		if !slices.ContainsFunc(views, func(v *view) bool { return v.value == 0 }) {
			return true
		}
	}
	return false
}

func (s *Session) captureWide(ctx context.Context) bool { return s.captureNow(ctx, s.wide, 1) }

// wideValues appends the values of the wide generations. For one that the session has no answer
// for, it takes the last that the process saw. ok is false if there is none.
func (s *Session) wideValues(dst []uint64) (_ []uint64, ok bool) {
	for _, v := range s.wide {
		value := v.state.Value()
		if s.known(v) {
			value = v.value
		}
		if value == 0 {
			return dst, false
		}
		dst = append(dst, value)
	}
	return dst, true
}
