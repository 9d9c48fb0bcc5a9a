package layer

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// recheckAfter bounds how long a generation is believed on the strength of pushes alone.
// Re-reading also keeps the wide generations recent in the backend's LRU.
const recheckAfter = time.Minute

// A counter mirrors one generation. It lives while an entry or a read holds it. One that has
// been dropped reads as changed for good, so a miscounted reference costs a miss, never a stale read.
type counter struct {
	value   atomic.Uint64 // as last read; 0 if never, or if it may have changed since
	changed atomic.Uint64 // the tick of the last push or local invalidation
	refs    atomic.Int32
	kept    atomic.Bool // is in counters.recent
	tally   uint16      // its place in counters.tallies
	key     string

	mu         sync.Mutex // guards what follows, and writes to value and changed
	noted      uint64     // the tick before the read that gave value
	readAt     time.Duration
	watched    time.Duration // until when pushes vouch for value; 0 if it is not watched
	expires    time.Duration // when the key expires, at the earliest, ...
	expiresFor uint64        // ... if it still has this value
}

// A gen is a generation as it was captured. Its value is 0 if the backend could not be asked.
type gen struct {
	counter *counter
	value   uint64
}

// counters is the table of live counters, and the logical clock that orders their changes.
type counters struct {
	seed   maphash.Seed
	shards [64]counterShard
	clock  atomic.Uint64

	tallies tallies

	// recent holds the wide generations last taken up, so that they stay known between reads
	// even if no local entry rests on them.
	recent []atomic.Pointer[counter]
	next   atomic.Uint64
}

type counterShard struct {
	mu   sync.Mutex
	live map[string]*counter
}

func (cs *counters) init(localBytes int64) {
	cs.seed = maphash.MakeSeed()
	cs.recent = make([]atomic.Pointer[counter], min(max(localBytes>>12, 64), 1<<16))
	for i := range cs.shards {
		cs.shards[i].live = make(map[string]*counter)
	}
}

func (cs *counters) shard(key string) *counterShard {
	return &cs.shards[maphash.String(cs.seed, key)%uint64(len(cs.shards))]
}

func (cs *counters) len() (n int) {
	for i := range cs.shards {
		s := &cs.shards[i]
		s.mu.Lock()
		n += len(s.live)
		s.mu.Unlock()
	}
	return n
}

// hold returns the counter of key with a reference taken, making it if need be.
func (cs *counters) hold(key string) *counter {
	s := cs.shard(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.live[key]
	if c == nil || !c.retain() {
		if c != nil {
			cs.kill(c) // its last holder is about to; a change from now on would miss it
		}
		c = &counter{key: key, tally: uint16(rand.N(len(cs.tallies)))}
		c.refs.Store(1)
		s.live[key] = c
	}
	return c
}

// retain takes one more reference, unless c has been dropped.
func (c *counter) retain() bool {
	for n := c.refs.Load(); n > 0; n = c.refs.Load() {
		if c.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (cs *counters) release(c *counter) {
	if c.refs.Add(-1) != 0 {
		return
	}
	cs.kill(c)
	s := cs.shard(c.key)
	s.mu.Lock()
	if s.live[c.key] == c {
		delete(s.live, c.key)
	}
	s.mu.Unlock()
}

func (cs *counters) kill(c *counter) {
	c.mu.Lock()
	cs.forget(c, math.MaxUint64)
	c.mu.Unlock()
}

// keep puts a held counter among the recent ones, in place of the oldest.
func (cs *counters) keep(c *counter) {
	if c.kept.Load() || !c.kept.CompareAndSwap(false, true) {
		return
	}
	c.refs.Add(1)
	if old := cs.recent[cs.next.Add(1)%uint64(len(cs.recent))].Swap(c); old != nil {
		old.kept.Store(false)
		cs.release(old)
	}
}

// change records that the generation at key may no longer be what it was.
func (cs *counters) change(key string) {
	s := cs.shard(key)
	s.mu.Lock()
	c := s.live[key]
	s.mu.Unlock()
	if c != nil {
		c.mu.Lock()
		cs.forget(c, cs.clock.Add(1))
		c.mu.Unlock()
	}
}

// forget is the only way in which a counter loses a value. The caller holds c's lock.
func (cs *counters) forget(c *counter, tick uint64) {
	c.value.Store(0)
	c.changed.Store(max(tick, c.changed.Load()))
	cs.tallies[c.tally].Add(1) // last, so that whoever sees this tally sees the change too
}

// A reading is the backend's answer about one generation.
type reading struct {
	value   uint64 // 0: the key is missing, or not ours
	noted   uint64 // the tick, taken before the request (ordering 2)
	at      time.Duration
	watched bool
}

// confirm records a reading, unless a push or an invalidation may have overtaken it. A push can
// be handled before the reply that it follows.
func (t *Tiers) confirm(c *counter, r reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.at < c.readAt {
		return
	}
	overtaken := c.changed.Load() > r.noted
	lost := t.lost.Load()
	old := c.value.Load()
	if old != 0 && old != r.value {
		t.counters.forget(c, t.counters.clock.Add(1))
	}
	if overtaken || lost > r.noted || r.value == 0 {
		return
	}
	switch {
	case r.watched:
		c.watched = max(c.watched, r.at+recheckAfter-rand.N(recheckAfter/4))
	case lost > c.noted:
		c.watched = 0
	case old != r.value && c.watched > r.at:
		return // the watch has ended, and entries stamped under it must not come back to life
	}
	c.noted, c.readAt = r.noted, r.at
	c.value.Store(r.value)
}

// A trust says how long a confirmed value may be used without asking the backend.
type trust struct {
	noted   uint64
	sure    time.Duration // until then in any case: MaxStaleness after it was read
	watched time.Duration // until then, while heartbeats are answered
}

func (t *Tiers) trustOf(c *counter) (uint64, trust) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value.Load(), trust{c.noted, c.readAt + min(t.cfg.MaxStaleness, recheckAfter), c.watched}
}

// until returns when tr runs out, as things stand (ordering 9).
func (t *Tiers) until(tr trust) time.Duration {
	if tr.noted < t.lost.Load() {
		return 0
	}
	return max(tr.sure, min(tr.watched, time.Duration(t.heard.Load())))
}

func (c *counter) setExpiry(value uint64, at time.Duration) {
	c.mu.Lock()
	c.expires, c.expiresFor = at, value
	c.mu.Unlock()
}

// outlasts reports whether the generation is known to keep value until the given time.
func (c *counter) outlasts(value uint64, until time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.expiresFor == value && c.expires >= until
}
