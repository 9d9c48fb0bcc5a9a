package failover

import (
	"time"

	"github.com/lamina/lamina/backend"
)

// A primary is what an instance knows of the server that stands for one node.
type primary struct {
	backend.Primary
	seen  time.Time // when it was last asked
	epoch uint64    // the backend's epoch at that time

	// horizon is how far a replica must have got, for the records of all instances to make up the
	// rest. Deletes before it have been forgotten, here or by an instance that has exited.
	horizon int64

	// replicas is how many replicas to wait for. One that disconnects can still be promoted, so
	// the number falls only when it has not been reached for as long as the record reaches.
	replicas     int
	replicasSeen time.Time

	recovering bool      // reads stay off it
	keptOut    bool      // its recovery has outlasted a heartbeat
	holdUntil  time.Time // recovery ends no sooner

	markerKey string
	markerDue bool
	marked    time.Time // when this instance last wrote the marker

	counters []counter // if it is anonymous
	counted  time.Time // when the last write of them all began
}

// sameTurn reports whether now is the server that before was, and has been a primary since. A
// server forgets its parent some time after its last replica has gone.
func sameTurn(before, now backend.Primary) bool {
	return before.Process == now.Process && (now.Parent == "" || now.Parent == before.Parent)
}

// A verdict says how to recover when a node has a primary that this instance has not used.
// The instance's own record is sent again in every case.
type verdict struct {
	wait bool   // give the other instances time to send their records
	drop string // why every entry must be dropped, if so
}

const lostWrites = "the server has lost recent writes"

// evidence holds the facts from which a verdict is drawn.
type evidence struct {
	now    backend.Primary
	marker marker
	signs  signs         // if the previous primary was anonymous
	before *primary      // the node's previous primary, or nil if this instance knew none
	since  time.Duration // since before was seen
	sole   bool          // the backend has no other node
}

// judge gives the verdict on a primary that names itself.
func judge(e evidence) verdict {
	known, promoted := e.before != nil, e.now.Parent != ""
	switch {
	case e.signs.wentBack || e.signs.missing > 0:
		return verdict{wait: true, drop: lostWrites}
	case promoted && known && e.before.horizon > 0 &&
		(e.now.Parent != e.before.Stream || e.now.ParentOffset < e.before.horizon):
		return verdict{wait: true, drop: "the promoted replica lacks deletes that are no longer on record"}
	case e.marker.names(e.now) && (!known || e.marker.age < e.since):
		return verdict{} // another instance has seen the recovery through
	case !promoted && e.now.Restored:
		return verdict{drop: "the server may have started from a snapshot"}
	case !promoted && known && e.sole:
		return verdict{drop: "the server does not continue the previous one's data"}
	case !promoted:
		return verdict{} // it started empty
	case known && e.marker.found && e.now.Parent != e.before.Stream && !e.marker.names(e.before.Primary):
		return verdict{wait: true, drop: "the promoted replica followed an earlier primary"}
	case e.marker.found && e.marker.age <= reach:
		return verdict{wait: true}
	case known && !e.marker.found && !e.before.Followed && e.since <= reach:
		return verdict{wait: true} // the replica made its copy after that, too recently for a marker
	}
	return verdict{wait: known, drop: "the promoted replica's data is too old, or of unknown age"}
}

// judgeAnonymous gives the verdict on an anonymous primary, and reports whether anything has happened.
func judgeAnonymous(e evidence, interrupted bool) (v verdict, changed bool) {
	if e.before == nil {
		return verdict{}, true
	}
	if !e.before.Anonymous { // there are no counters to go by
		return verdict{wait: true, drop: "the server no longer says who it is"}, true
	}
	changed = interrupted || e.now.Process != e.before.Process
	// One counter that is missing needs another sign, since it may only have been evicted.
	if e.signs.wentBack || e.signs.missing > 1 || e.signs.missing == 1 && changed {
		return verdict{wait: true, drop: lostWrites}, true
	}
	return verdict{wait: true}, changed
}
