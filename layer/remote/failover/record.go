package failover

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/keyspace/grammar"
)

// A segment is the deletes that one node acknowledged between two looks at its primary.
type segment struct {
	keys  grammar.Folding
	first uint64 // the number of its oldest delete

	closed time.Time // when it stopped taking keys; zero until then
	placed bool      // offset is known
	offset int64     // a replica that has the stream up to here has the segment
	safe   bool      // nobody needs to wait for it any more
}

// A record holds the acknowledged deletes that a failover could undo.
type record struct {
	service grammar.Service

	mu       sync.Mutex            // guards the fields below, and every segment
	deletes  uint64                // numbers the calls of add
	losses   uint64                // counts the calls of lose
	segments map[string][]*segment // by node, the oldest first
	lost     grammar.Folding       // to be sent again
}

func newRecord(service grammar.Service) *record {
	return &record{service: service, segments: map[string][]*segment{}, lost: grammar.Folding{}}
}

// counts returns the number of the latest delete, and the number of losses so far.
func (r *record) counts() (deletes, losses uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deletes, r.losses
}

// add records deletes, by node. It refuses if there has been a loss since the caller counted
// them: the old primary may have acknowledged the deletes, and the record has been sent already.
func (r *record) add(losses uint64, byNode map[string][]string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if losses != r.losses {
		return false
	}
	r.deletes++
	for node, keys := range byNode {
		all := r.segments[node]
		if len(all) == 0 || !all[len(all)-1].closed.IsZero() {
			all = append(all, &segment{keys: grammar.Folding{}, first: r.deletes})
			r.segments[node] = all
		}
		all[len(all)-1].keys.Add(r.service, maxRecorded, keys)
		r.fold(all)
	}
	return true
}

// fold keeps one node's segments within maxRecorded, by moving all their keys to the newest. That
// is the last to be forgotten. The emptied segments stay, for those who wait on them.
func (r *record) fold(all []*segment) {
	size := 0
	for _, b := range all {
		size += len(b.keys)
	}
	if size <= maxRecorded {
		return
	}
	folded := grammar.Folding{}
	for _, b := range all {
		folded.Add(r.service, maxRecorded/2, slices.Collect(maps.Keys(b.keys)))
		b.keys = nil
	}
	all[len(all)-1].keys = folded
}

// close ends the node's newest segment. Call it before asking the primary for its offset.
func (r *record) close(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if all := r.segments[node]; len(all) > 0 && all[len(all)-1].closed.IsZero() {
		all[len(all)-1].closed = time.Now()
	}
}

// review gives the offset to the node's closed segments that have none, and forgets those for
// which forget says so. It returns the highest offset that it forgot.
func (r *record) review(node string, offset int64, forget func(*segment) bool) (forgotten int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.segments[node] = slices.DeleteFunc(r.segments[node], func(b *segment) bool {
		if b.closed.IsZero() {
			return false
		}
		if !b.placed {
			b.placed, b.offset = true, offset
		}
		if !forget(b) {
			return false
		}
		forgotten = max(forgotten, b.offset)
		return true
	})
	return forgotten
}

// release ends the waiting for the node's closed segments, and keeps their keys.
func (r *record) release(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, b := range r.segments[node] {
		b.safe = b.safe || !b.closed.IsZero()
	}
}

// lose marks the node's deletes, and any further keys, to be sent again.
func (r *record) lose(node string, further ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losses++
	r.lost.Add(r.service, maxRecorded, further)
	for _, b := range r.segments[node] {
		r.lost.Add(r.service, maxRecorded, slices.Collect(maps.Keys(b.keys)))
	}
	delete(r.segments, node)
}

// lostKeys returns what is to be sent again.
func (r *record) lostKeys() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.lost))
}

// resent notes that the lost keys have been sent and recorded again, but for those that failed.
func (r *record) resent(failed []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lost = grammar.Folding{}
	r.lost.Add(r.service, maxRecorded, failed)
	for _, all := range r.segments {
		if len(all) > 0 {
			all[len(all)-1].first = 0 // whoever waited for the lost segments waits for these
		}
	}
}

// nodes returns the nodes that have segments.
func (r *record) nodes() (nodes []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, all := range r.segments {
		if len(all) > 0 {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// safe reports whether the deletes up to the given number no longer need the record. To be certain of that,
// their primary must have answered since: it may have got its first replica just before them.
func (r *record) safe(upTo uint64, certain bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	needed := func(b *segment) bool { return b.first <= upTo && (!b.safe || certain && !b.placed) }
	for _, all := range r.segments {
		if slices.ContainsFunc(all, needed) {
			return false
		}
	}
	return len(r.lost) == 0
}
