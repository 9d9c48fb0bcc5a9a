package layer

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/grammar"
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

// wideTTL returns the least TTL of s.wide[i], or of a tag or dependency after them.
func wideTTL(i int) time.Duration {
	if i < 2 {
		return serviceTTL
	}
	return groupTTL
}

// acquire has the next round trip capture v, unless the session has its value.
func (s *Session) acquire(v *view, least time.Duration) {
	if !s.known(v) || v.value == 0 {
		s.create(v, s.generationTTL(least, s.plan.Life))
		s.date(v)
	}
}

// acquireWide captures the wide generations, and reports whether it has them all.
func (s *Session) acquireWide(ctx context.Context) bool {
	for range 2 { // the second attempt replaces a foreign value
		for i, v := range s.wide {
			s.acquire(v, wideTTL(i))
		}
		if !s.send(ctx, StepGenerations) {
			return false
		}
		if captured(s.wide) {
			return true
		}
	}
	return false
}

func captured(views []*view) bool {
	for _, v := range views {
		if v.value == 0 {
			return false
		}
	}
	return true
}

// wideValues appends the values of the wide generations. For one that the session has not read
// it takes the last that the process saw, and ok is false if there is none.
func (s *Session) wideValues(dst []uint64) (_ []uint64, ok bool) {
	for _, v := range s.wide {
		value := v.counter.value.Load()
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

// appendHead appends an entry key up to the end of its generation.
func (s *Session) appendHead(dst []byte, wide []uint64) []byte {
	return grammar.AppendGeneration(append(dst, s.plan.Head...), wide)
}

// entryKey joins head and tail. It may use the room after head.
func entryKey(head []byte, tail string) string {
	if len(head)+len(tail) > grammar.MaxKey {
		head = slices.Clone(head)
	}
	return string(grammar.Clamp(append(head, tail...), 0))
}

// Key returns the key that an entry has now, or false if the backend cannot say.
// Without a backend, the ticks of the last invalidations stand in for generations.
func (s *Session) Key(ctx context.Context, slot *Slot) (string, bool) {
	if s.t.cfg.Backend != nil && !s.acquireWide(ctx) {
		return "", false
	}
	wide := make([]uint64, len(s.wide))
	for i, v := range s.wide {
		if wide[i] = v.value; s.t.cfg.Backend == nil {
			wide[i] = v.counter.changed.Load()
		}
	}
	return entryKey(s.appendHead(nil, wide), slot.tail), true
}

// A Verdict says whether an entry's generations still hold.
type Verdict uint8

// The verdicts.
const (
	Invalid Verdict = iota
	Valid
	// Unsure: nothing says that it was invalidated, but that could not be checked.
	Unsure
)

// Verify reads those generations of the entries that the session does not know, in one round trip.
func (s *Session) Verify(ctx context.Context, entries ...*Entry) {
	for _, e := range entries {
		s.ask(&e.basis)
	}
	s.send(ctx, StepGenerations)
}

// ask has the next round trip read what the session needs to judge b.
func (s *Session) ask(b *basis) {
	if b.proof != byValue {
		return
	}
	s.plan.Check = s.plan.Check || b.strict
	for _, g := range b.gens {
		if v := s.view(g.counter.key); !s.known(v) {
			s.read(v, backend.Watch)
		}
	}
}

// Verdict judges e by what the session knows. It sends nothing.
func (s *Session) Verdict(e *Entry) Verdict {
	verdict := s.judge(&e.basis)
	if verdict == Valid {
		s.t.stamp(e)
	}
	return verdict
}

func (s *Session) judge(b *basis) Verdict {
	switch {
	case b.proof == unverified || b.proof == byCounter && !b.untouched():
		return Invalid
	case b.proof == byCounter && !b.strict && !s.plan.Check && s.t.Now() < b.sure:
		return Valid
	}
	verdict := Valid
	if b.proof == byCounter {
		verdict = Unsure
	} else {
		s.plan.Check = s.plan.Check || b.strict
		for _, g := range b.gens {
			if v := s.view(g.counter.key); s.known(v) {
				if v.value != g.value {
					return Invalid
				}
			} else if verdict = Unsure; g.counter.value.Load() != g.value {
				return Invalid
			}
		}
	}
	if verdict == Unsure && (b.strict || s.plan.Check) {
		return Invalid
	}
	return verdict
}

// Forget drops what the session knows of generations, so that it judges by newer knowledge.
// Values that slots have captured stay as they are.
func (s *Session) Forget() {
	for _, v := range s.views {
		v.value, v.state = 0, unknown
	}
}
