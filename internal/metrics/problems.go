package metrics

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// Conditions are judged by what was counted in about the last minute, or since the last judgement if that is longer
// ago.
const (
	recentSpan   = time.Minute
	baselineStep = 10 * time.Second
)

// A Problem is a Condition that holds, for the cache or for one entity or watcher.
type Problem struct {
	*Condition
	Entity, Watcher string
	Text            string
	Reason          Reason // that the change which helps depends on, if any

	Part *Part  // the route or statement that it is about, if not the whole entity
	SQL  string // that statement, with its literals
}

// A judge keeps what Problems needs of the past.
type judge struct {
	mu        sync.Mutex
	baselines []*Snapshot           // the oldest first
	lasting   map[Problem]remainder // by the problem without its text
	windows   map[*Part]*window
}

type remainder struct {
	text  string
	until time.Time
}

// baseline returns the snapshot to compare a new one with. The caller holds j.mu.
func (j *judge) baseline(now *Snapshot) *Snapshot {
	if j.baselines == nil {
		j.baselines = []*Snapshot{{}}
		j.lasting = make(map[Problem]remainder)
	}
	if now.At.Sub(j.baselines[len(j.baselines)-1].At) >= baselineStep {
		j.baselines = append(j.baselines, now)
	}
	for len(j.baselines) > 1 && now.At.Sub(j.baselines[1].At) >= recentSpan {
		j.baselines = slices.Delete(j.baselines, 0, 1)
	}
	return j.baselines[0]
}

// Problems returns the conditions that hold at a new snapshot, the gravest first.
func (r *Registry) Problems(now *Snapshot) (problems []Problem) {
	statements := r.Statements()
	j := &r.judge
	j.mu.Lock()
	defer j.mu.Unlock()
	before := j.baseline(now)
	add := func(p Problem, text string) {
		if text != "" && p.lasts > 0 {
			j.lasting[p] = remainder{text, now.At.Add(p.lasts - recentSpan)}
		}
		if left := j.lasting[p]; now.At.Before(left.until) {
			text = left.text
		}
		p.Text = text
		if text != "" {
			problems = append(problems, p)
		}
	}
	total := now.Total().Since(before.Total())
	for _, c := range Conditions {
		if c.ofCache != nil {
			add(Problem{Condition: c}, c.ofCache(now, total))
		}
	}
	parts := j.recentParts(now, statements, Sum(total.Reads[:]))
	for _, name := range now.Names() {
		recent := now.Of(name).Since(before.Of(name))
		for _, c := range Conditions {
			p := Problem{Condition: c, Entity: name}
			if c.reason != nil {
				p.Reason = c.reason(recent)
			}
			if c.ofEntity == nil {
				continue
			}
			text := c.ofEntity(name, now.Entities[name], recent)
			if text == "" && c.ofParts {
				p, text = worstPart(p, now.Entities[name], parts[name])
			}
			add(p, text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now.Watchers)) {
		for _, c := range Conditions {
			if c.ofWatcher != nil {
				add(Problem{Condition: c, Watcher: name}, c.ofWatcher(name, now.Watchers[name]))
			}
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Compare(slices.Index(Conditions, a.Condition), slices.Index(Conditions, b.Condition))
	})
	return problems
}
