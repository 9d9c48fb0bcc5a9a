package engine

import (
	"time"

	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// judgeLocal says whether an entry that was found in the local tier is valid, by what s has learned. With a
// nil s it goes by the mirror alone, and gives Doubtful for all that the mirror does not find valid. An entry
// that fails Validate is Invalid, and rejected. Its callers check the entry's age, the mode and AlwaysCheck.
func (t *Table[K, V]) judgeLocal(it *item[K, V], now time.Duration, s *layer.Session) (verdict generation.Verdict, rejected bool) {
	if s != nil {
		verdict = s.Judge(&it.Basis)
	} else if verdict = generation.Valid; !t.core.Local.Valid(&it.Entry, now) {
		return generation.Doubtful, false
	}
	if t.def.Validate != nil && (verdict == generation.Valid || verdict == generation.Unconfirmed) && t.rejects(it) {
		return generation.Invalid, true
	}
	return verdict, false
}

// serveLocal serves wants from the local tier. Entries that only lack a recent check share one round trip.
func (c *call[K, V]) serveLocal(ch *chunk[K, V], wants []want[K, V]) {
	core := c.t.core
	var unsure []int
	var bases []*generation.Basis
	for i := range wants {
		w := &wants[i]
		if w.done {
			continue
		}
		w.old, w.counted = c.findLocal(&w.who, w.counted), true
		if w.old == nil || c.mode == ModeShadow || !c.acceptable(w.old, core.Mirror.Now()) {
			continue
		}
		inDoubt := c.check || c.serveIfValid(w, nil) == generation.Doubtful
		if inDoubt && core.Mirror.WorthChecking(&w.old.Basis) && !c.knownTagWasPushed(w) {
			unsure, bases = append(unsure, i), append(bases, &w.old.Basis)
		}
	}
	if len(unsure) > 0 {
		c.session(ch).Recheck(c.ctx, bases...)
	}
	for _, i := range unsure {
		c.serveIfValid(&wants[i], ch.session)
	}
}

// serveIfValid judges w's local entry, serves it if it is valid, and returns the verdict.
func (c *call[K, V]) serveIfValid(w *want[K, V], s *layer.Session) generation.Verdict {
	verdict, _ := c.t.judgeLocal(w.old, c.t.core.Mirror.Now(), s)
	if verdict == generation.Valid {
		w.rechecked = s != nil
		c.serve(w, w.old, Local)
	}
	return verdict
}

// findLocal returns the local item with that identity, valid or not.
func (c *call[K, V]) findLocal(who *identity[K], counted bool) (it *item[K, V]) {
	if counted {
		it = local.Peek(c.t.core.Local, &c.t.owner, who.hash)
	} else {
		it = local.Find(c.t.core.Local, &c.t.owner, who.hash)
	}
	if !matches(it, who, c.variant.values) || !c.mayHave(it) {
		return nil
	}
	return it
}
