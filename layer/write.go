package layer

import (
	"context"
	"errors"
	"slices"
)

// Write invalidates the slot's record, and then commits the slot as if a load had given it.
// It returns the invalidation's error.
func (s *Session) Write(ctx context.Context, slot *Slot) error {
	// The wide generations are captured first, so that dropping a scope meanwhile covers this value too.
	if !s.down && s.acquireWide(ctx) {
		slot.wide, _ = s.wideValues(nil)
		slot.key = entryKey(s.appendHead(nil, slot.wide), slot.tail)
	}
	began := s.t.counters.clock.Load()
	_, err := s.t.Invalidate(ctx, s.plan.Observer, []string{slot.record.counter.key})
	if errors.Is(err, ErrClosed) {
		slot.Fate = Dropped
		return err
	}
	slots := []*Slot{slot}
	slot.NoLease = true
	s.Claim(ctx, slots)
	s.Begin(slots)
	overtaken := slices.ContainsFunc(s.wide, func(v *view) bool { return v.counter.changed.Load() > began })
	// Counters alone vouch only for the time since Begin, which is too late for the wide ones.
	s.Commit(ctx, slots, &Deps{gap: overtaken})
	return err
}
