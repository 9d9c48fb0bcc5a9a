package generation

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/layer/internal/hashtable"
)

// Forever is a time that never comes.
const Forever = time.Duration(math.MaxInt64)

// A Tick is a moment on a logical clock that advances with each change. A change that came after
// a tick was taken has a greater one.
type Tick = uint64

// LastTick comes after every tick that is ever taken.
const LastTick Tick = math.MaxUint64

// A Mirror is what one cache knows of the generations that it uses. It is safe for concurrent use.
type Mirror struct {
	start        time.Time
	maxStaleness time.Duration

	lost       atomic.Uint64 // a reading from before this tick is believed only while it cannot be checked
	caughtUp   atomic.Uint64 // one from before this tick is believed only if it is watched
	heardUntil atomic.Int64  // until when the last answered heartbeat vouches for watched generations
	rejudged   atomic.Uint64 // counts the events that end every memo
	tallies    [4096]atomic.Uint64

	losses     losses
	outOfReach func(key string) bool
	used       used
	sights     sights

	tick   atomic.Uint64
	seed   maphash.Seed
	shards [64]shard

	// recent holds the states last given to Pin, in a ring.
	recent     []atomic.Pointer[State]
	nextRecent atomic.Uint64
}

type shard struct {
	mu     sync.Mutex
	states hashtable.Table[State]
}

func (sh *shard) find(hash uint64, key string) *State {
	for s := range sh.states.Candidates(hash) {
		if s.key == key {
			return s
		}
	}
	return nil
}

// NewMirror returns an empty mirror. localBytes, the budget of the local tier, sizes its ring of recent states.
func NewMirror(maxStaleness time.Duration, localBytes int64) *Mirror {
	m := &Mirror{start: time.Now(), maxStaleness: maxStaleness, seed: maphash.MakeSeed()}
	m.outOfReach = func(string) bool { return false }
	m.recent = make([]atomic.Pointer[State], min(max(localBytes>>12, 64), 1<<16))
	for i := range m.shards {
		m.shards[i].states.Init(func(s *State) uint64 { return maphash.String(m.seed, s.key) })
	}
	return m
}

// Now returns the time since the mirror was made, from the monotonic clock. It is never cached,
// because a ticker's time lags without bound after the process has been paused.
func (m *Mirror) Now() time.Duration { return time.Since(m.start) }

// Start returns the moment that Now counts from.
func (m *Mirror) Start() time.Time { return m.start }

// Tick reads the logical clock.
func (m *Mirror) Tick() Tick { return m.tick.Load() }

// advance moves the logical clock on, and returns the new tick.
func (m *Mirror) advance() Tick { return m.tick.Add(1) }

// MaxStaleness returns how long a reading is believed without a watch.
func (m *Mirror) MaxStaleness() time.Duration { return m.maxStaleness }

func (m *Mirror) shard(key string) (_ *shard, hash uint64) {
	hash = maphash.String(m.seed, key)
	return &m.shards[hash>>58], hash
}

// Len returns the number of states.
func (m *Mirror) Len() (n int) {
	for i := range m.shards {
		shard := &m.shards[i]
		shard.mu.Lock()
		n += shard.states.Len()
		shard.mu.Unlock()
	}
	return n
}

// Hold returns the state of the generation at key, and keeps it in the mirror until Release.
func (m *Mirror) Hold(key string) *State {
	shard, hash := m.shard(key)
	if s := shard.find(hash, key); s != nil && s.Retain() { // every read holds the wide ones, so spare it the lock
		return s
	}
	shard.mu.Lock()
	defer shard.mu.Unlock()
	s := shard.find(hash, key)
	if s != nil && s.Retain() {
		return s
	}
	if s != nil {
		m.drop(s) // its last holder is about to, but a change from now on would no longer reach it
		shard.states.Remove(hash, s)
	}
	s = &State{key: key, sqlKind: sqlKindOf(key), tally: uint16(rand.N(len(m.tallies)))}
	s.refs.Store(1)
	shard.states.Add(hash, s)
	return s
}

// Release ends one Hold or Retain. After the last, s reads as changed for good. So a reference that
// is miscounted costs a miss, and never a stale read.
func (m *Mirror) Release(s *State) {
	if s.refs.Add(-1) != 0 {
		return
	}
	m.drop(s)
	shard, hash := m.shard(s.key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.find(hash, s.key) == s {
		shard.states.Remove(hash, s)
	}
}

func (m *Mirror) drop(s *State) {
	defer s.lock().Unlock()
	m.clear(s, func() Tick { return LastTick })
}

// Pin keeps a held state in the mirror for a while, in place of the oldest that was
// remembered. It is for generations that the next read will need even if no entry rests on them.
func (m *Mirror) Pin(s *State) {
	if s.recent.Load() || !s.recent.CompareAndSwap(false, true) {
		return
	}
	s.Retain()
	if old := m.recent[m.nextRecent.Add(1)%uint64(len(m.recent))].Swap(s); old != nil {
		old.recent.Store(false)
		m.Release(old)
	}
}

// Changed records that the generation at key may no longer be what it was.
func (m *Mirror) Changed(key string) {
	shard, hash := m.shard(key)
	shard.mu.Lock()
	s := shard.find(hash, key)
	shard.mu.Unlock()
	if s != nil {
		m.Renew(s)
	}
}

// Renew records a change of s, and returns its tick, which no other change has.
func (m *Mirror) Renew(s *State) Tick {
	defer s.lock().Unlock()
	m.clear(s, m.advance)
	return s.LastChange()
}

// Rejudge ends every memo, because the backend has come within reach again.
func (m *Mirror) Rejudge() { m.rejudged.Add(1) }

// DistrustUnwatched stops believing what no push would correct: readings without a watch or
// from before a loss, and results that were loaded without the backend.
func (m *Mirror) DistrustUnwatched() { m.distrustUnwatched(m.advance) }

// distrustUnwatched follows the rule of showing first. A load that begins at the new tick counts as caught up,
// so it must find nothing valid that is not.
func (m *Mirror) distrustUnwatched(takeTick func() Tick) {
	m.losses.mu.Lock()
	defer m.losses.mu.Unlock()
	for i := range m.losses.list {
		m.losses.list[i].heardUntil = 0
	}
	m.caughtUp.Store(LastTick)
	m.Rejudge()
	m.caughtUp.Store(takeTick())
}

// Heard records that a heartbeat was answered. It vouches for watched generations for MaxStaleness
// from when it was sent, not from when the answer came.
func (m *Mirror) Heard(sent time.Duration) { m.heardUntil.Store(int64(sent + m.maxStaleness)) }
