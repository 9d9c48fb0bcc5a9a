package layer

import (
	"slices"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/grammar"
)

// maxHeld bounds what one load holds: its dependencies, and its own wide generations among them.
const maxHeld = envelope.MaxDependencies + 2 + grammar.MaxDimensions

// maxBatchDependencies bounds the dependencies of a batch load times its ids, each of which stores them all.
const maxBatchDependencies = 1 << 20

// Deps collects what a load rests on besides its own generations. The zero value is ready.
// It is not safe for concurrent use.
type Deps struct {
	gens  []gen
	index map[*counter]uint64
	tags  map[string]struct{} // keys of generations

	doubt     bool          // unverified (ordering 7)
	tooMany   bool          // it is unverified because it is over a limit
	byCounter bool          // some entry was, so the result can be no better
	gap       bool          // some counter was dropped before it could be held, and may have missed a change
	strict    bool          // ordering 8
	lasts     time.Duration // no generation in gens expires before then
	sure      time.Duration // the least of the entries'; 0 if there are none
}

// Doubt makes the load's result unverified.
func (d *Deps) Doubt() { d.doubt = true }

// Inherit adds the generations of e, as they were when e was loaded.
func (t *Tiers) Inherit(d *Deps, e *Entry) {
	d.doubt = d.doubt || e.proof == unverified
	d.byCounter = d.byCounter || e.proof == byCounter
	d.strict = d.strict || e.strict
	sure := e.sure
	if e.proof == byValue {
		sure = max(sure, t.until(e.trust()))
	}
	if d.sure == 0 || sure < d.sure {
		d.sure = max(sure, 1)
	}
	if d.index == nil {
		d.index, d.lasts = make(map[*counter]uint64), forever
	}
	if d.lasts = min(d.lasts, e.Keep); !e.lasting {
		d.lasts = 0
	}
	for _, g := range e.gens {
		if d.doubt {
			return
		}
		if value, ok := d.index[g.counter]; ok {
			// One generation seen with two values: part of the result is out of date already.
			d.doubt = value != g.value && value != 0 && g.value != 0
			continue
		}
		if !g.counter.retain() {
			g.counter, d.gap = t.counters.hold(g.counter.key), true
		}
		d.index[g.counter] = g.value
		d.gens = append(d.gens, g)
		d.limit(maxHeld)
	}
}

// Tag adds a tag.
func (t *Tiers) Tag(d *Deps, tag string) {
	if d.tags == nil {
		d.tags = make(map[string]struct{})
	}
	if !d.doubt {
		d.tags[t.cfg.Service.Tag(tag)] = struct{}{}
		d.limit(maxHeld)
	}
}

// Drop lets go of what d holds.
func (t *Tiers) Drop(d *Deps) {
	for _, g := range d.gens {
		t.counters.release(g.counter)
	}
	d.gens = nil
}

// Spread notes that n results will each carry d.
func (d *Deps) Spread(n int) {
	d.limit(maxBatchDependencies / n)
}

func (d *Deps) limit(most int) {
	if len(d.gens)+len(d.tags) > most {
		d.doubt, d.tooMany = true, true
	}
}

// Doubts reports whether the result is unverified so far, and whether it has too many dependencies,
// given how many of them are its own wide generations.
func (d *Deps) Doubts(wide []string) (unverified, tooMany bool) {
	n := len(d.gens) + len(d.tags)
	for i := 0; n > envelope.MaxDependencies && i < len(d.gens); i++ {
		key := d.gens[i].counter.key
		if _, tagged := d.tags[key]; tagged || slices.Contains(wide, key) {
			n--
		}
	}
	return d.doubt, d.tooMany || n > envelope.MaxDependencies
}

// Reuse is Inherit for an entry that was found valid before the load began. The counters vouch
// only for the time since then, so the result may rest on them only if e is valid still.
func (t *Tiers) Reuse(d *Deps, e *Entry) {
	t.Inherit(d, e)
	d.gap = d.gap || !t.Current(e, t.Now())
}
