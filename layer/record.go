package layer

import (
	"context"
	"slices"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
)

// A Subject says which entry a Record is for, and how to treat it.
type Subject struct {
	Generation string // the key of its record's generation
	Tail       string // its entry's key, after the digest of the wide generations
	// Known are the keys of further generations that the entry rests on, and that are known before its
	// load. They are read and captured with its record's, so an entry that lacks one is a miss.
	Known []string
	Treatment
}

// A Treatment says how a record differs from the usual.
type Treatment struct {
	NotAdmitted bool // leave no trace of it in the backend
	NoLease     bool // load it without a lease
}

// A Record is what a session remembers of one entry between round trips.
type Record struct {
	subject Subject
	own     *view    // the record's generation
	hints   []string // generations of tags that an earlier load named

	mayBeLocal bool // the local tier has a result that can be valid though own is missing

	// Lookup sets these.
	key     string   // of the entry; "" if the wide generations are not known
	wide    []uint64 // their values in key
	seen    []byte   // what was under key
	damaged bool     // that is not an entry

	claimedEarly bool // it has made the claim too, and Claim has not been called since

	// Claim sets these.
	captured uint64 // the value of own
	lease    string // the key of the lease last asked for
	held     bool   // this session holds it
	waited   bool   // another process held it
	noWait   bool   // do not wait for another process again

	entryOp, leaseOp, holderOp position // in the round trip under way
	wideRoom                   [3]uint64
	dependencyRoom             [4]generation.Dependency
}

// Add returns a new record for a subject.
func (s *Session) Add(subject Subject) *Record {
	r := &s.first
	if r.own != nil {
		r = new(Record)
	}
	subject.NoLease = subject.NoLease || s.plan.LocalOnly
	r.subject = subject
	r.own = s.view(subject.Generation)
	return r
}

// Treatment returns the record's treatment.
func (r *Record) Treatment() Treatment { return r.subject.Treatment }

// SetTreatment changes it, between Lookup and Claim.
func (r *Record) SetTreatment(t Treatment) { r.subject.Treatment = t }

// Exists reports whether Lookup saw any entry under the record's key.
func (r *Record) Exists() bool { return r.seen != nil }

// Reject says that the entry that Lookup found is of no use to anyone. Commit replaces or deletes it.
func (r *Record) Reject() { r.damaged = true }

// Hint gives r the tags of an earlier result, which the next will probably name too. Its lookup reads them,
// and its claim captures them.
func (s *Session) Hint(r *Record, earlier *generation.Basis) {
	r.mayBeLocal = earlier.Proof == generation.ByTick
	for _, d := range earlier.Dependencies {
		s.hint(r, d.State.Key())
	}
}

func (s *Session) hint(r *Record, key string) {
	if s.t.service.IsTag(key) && len(r.hints) < 2*envelope.MaxDependencies {
		r.hints = append(r.hints, key)
	}
}

// ownDependencies returns the record's generation, with the given value, and the wide ones.
// Their values are 0 if the record has no key.
func (s *Session) ownDependencies(r *Record, value uint64) []generation.Dependency {
	deps := append(r.dependencyRoom[:0], generation.Dependency{State: r.own.state, Value: value})
	for i, v := range s.wide {
		deps = append(deps, generation.Dependency{State: v.state})
		if r.key != "" {
			deps[1+i].Value = r.wide[i]
		}
	}
	return deps
}

// setKeys gives the records their entries' keys under the given values of the wide generations.
func (s *Session) setKeys(records []*Record, wide []uint64) {
	head := grammar.AppendGeneration(append(make([]byte, 0, grammar.MaxKey), s.plan.Head...), wide)
	for _, r := range records {
		key := head
		if len(head)+len(r.subject.Tail) > grammar.MaxKey {
			key = slices.Clone(head) // Clamp writes over the head of a key that is too long
		}
		r.key = string(grammar.Clamp(append(key, r.subject.Tail...), 0))
		r.wide = append(r.wideRoom[:0], wide...)
	}
}

// Key returns the key that the entry has now, or false if the backend cannot say.
// Without a backend, the ticks of the last invalidations stand in for generations.
func (s *Session) Key(ctx context.Context, r *Record) (string, bool) {
	if s.t.Link.HasBackend() && !s.captureWide(ctx) {
		return "", false
	}
	wide := make([]uint64, len(s.wide))
	for i, v := range s.wide {
		wide[i] = v.value
		if !s.t.Link.HasBackend() {
			wide[i] = v.state.LastChange()
		}
	}
	s.setKeys([]*Record{r}, wide)
	return r.key, true
}

// ServiceGeneration returns the value of the service's generation that the record's result will rest on, or 0.
func (r *Record) ServiceGeneration() uint64 {
	if r.key == "" {
		return 0
	}
	return r.wide[0]
}

// Generation returns the key of the record's own generation.
func (r *Record) Generation() string { return r.subject.Generation }
