package generation

import (
	"cmp"
	"time"
)

// A Dependency is a generation as a load captured it. Value is 0 if the backend could not be asked.
type Dependency struct {
	State *State
	Value uint64
}

// A Proof is the kind of evidence that can show a result to be valid.
type Proof uint8

const (
	// Unverified results have none. They go only to callers that came before their load.
	Unverified Proof = iota
	// ByValue results are valid while each generation has the value that was captured.
	ByValue
	// ByTick results were loaded without the backend. They are valid while this process has seen no
	// change to their generations since the load began, and if there is a backend, for MaxStaleness at most.
	ByTick
)

// A Basis is what a result rests on. It does not change once the result has been shared.
type Basis struct {
	// Dependencies has the record's own generation, then the wide ones, then all the others.
	Dependencies []Dependency
	Proof        Proof
	AlwaysCheck  bool          // its own or inherited: the mirror's word is not enough
	Began        Tick          // when its load began
	SeenUntil    time.Duration // when what its read saw becomes older than MaxStaleness
	Lasts        time.Duration // none of its generations expires before then; 0 if that is not known
}

// A Verdict says whether a basis still holds.
type Verdict uint8

const (
	// Invalid says that a generation is known to have changed.
	Invalid Verdict = iota
	// Valid says that none has.
	Valid
	// Unconfirmed says that no change has been heard of, but that what is known is too old to rely on.
	Unconfirmed
	// Doubtful says that there is reason to doubt it: a change was announced, which a longer TTL also
	// causes, or the basis is unverified, or AlwaysCheck applies and the backend has not confirmed it.
	Doubtful
)

// A Reader is a read that asks for a verdict. The zero value goes by the mirror alone.
type Reader struct {
	// Answer returns what the read has learned of a generation, which counts before the mirror:
	// its value, which is 0 if its key is missing, and whether the read has one. It may be nil.
	Answer func(*State) (value uint64, ok bool)
	// AnsweredFrom is a tick from before the oldest answer that the read has so far.
	AnsweredFrom Tick

	AlwaysCheck bool // it applies to every basis
	CutOff      bool // the read has had to go on without the backend
}

// Compare judges one captured value by the value that the backend has now, which is 0 for a missing key.
func Compare(captured, current uint64) Verdict {
	if current == 0 || current != captured {
		return Invalid
	}
	return Valid
}

// Judge says whether b holds at the given time. reader may be nil. For a Valid basis, until says
// how long the mirror alone would keep to that verdict if nothing changed.
func (m *Mirror) Judge(b *Basis, now time.Duration, reader *Reader) (_ Verdict, until time.Duration) {
	reader = cmp.Or(reader, &Reader{})
	alwaysCheck := b.AlwaysCheck || reader.AlwaysCheck
	seenUntil, ours := m.seenUntil(b, reader) // before the states, by the rule of no later voucher
	var announced, unconfirmed bool
	switch b.Proof {
	case Unverified:
		return Doubtful, 0
	case ByTick:
		for _, d := range b.Dependencies {
			if d.State.ChangedSince(b.Began) {
				return Invalid, 0
			}
		}
		until = b.SeenUntil
		unconfirmed = alwaysCheck || now >= until || b.Began < m.caughtUp.Load()
	case ByValue:
		until = Forever
		for _, d := range b.Dependencies {
			value, trusted := m.trusted(d.State, reader.CutOff)
			until = min(until, trusted)
			answered := false
			if reader.Answer != nil {
				if answer, ok := reader.Answer(d.State); ok {
					value, answered = answer, true
				}
			}
			switch {
			case value == 0 && !answered:
				announced = true
			case Compare(d.Value, value) == Invalid:
				return Invalid, 0
			case !answered && (alwaysCheck || now >= trusted):
				unconfirmed = true
			}
		}
	}
	unconfirmed = unconfirmed || now >= seenUntil
	switch {
	case !ours:
		return Invalid, 0
	case announced || unconfirmed && alwaysCheck:
		return Doubtful, 0
	case unconfirmed:
		return Unconfirmed, 0
	}
	return Valid, min(until, seenUntil)
}

// KnownInvalid reports whether the mirror alone shows b to be Invalid.
func (m *Mirror) KnownInvalid(b *Basis) bool {
	verdict, _ := m.Judge(b, 0, nil)
	return verdict == Invalid
}
