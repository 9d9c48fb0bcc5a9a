package engine

import (
	"time"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// maxRefused is how many outcomes of others' flights a caller refuses before it loads alone.
const maxRefused = 3

// wait reports whether f has woken its waiters. If not, w has ended, or is to load alone.
func (c *call[K, V]) wait(w *want[K, V], f *flight[K, V]) bool {
	done := f.pending()
	if done == nil {
		return true
	}
	if parent := c.env.Running(); parent != nil && !w.leads {
		w.alone = !parent.StartWaiting(&f.Flight)
		if w.alone {
			return false // if the entry really needs itself, the load of its own fails
		}
		defer parent.StopWaiting(&f.Flight)
	}
	var impatient <-chan time.Time
	patience, thenAlone := c.runner.Patience(&c.t.Policy)
	if patience > 0 {
		impatient = time.After(c.start + patience - c.now())
	}
	for {
		select {
		case <-done:
			return true
		case <-c.ctx.Done():
			c.fail(w, c.ctx.Err())
		case <-c.t.Core.Life.Done():
			c.fail(w, remote.ErrClosed)
		case <-impatient:
			w.alone = thenAlone
			if !w.alone && !c.serveStale(w, f.stale.Load()) {
				impatient = time.After(max(patience, maxPoll)) // the lookup may not have found it yet
				continue
			}
		}
		return false
	}
}

// serveStale serves an expired entry in place of a slow load, if it is still valid.
func (c *call[K, V]) serveStale(w *want[K, V], it *item[K, V]) bool {
	if !c.canStandIn(it) || !c.mayHave(&it.Basis, it.Content.premises) {
		return false
	}
	s := c.open(1, w.spent)
	defer s.Close()
	s.Recheck(c.ctx, &it.Basis)
	if s.Judge(&it.Basis) != generation.Valid {
		return false
	}
	c.countRead(w, it, Stale, nil)
	c.deliver(w, it, Stale, nil)
	return true
}

// An offer is what a caller sees of another's flight that has woken it.
type offer struct {
	next    next
	loaded  bool // it comes from a load, and not from a tier
	suits   bool // the load's premises hold for the caller
	current bool // no invalidation that returned before the caller came covers it, and the modes allow it
	recent  bool // it is recent enough for this caller
}

// A move is what a caller does with an offer.
type move uint8

const (
	take    move = iota
	refuse       // it goes round again, but after maxRefused of these it loads alone
	goAgain      // it goes round again, and may share a flight
	goAlone      // it loads for itself
)

// moveOf says what a caller does with an offer. It has no side effects.
func moveOf(o offer) move {
	switch {
	case o.next == tryAgain:
		return goAgain
	case o.next == loadAlone || !o.suits:
		return goAlone
	case !o.current:
		return refuse
	case o.recent:
		return take
	case o.loaded:
		return goAlone // another's next load would not do either
	}
	return refuse
}

// look returns the offer of another's flight.
func (c *call[K, V]) look(f *flight[K, V]) offer {
	if f.next != takeOutcome {
		return offer{next: f.next} // the leader may still be writing the outcome
	}
	o := offer{
		loaded:  f.source == Loaded,
		suits:   suits(c.ctx, f.item.Content.premises, c.req.Load != nil),
		current: c.mayTake(f) && !c.barred(&f.item.Basis),
	}
	switch {
	case o.loaded:
		o.recent = c.req.Terms == nil || f.err != nil || c.acceptable(f.item, max(c.start, f.item.Written))
	case f.err != nil:
		o.recent = c.canStandIn(f.item)
	default:
		o.recent = c.acceptable(f.item, c.now())
	}
	return o
}

// mayTake is the rule of late joiners. An invalidation may have returned after the flight read its generations
// and before this caller came. So the flight must have begun after the caller came, or still be valid.
func (c *call[K, V]) mayTake(f *flight[K, V]) bool {
	if f.ticket > c.arrived && (f.underAlwaysCheck || !c.underAlwaysCheck) {
		return true
	}
	return !c.underAlwaysCheck && !f.unsure && c.t.Core.Local.Valid(&f.item.Entry, c.now())
}

// takeOwn ends w with the outcome of the flight that it leads, unless that gave up.
func (c *call[K, V]) takeOwn(w *want[K, V], f *flight[K, V]) {
	if f.item == nil {
		return
	}
	w.spent += f.spent
	if f.called {
		w.Outcome = Ran
	}
	if f.passThrough {
		c.env = nil // the load around this call inherits nothing
	} else if f.private {
		c.env.Running().ReadUncached(&c.t.Entity)
	} else if c.env.Running() != nil {
		f.item.Content.premises.PassOn(c.ctx)
	}
	c.take(w, f, Loaded)
}

// take ends w with a flight's outcome. loaded is its source if it comes from the load.
func (c *call[K, V]) take(w *want[K, V], f *flight[K, V], loaded Source) {
	from, err := f.source, f.err
	switch from {
	case Local, Remote:
		c.serve(w, f.item, from, true)
		return
	case Stale:
		err = nil
		if f.unsure {
			c.env.Running().Doubt()
		}
	default:
		from = loaded
		w.Stored, w.NotStored = f.decision.Stored(), f.decision.NotStored
	}
	if !f.counted {
		c.countRead(w, f.item, from, err)
	}
	c.deliver(w, f.item, from, err)
}
