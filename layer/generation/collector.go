package generation

import (
	"slices"
	"time"

	"github.com/lamina/lamina/internal/envelope"
)

// maxBatchDependencies bounds the dependencies of a batch load times its ids, each of which stores them all.
const maxBatchDependencies = 1 << 20

// A Collector gathers what a load rests on besides its own generations: those of the entries that
// it reads, and its tags. It holds their states until Release. It is not safe for concurrent use.
type Collector struct {
	mirror  *Mirror
	wide    []string // the keys of the load's own wide generations, which do not count against the limit
	found   []Found
	index   map[*State]int // of found, once that is long
	counted int
	summary Summary
}

// A Found is a generation that a load came across.
type Found struct {
	Dependency      // Value is set if it is Inherited
	Inherited  bool // from an entry that the load read
	Tagged     bool // the load named it as a tag
	since      Tick // when it was first inherited
}

// A Summary says what the entries that a load read mean for its own result.
type Summary struct {
	Unverified  bool // no proof is possible
	TooMany     bool // that is because the dependencies are over a limit
	NotByValue  bool // an entry had no captured values, so neither has the result
	NotByTick   bool // the mirror may have missed a change since an entry was found valid
	AlwaysCheck bool // an entry has it, so the result inherits it

	SeenUntil time.Duration // the least of the entries'
	Lasts     time.Duration // the least of the entries'
}

// NewCollector returns an empty collector for a load with the given wide generations.
func (m *Mirror) NewCollector(wide []string) Collector {
	return Collector{mirror: m, wide: wide, summary: Summary{SeenUntil: Forever, Lasts: Forever}}
}

// Found returns the generations so far. They are incomplete if the Summary says Unverified.
func (c *Collector) Found() []Found { return c.found }

// Inherited reports whether the generation came from an entry that the load read.
func (c *Collector) Inherited(s *State) bool {
	f := c.find(s)
	return f != nil && f.Inherited
}

// InheritedAt returns when the load first read something that rests on the generation, or 0 if it has not.
func (c *Collector) InheritedAt(s *State) Tick {
	if f := c.find(s); f != nil {
		return f.since
	}
	return 0
}

// Summary sums up the entries so far.
func (c *Collector) Summary() Summary { return c.summary }

// Doubt makes the result unverified.
func (c *Collector) Doubt() { c.summary.Unverified = true }

// DoubtTicks says that the result may not be proved ByTick, since a change may have come before the load began.
func (c *Collector) DoubtTicks() { c.summary.NotByTick = true }

// Inherit adds the generations of an entry that was found valid during the load, with the values
// that the entry captured.
func (c *Collector) Inherit(b *Basis) {
	_, trusted := c.mirror.Judge(b, 0, nil)
	c.inherit(b, trusted)
}

// InheritWithMemo is Inherit for a basis with a memo, which may spare it the judging.
func (c *Collector) InheritWithMemo(b *Basis, memo *Memo) {
	if c.mirror.MemoHolds(memo, 0) {
		c.inherit(b, time.Duration(memo.until.Load()))
	} else {
		c.Inherit(b)
	}
}

// inherit adds b's generations, which the mirror vouches for until the given time.
func (c *Collector) inherit(b *Basis, trusted time.Duration) {
	sum := &c.summary
	sum.Unverified = sum.Unverified || b.Proof == Unverified
	sum.NotByValue = sum.NotByValue || b.Proof == ByTick
	sum.AlwaysCheck = sum.AlwaysCheck || b.AlwaysCheck
	sum.SeenUntil = min(sum.SeenUntil, max(b.SeenUntil, trusted))
	sum.Lasts = min(sum.Lasts, b.Lasts)
	for _, d := range b.Dependencies {
		if sum.Unverified {
			return
		}
		f := c.find(d.State)
		if f == nil && d.State.Retain() {
			f = c.add(d.State)
		} else if f == nil { // the entry has been evicted meanwhile, and its state has stopped hearing of changes
			f, sum.NotByTick = c.hold(d.State.key), true
		}
		if !f.Inherited {
			f.Inherited, f.Value = true, d.Value
			f.since = c.mirror.Tick()
		} else if f.Value != d.Value && f.Value != 0 && d.Value != 0 {
			c.Doubt() // one generation was seen with two values, so part of the result is out of date already
		}
	}
}

// Reuse is Inherit for an entry that was found valid before the load began. Ticks vouch only for
// the time since then, so they can prove the result only if the entry is valid still.
func (c *Collector) Reuse(b *Basis) {
	c.Inherit(b)
	if verdict, _ := c.mirror.Judge(b, c.mirror.Now(), nil); verdict != Valid {
		c.DoubtTicks()
	}
}

// Tag adds the generation at key as a tag.
func (c *Collector) Tag(key string) {
	if !c.summary.Unverified {
		c.hold(key).Tagged = true
	}
}

// Spread notes that each of n results will carry all that has been collected.
func (c *Collector) Spread(n int) { c.limit(maxBatchDependencies / n) }

// Release lets go of the states.
func (c *Collector) Release() {
	for _, f := range c.found {
		c.mirror.Release(f.State)
	}
	c.found, c.index = nil, nil
}

func (c *Collector) find(s *State) *Found {
	if c.index == nil {
		for i := range c.found {
			if c.found[i].State == s {
				return &c.found[i]
			}
		}
	} else if i, ok := c.index[s]; ok {
		return &c.found[i]
	}
	return nil
}

// hold finds or adds the generation at key.
func (c *Collector) hold(key string) *Found {
	s := c.mirror.Hold(key)
	if f := c.find(s); f != nil {
		c.mirror.Release(s)
		return f
	}
	return c.add(s)
}

// add takes over a hold on s.
func (c *Collector) add(s *State) *Found {
	if c.found == nil {
		c.found = make([]Found, 0, 8)
	}
	c.found = append(c.found, Found{Dependency: Dependency{State: s}})
	if c.index == nil && len(c.found) > 64 {
		c.index = make(map[*State]int)
	}
	for i := len(c.index); c.index != nil && i < len(c.found); i++ {
		c.index[c.found[i].State] = i
	}
	if !slices.Contains(c.wide, s.key) {
		c.counted++
		c.limit(envelope.MaxDependencies)
	}
	return &c.found[len(c.found)-1]
}

func (c *Collector) limit(most int) {
	if c.counted > most {
		c.summary.Unverified, c.summary.TooMany = true, true
	}
}
