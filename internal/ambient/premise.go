package ambient

import (
	"context"
	"slices"
	"unsafe"

	"github.com/lamina/lamina/internal/envelope"
)

// restlessAfter is how many entries in a row a key's value must outdate to be taken for one that never repeats.
const restlessAfter = 8

// A Premise is what a load found under a key of its caller's context. Its result is only for callers who have the same.
type Premise struct {
	Key    *Key
	Digest Digest // of the value; zero if there was none
	Secret bool   // the value may hold what the backend does not show already
}

// A Finding is a premise with a value, while its load runs.
type Finding struct {
	Premise
	changeable any // the value, if it has a mutex
}

// Found returns the finding that k holds value, or says why that could not be checked.
func (k *Key) Found(caller context.Context, dims []*Dimension, value any) (Finding, error) {
	digest, mayChange, err := digestOf(value, k.frozen)
	shows := func(d *Dimension) bool {
		own := From(caller).Fixed(d)
		return own != nil && !d.Secret && spells(value, own.Text)
	}
	f := Finding{Premise: Premise{Key: k, Digest: digest, Secret: !slices.ContainsFunc(dims, shows)}}
	if mayChange {
		f.changeable = value
	}
	return f, err
}

// Outdated reports whether the value has changed since it was found. One without a mutex is not read again, since the
// loader may have handed it to a goroutine that writes it.
func (f Finding) Outdated() bool { return f.changeable != nil && !f.matches(f.changeable) }

func (p Premise) matches(value any) bool {
	digest, _, err := digestOf(value, p.Key.frozen)
	return err == nil && digest == p.Digest
}

// HasValue reports whether the load found a value.
func (p Premise) HasValue() bool { return p.Digest != Digest{} }

func (p Premise) holds(ctx context.Context) bool {
	k := p.Key
	if !p.HasValue() {
		return !k.in(ctx)
	}
	value := k.Select(ctx.Value(k.key))
	if value == nil {
		return false
	}
	same := p.matches(value)
	if same && k.changes.Load() != 0 {
		k.changes.Store(0)
	}
	return same
}

// Changed notes that an entry was loaded again because the key's value was another.
func (k *Key) Changed() {
	if !k.Restless() {
		k.changes.Add(1)
	}
}

// Restless reports whether the key's value has lately been another for every caller.
func (k *Key) Restless() bool { return k.changes.Load() >= restlessAfter }

// Premises are all those of one result. A nil *Premises has none. They do not change.
type Premises struct{ all []Premise }

// Premises returns the premises as an entry holds them.
func (ks *Keys) Premises(all []Premise) *Premises {
	if len(all) == 0 {
		return nil
	}
	ps := ks.last.Load()
	if ps == nil || !slices.Equal(ps.all, all) {
		ps = &Premises{slices.Clone(all)}
		ks.last.Store(ps)
		if slices.ContainsFunc(all, Premise.HasValue) {
			ks.digested.Store(true)
		}
	}
	return ps
}

// AnyDigested reports whether some premises have had a value.
func (ks *Keys) AnyDigested() bool { return ks.digested.Load() }

// Restore undoes Premises.Stored. It returns false if the table's loads have not met one of the names in
// this process, which then cannot tell what a caller has under that key.
func (ks *Keys) Restore(stored []envelope.Premise) (*Premises, bool) {
	var all []Premise
	for _, s := range stored {
		before := len(all)
		for _, k := range ks.met() {
			if k.Name == s.Name {
				all = append(all, Premise{Key: k, Digest: s.Digest})
			}
		}
		if len(all) == before && !ks.Listed(s.Name) {
			return nil, false
		}
	}
	return ks.Premises(all), true
}

// All returns the premises. They must not be modified.
func (ps *Premises) All() []Premise {
	if ps == nil {
		return nil
	}
	return ps.all
}

// Stored returns the premises as the backend has them, with names in place of the keys.
func (ps *Premises) Stored() (stored []envelope.Premise) {
	for _, p := range ps.All() {
		stored = append(stored, envelope.Premise{Name: p.Key.Name, Digest: p.Digest})
	}
	return stored
}

// Size returns the bytes that the premises take for one entry. Entries share those that have no value.
func (ps *Premises) Size() int {
	if !slices.ContainsFunc(ps.All(), Premise.HasValue) {
		return 0
	}
	return int(unsafe.Sizeof(*ps)) + cap(ps.all)*int(unsafe.Sizeof(Premise{}))
}

// Hold reports whether the premises are true of ctx. A load that ctx belongs to sees these lookups
// like any others, and so inherits the premises.
func (ps *Premises) Hold(ctx context.Context) bool {
	for _, p := range ps.All() {
		if !p.holds(ctx) {
			return false
		}
	}
	return true
}

// PassOn makes the load that ctx belongs to inherit the premises, as Hold does. A flight that it started has read
// the inputs of its dimensions from pinned copies, which that load did not see.
func (ps *Premises) PassOn(ctx context.Context) {
	for _, p := range ps.All() {
		ctx.Value(p.Key.key)
	}
}

// Differing returns a key under which the load found a value, and ctx has another or none. It returns nil if
// there is no such key.
func (ps *Premises) Differing(ctx context.Context) *Key {
	for _, p := range ps.All() {
		if p.HasValue() && !p.holds(ctx) {
			return p.Key
		}
	}
	return nil
}
