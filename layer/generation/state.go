package generation

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// recheckAfter bounds how long a generation is believed on the strength of pushes alone.
// Reading it again also keeps it recent in the backend's LRU.
const recheckAfter = time.Minute

// A State is what the process knows of one generation. It lives while an entry or a read holds it.
//
// Its atomic fields are read without the lock. Confirm writes them from watchedUntil up to value,
// and Trusted reads them from value down, so a reader never pairs a new value with old times. It then reads value
// again, so it never pairs an old value with new times either.
type State struct {
	value        atomic.Uint64 // as last read; 0 if it never was, or may have changed since
	readTick     atomic.Uint64 // taken before that read was sent
	readAt       atomic.Int64  // when it was sent
	watchedUntil atomic.Int64  // until when a push would announce a change; 0 if it is not watched
	changed      atomic.Uint64 // the tick of the last push or local invalidation

	usedAt  atomic.Int64 // when it was last put in Mirror.used
	refs    atomic.Int32
	recent  atomic.Bool // it is in Mirror.recent
	Entries int32       // of the local tier that rest on it; only that tier uses the field, under its own lock
	tally   uint16      // its place in Mirror.tallies
	sqlKind sqlKind
	key     string

	// The state's lock guards these, and writes to the first five fields.
	expires    time.Duration // when the key expires, at the earliest, ...
	expiresFor uint64        // ... if it still has this value
}

// stateLocks are shared by all states, which are too many to have one each. Nobody holds two at once.
var stateLocks [512]sync.Mutex

// lock takes the state's lock, and returns it.
func (s *State) lock() *sync.Mutex {
	mu := &stateLocks[int(s.tally)%len(stateLocks)]
	mu.Lock()
	return mu
}

// Key returns the generation's key in the backend.
func (s *State) Key() string { return s.key }

// Value returns the value last read, however long ago, or 0 if it may have changed since.
func (s *State) Value() uint64 { return s.value.Load() }

// LastChange returns the tick of the last push or local invalidation.
func (s *State) LastChange() Tick { return s.changed.Load() }

// ChangedSince reports whether a push or a local invalidation has come since the tick was taken.
func (s *State) ChangedSince(tick Tick) bool { return s.changed.Load() > tick }

// Retain holds s once more, as Mirror.Hold does, unless all its holders have released it.
func (s *State) Retain() bool {
	for n := s.refs.Load(); n > 0; n = s.refs.Load() {
		if s.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// SetExpiry records that the key lasts until the given time, as long as it has that value.
func (s *State) SetExpiry(value uint64, at time.Duration) {
	defer s.lock().Unlock()
	s.expires, s.expiresFor = at, value
}

// LastsUntil reports whether the key is known not to expire with that value before the given time.
func (s *State) LastsUntil(value uint64, until time.Duration) bool {
	defer s.lock().Unlock()
	return s.expiresFor == value && s.expires >= until
}

// clear is the only way in which a state loses its value. The caller holds the state's lock.
//
// It follows the rule of showing first: until the change has its tick, the state reads as changed since any.
// A load that begins at that tick will not count the change, so it must find no entry from before it valid.
func (m *Mirror) clear(s *State, takeTick func() Tick) {
	s.value.Store(0)
	s.watchedUntil.Store(0)
	last := s.changed.Swap(LastTick)
	m.tallies[s.tally].Add(1) // after those, so that whoever sees the new tally sees the change too
	s.changed.Store(max(takeTick(), last))
}

// A Reading is the backend's answer about one generation.
type Reading struct {
	Value   uint64        // 0 if the key is missing, or holds something else
	Tick    Tick          // taken before the request was sent
	At      time.Duration // when the request was sent
	Watched bool          // the key's next change will be pushed to this mirror
}

// Confirm records a reading, unless a push or an invalidation has come since its request was sent.
// The reading may then be out of date, because a push can be handled before the reply that it follows.
func (m *Mirror) Confirm(s *State, r Reading) {
	defer s.lock().Unlock()
	if int64(r.At) < s.readAt.Load() {
		return
	}
	overtaken := s.ChangedSince(r.Tick)
	lost := m.lost.Load()
	if old := s.Value(); old != 0 && old != r.Value {
		m.clear(s, m.advance)
	}
	if overtaken || lost > r.Tick || r.Value == 0 {
		return
	}
	if r.Watched {
		// The jitter spreads the rechecks of generations that were read together.
		s.watchedUntil.Store(max(s.watchedUntil.Load(), int64(r.At+recheckAfter-rand.N(recheckAfter/4))))
	} else if lost > s.readTick.Load() {
		s.watchedUntil.Store(0)
	}
	s.readAt.Store(int64(r.At))
	s.readTick.Store(r.Tick)
	s.value.Store(r.Value)
}

// Trusted returns the state's value, and until when that may be used without asking the backend:
// for MaxStaleness after it was read, and beyond that while it is watched and heartbeats are
// answered.
func (m *Mirror) Trusted(s *State) (value uint64, until time.Duration) { return m.trusted(s, false) }

// trusted is Trusted for a read that may be cut off from the backend. It follows the rule of no later voucher.
func (m *Mirror) trusted(s *State, cutOff bool) (value uint64, until time.Duration) {
	heardUntil := m.heardUntil.Load() // first, so that any push or loss from before that heartbeat is seen
	value = s.value.Load()
	tick := s.readTick.Load()
	switch {
	case value == 0:
		return 0, 0
	case tick >= m.lost.Load():
		until = time.Duration(min(s.watchedUntil.Load(), heardUntil))
		if tick >= m.caughtUp.Load() {
			until = max(until, time.Duration(s.readAt.Load())+min(m.maxStaleness, recheckAfter))
		}
	case (tick >= m.caughtUp.Load() || s.watchedUntil.Load() != 0) && (cutOff || m.outOfReach(s.key)):
		until = m.trustAfterLoss(s, tick)
	}
	if s.value.Load() != value {
		return 0, 0 // the times may be those of the next value
	}
	return value, until
}
