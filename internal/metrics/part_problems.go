package metrics

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// This file finds the routes and statements whose misses their entity's figures hide.

// A window holds what a part had counted at two moments, so that it is judged by its last one or two minutes.
type window struct {
	older, newer tally[uint64]
	turned       time.Time
}

// since returns what has been counted in the window.
func (w *window) since(n *Counts, now time.Time) *Counts {
	if now.Sub(w.turned) >= recentSpan {
		w.older = w.newer
		w.newer = n.tally
		w.turned = now
	}
	return n.Since(&Counts{tally: w.older})
}

// A recentPart is what a route or a statement has counted lately.
type recentPart struct {
	part      *Part
	name, sql string
	recent    *Counts
}

// recentParts returns for each entity the parts that have missed often enough to be judged. reads is how many
// the cache has had lately. The caller holds j.mu.
func (j *judge) recentParts(now *Snapshot, statements []Statement, reads uint64) map[string][]recentPart {
	parts := make(map[string][]recentPart)
	windows := make(map[*Part]*window, len(j.windows))
	add := func(entity string, p recentPart, n Counts, leastMisses uint64) {
		w := j.windows[p.part]
		if w == nil {
			w = &window{turned: now.At}
		}
		windows[p.part] = w
		p.recent = w.since(&n, now.At)
		// In a good entity, one part that is never to be stored is as it should be.
		p.recent.Causes[NoStore] = 0
		p.recent.Causes[UnsafeStatement] = 0
		if Sum(p.recent.Causes[:]) > leastMisses {
			parts[entity] = append(parts[entity], p)
		}
	}
	for name, e := range now.Entities {
		for route, p := range e.Meter.Routes() {
			// A route's hits are sampled, and those of a very rare one may all go unseen.
			add(name, recentPart{part: p, name: "The route " + route + " of " + name}, p.RouteCounts(), reads/1000)
		}
	}
	for _, s := range statements {
		if s.Part != nil {
			add(s.Entity, recentPart{part: s.Part, name: "A statement of " + s.Entity, sql: s.SQL}, s.Part.Counts(), 0)
		}
	}
	j.windows = windows
	return parts
}

// worstPart turns p to the part with the most misses of those for which its condition holds, and returns its text.
func worstPart(p Problem, e *Entity, parts []recentPart) (_ Problem, text string) {
	parts = slices.DeleteFunc(slices.Clone(parts), func(r recentPart) bool { return p.ofEntity("", e, r.recent) == "" })
	if len(parts) == 0 {
		return p, ""
	}
	worst := slices.MaxFunc(parts, func(a, b recentPart) int {
		return cmp.Or(cmp.Compare(Sum(a.recent.Causes[:]), Sum(b.recent.Causes[:])),
			strings.Compare(b.name+b.sql, a.name+a.sql))
	})
	p.Part = worst.part
	p.SQL = worst.sql
	p.Reason = p.reason(worst.recent)
	if p.Reason == DoesNotPay { // what helps is to end what made it not pay
		n := worst.part.Counts()
		n.Causes[DoesNotPay] = 0
		p.Reason = cmp.Or(n.commonest(), DoesNotPay)
	}
	return p, when(len(parts) > 1, "%s has %d routes or statements that hardly hit. ", p.Entity, len(parts)) +
		p.ofEntity(worst.name, e, worst.recent)
}
