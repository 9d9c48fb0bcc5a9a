package engine

import "time"

// terms returns when this call may take an item.
func (c *call[K, V]) terms(it *item[K, V]) (terms Terms) {
	switch {
	case it.Absent || c.req.Warm:
		return Terms{}
	case c.req.Terms != nil:
		terms = c.req.Terms(it.Content.value)
	default:
		terms = Terms{WhileRevalidate: c.t.def.StaleWhileRevalidate, IfError: c.t.def.StaleIfError}
	}
	if !c.canRefresh() {
		terms.WhileRevalidate = 0
	}
	return terms
}

// acceptable reports whether an item, if valid, is recent enough to serve without a load.
func (c *call[K, V]) acceptable(it *item[K, V], now time.Duration) bool {
	if now >= it.Keep {
		return false
	}
	if c.background {
		return now < it.Content.refreshAt
	}
	terms, over := c.terms(it), now-it.Fresh
	return over < terms.Grace || terms.WhileRevalidate > 0 && over < terms.WhileRevalidate
}

// canStandIn reports whether an item, if not invalidated, is recent enough to serve when its load fails.
func (c *call[K, V]) canStandIn(it *item[K, V]) bool {
	now := c.t.core.Mirror.Now()
	if it == nil || now >= it.Keep {
		return false
	}
	terms := c.terms(it)
	return terms.IfError > 0 && now-it.Fresh < terms.IfError
}

// serve gives w an acceptable entry from a tier, and notes whether that is due a refresh.
func (c *call[K, V]) serve(w *want[K, V], it *item[K, V], from Source) {
	if now, def := c.t.core.Mirror.Now(), &c.t.def; !it.Absent && now >= it.Content.refreshAt {
		if now >= it.Fresh && (c.req.Terms != nil || def.StaleWhileRevalidate > 0) {
			from = Stale
		}
		if c.canRefresh() && (def.RefreshAhead > 0 || now-it.Fresh < c.terms(it).WhileRevalidate) {
			c.due = append(c.due, due[K, V]{id: w.id, item: it})
		}
	}
	c.deliver(w, it, from, nil)
}

// deliver ends w with an item's value, or with err. The caller's own load, if any, inherits from the item.
func (c *call[K, V]) deliver(w *want[K, V], it *item[K, V], from Source, err error) {
	c.env.running().inherit(c.t.core, &it.Entry)
	if !c.background && !w.countedRead && (from == Loaded || err != nil || c.req.Terms == nil || !c.terms(it).Uncounted) {
		c.t.meter.Reads[from].Add(1)
		if from == Local && w.rechecked {
			c.t.meter.Rechecks.Add(1)
		}
		c.sample(w.id, it, from)
	}
	now := c.t.core.Mirror.Now()
	w.done, w.Source, w.TTL, w.Age = true, from, it.Fresh-now, max(now-it.Written, 0)
	switch w.err, w.uncopied = err, isUncopyable(w.NotStored); {
	case err != nil:
	case w.uncopied:
		w.Value = it.Content.value // nobody else gets it
	default:
		w.Value, w.err = c.t.valueOf(it)
	}
}

// fail ends w with an error that rests on no generation. A load that goes on without the value
// could not be told of its invalidation, so it is unverified.
func (c *call[K, V]) fail(w *want[K, V], err error) {
	c.env.running().doubt()
	w.done, w.err = true, err
}
