package layer

import (
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// A Result is what a load gave for one record.
type Result struct {
	Abandoned  bool           // there is none: the cache is closing, or an inline load lost its caller
	Private    metrics.Reason // if not 0, why it is for its own caller only
	Failed     bool           // it is an error
	Absent     bool           // the record does not exist
	Forget     bool           // it is an absence, and the entity does not cache those
	Rejected   bool           // it fails Validate
	Redundant  bool           // a valid entry exists, and the load ran only because of shadow mode
	StaysLocal bool           // it is kept out of the backend, unlike other results of its entity

	Life     local.Life
	Payload  []byte
	Premises []envelope.Premise
}

// An Action is what is done to a record's entry in one tier.
type Action uint8

// The actions.
const (
	Leave      Action = iota
	StoreValue        // store the result
	StoreTags         // store its tags alone, so that the next load captures them before it begins
	Remove            // remove the old entry, which could otherwise be served as stale
)

// A Decision is what becomes of a result.
type Decision struct {
	Proof     generation.Proof // how a caller that came after the load began can tell that it is valid
	Local     Action
	Remote    Action
	DontWait  bool           // other processes should each load at once, and not one after another
	NotStored metrics.Reason // why it is not stored; 0 if it is, or is an error or an absence that never is
}

// Stored reports whether the result is in every tier that the cache has.
func (d Decision) Stored() bool { return d.Local == StoreValue && d.NotStored == 0 }

// facts are all that decide goes by.
type facts struct {
	Result
	expired, tooLarge bool
	notAdmitted       bool // the limits on new keys turned it away
	embedded          bool // the cache has no backend
	localOnly         bool // the entity keeps its values out of the backend
	unverified        bool // the load's collector says so
	tooMany           bool // because of the number of its dependencies

	captured     bool // the backend gave a value for each of its generations
	reachable    bool // and is still in use
	writeRefused bool // but did not take the entry
	hinted       bool // an earlier load's tags were captured up front

	byValue, byTick evidence
}

// evidence is what one kind of proof says of a result.
type evidence struct {
	missing     bool // it cannot be used
	lateTag     bool // it cannot show that a tag that the load named late is unchanged
	invalidated bool // it shows that a generation changed during the load
}

// briefLife is the freshness below which an entry may expire before a waiting process looks for it again.
const briefLife = 200 * time.Millisecond

// decide says what becomes of a result. It is the only place that does, and it has no side effects.
func decide(f *facts) Decision {
	// Which proof is there? Captured values are the better one. Ticks serve when the backend is out of reach.
	d, proof := Decision{Proof: generation.ByTick}, f.byTick
	if f.captured && !f.byValue.missing && (f.reachable || f.byValue.invalidated) {
		d.Proof, proof = generation.ByValue, f.byValue
	}
	unverified := f.Abandoned || f.Private != 0 || f.notAdmitted || f.unverified || proof.missing
	if unverified || proof.lateTag {
		d.Proof = generation.Unverified
	}

	// Where does it go?
	switch {
	case f.Abandoned:
		return d
	case f.Private != 0:
		d.NotStored = f.Private
	case f.Failed:
		return d // the next process may have better luck
	case f.Redundant:
		return d
	case f.Absent && (f.Forget || f.expired):
		d.Local, d.Remote = Remove, Remove
	case f.expired:
		d.NotStored = metrics.BuiltFromExpired
	case f.tooLarge:
		d.NotStored = metrics.TooLarge
	case f.Rejected:
		d.NotStored = metrics.Rejected
	case f.notAdmitted:
		d.NotStored = metrics.NotAdmitted
	case f.tooMany:
		d.NotStored = metrics.TooManyDependencies
	case unverified:
		d.NotStored = metrics.Unverified
	case proof.lateTag:
		d.Local = StoreTags
		d.Remote = StoreTags
		d.NotStored = metrics.Unverified
		d.DontWait = f.hinted // the first time, the next load has a good chance with these tags
		return d
	case proof.invalidated:
		d.NotStored = metrics.InvalidatedDuringLoad // storing it could only displace a valid entry
	case f.embedded || f.localOnly && d.Proof == generation.ByValue:
		d.Local = StoreValue
		return d
	case f.StaysLocal && d.Proof == generation.ByValue:
		d.Local = StoreValue
	case d.Proof == generation.ByTick || f.writeRefused:
		d.Local, d.NotStored = StoreValue, metrics.BackendFailed
	default:
		d.Local, d.Remote = StoreValue, StoreValue
		d.DontWait = f.Life.Fresh-f.Life.Written < briefLife
		return d
	}
	// What kept this result out of the backend will probably keep out the next. If processes went on
	// waiting for each other's leases, they would load in turn while their callers wait.
	d.DontWait = true
	return d
}
