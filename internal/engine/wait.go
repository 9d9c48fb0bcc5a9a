package engine

import (
	"time"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// maxRefused is how many outcomes of others' flights a caller refuses before it loads alone.
const maxRefused = 3

// await waits for w's flight, and ends w if it may take the outcome. Otherwise w goes round again.
func (c *call[K, V]) await(w *want[K, V]) {
	f := w.flight
	w.flight = nil
	defer f.leave()
	switch {
	case !c.wait(w, f):
	case w.leads && f.item == nil:
		w.done = c.req.Peek && c.ctx.Err() == nil
		if w.done && !c.probe {
			c.env.running().doubt() // nothing is invalidated when an entry appears
		}
	case w.leads:
		if w.spent += f.spent; f.passThrough {
			c.env = nil // the load around this call inherits nothing
		} else if f.private {
			c.env.running().readUncached(&c.t.entity)
		}
		c.take(w, f, f.source)
	case f.next != takeOutcome:
		w.alone = f.next == loadAlone
	case !suits(c.ctx, f.item.Content.absent, c.req.Load != nil):
		w.alone = true
	case !c.mayTake(f) || c.barred(&f.item.Basis):
		c.refuse(w, f)
	case f.source == Loaded:
		w.alone = c.req.Terms != nil && f.err == nil && !c.acceptable(f.item, max(c.start, f.item.Written))
		if !w.alone {
			c.take(w, f, Joined)
		}
	case f.err != nil && c.canStandIn(f.item) || f.err == nil && c.acceptable(f.item, c.t.core.Mirror.Now()):
		c.take(w, f, f.source)
	default: // recent enough for the leader, but not for this caller
		c.refuse(w, f)
	}
}

// mayTake is ordering 6. An invalidation may have returned after the flight read its generations and
// before this caller came. So the flight must have begun after the caller came, or still be valid.
func (c *call[K, V]) mayTake(f *flight[K, V]) bool {
	if f.ticket > c.arrived && (f.check || !c.check) {
		return true
	}
	return !c.check && !f.unsure && c.t.core.Local.Valid(&f.item.Entry, c.t.core.Mirror.Now())
}

// refuse sends w round again. What the flight spent of its budget, this caller has waited for too.
func (c *call[K, V]) refuse(w *want[K, V], f *flight[K, V]) {
	w.refused++
	w.alone, w.spent = w.refused >= maxRefused, w.spent+f.spent
}

func (c *call[K, V]) take(w *want[K, V], f *flight[K, V], from Source) {
	switch from {
	case Local, Remote:
		w.rechecked = true
		c.serve(w, f.item, from)
	case Stale:
		if f.unsure {
			c.env.running().doubt()
		}
		c.deliver(w, f.item, from, nil)
	default:
		w.Stored, w.NotStored = f.decision.Stored(), f.decision.NotStored
		w.countedRead = f.counted
		c.deliver(w, f.item, from, f.err)
	}
}

// wait reports whether f has woken its waiters. If not, w has ended, or is to load alone.
func (c *call[K, V]) wait(w *want[K, V], f *flight[K, V]) bool {
	done := f.pending()
	if done == nil {
		return true
	}
	if parent := c.env.running(); parent != nil && !w.leads {
		if w.alone = !parent.startWaiting(&f.flightState); w.alone {
			return false // if the entry really needs itself, the load of its own fails
		}
		defer parent.stopWaiting(&f.flightState)
	}
	var impatient <-chan time.Time
	patience := c.t.def.SoftTimeout
	if c.req.Inline {
		patience = c.t.def.LoadTimeout
	}
	if patience > 0 {
		impatient = time.After(c.start + patience - c.t.core.Mirror.Now())
	}
	for {
		select {
		case <-done:
			return true
		case <-c.ctx.Done():
			c.fail(w, c.ctx.Err())
		case <-c.t.core.closing:
			c.fail(w, remote.ErrClosed)
		case <-impatient:
			if w.alone = c.req.Inline; !w.alone && !c.serveStale(w, f.stale.Load()) {
				impatient = time.After(max(patience, maxPoll)) // the lookup may not have found it yet
				continue
			}
		}
		return false
	}
}

// serveStale serves an expired entry in place of a slow load, if it is still valid.
func (c *call[K, V]) serveStale(w *want[K, V], it *item[K, V]) bool {
	if !c.canStandIn(it) || !c.mayHave(it) {
		return false
	}
	s := c.open(1, w.spent)
	defer s.Close()
	if s.Recheck(c.ctx, &it.Basis); s.Judge(&it.Basis) != generation.Valid {
		return false
	}
	c.deliver(w, it, Stale, nil)
	return true
}
