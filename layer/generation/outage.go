package generation

import (
	"slices"
	"sync"
	"time"
)

// maxLosses bounds the losses that are told apart.
const maxLosses = 32

// A loss is a moment at which the backend stopped announcing changes, as when a connection ended.
type loss struct {
	tick       Tick
	heardUntil time.Duration // until when the last heartbeat before it vouched
}

// losses are the recent ones, in order.
type losses struct {
	mu   sync.RWMutex // guards list, and writes to Mirror.lost and Mirror.caughtUp
	list []loss
}

// SetOutOfReach gives the function that says whether a generation cannot be read from the backend
// now. Call it before the mirror is used, and call Rejudge when an answer turns false.
func (m *Mirror) SetOutOfReach(f func(key string) bool) { m.outOfReach = f }

// Lost records that any generation may have changed, and that none is watched any more.
func (m *Mirror) Lost() { m.lose(m.advance) }

// lose follows the rule of showing first. A reading that is sent at the new tick counts as later than the loss,
// so Confirm must not leave it the watch of an earlier one.
func (m *Mirror) lose(takeTick func() Tick) {
	m.losses.mu.Lock()
	defer m.losses.mu.Unlock()
	now := m.Now()
	m.lost.Store(LastTick)
	m.Rejudge()
	latest := loss{takeTick(), time.Duration(m.heardUntil.Load())}
	list := append(m.losses.list, latest)
	// Two losses in a row merge into one with the later tick and the earlier time, which is safe.
	for i := len(list) - 1; i > 0; i-- {
		if list[i].heardUntil == list[i-1].heardUntil || list[i].heardUntil < now || len(list) > maxLosses {
			list[i-1].tick = list[i].tick
			list = slices.Delete(list, i, i+1)
		}
	}
	m.losses.list = list
	m.lost.Store(latest.tick)
}

// trustAfterLoss returns until when a reading from before a loss may be used, if the generation
// cannot be read again. It may be served for MaxStaleness from the last moment at which a change would have
// been noticed. Later heartbeats add nothing, since the watch has ended.
func (m *Mirror) trustAfterLoss(s *State, read Tick) time.Duration {
	until := time.Duration(max(s.readAt.Load(), s.watchedUntil.Load())) + m.maxStaleness
	m.losses.mu.RLock()
	first := slices.IndexFunc(m.losses.list, func(l loss) bool { return l.tick > read })
	until = min(until, m.losses.list[first].heardUntil)
	m.losses.mu.RUnlock()

	// Entries would otherwise all be loaded again at one moment. Each has a record's generation of
	// its own, whose tally is a random number. The wide generations are shared, and get no such lead.
	if !s.recent.Load() {
		until -= m.maxStaleness / 4 / time.Duration(len(m.tallies)) * time.Duration(s.tally)
	}
	return until
}

// Watched returns the value of the generation at key, if hits may be relying on a push for its
// next change. Otherwise it returns 0.
func (m *Mirror) Watched(key string) uint64 {
	s := m.Hold(key)
	defer m.Release(s)
	if s.readTick.Load() < m.lost.Load() || s.watchedUntil.Load() < int64(m.Now()) {
		return 0
	}
	return s.Value()
}
