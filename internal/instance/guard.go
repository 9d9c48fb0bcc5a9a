package instance

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/seal"
)

// This file keeps a result from other callers if anything shows that it depends on its own.
// docs/sharing.md has the rules.

// maxPremises is how many premises a result may have, and still be stored.
const maxPremises = 64

// ValueRead implements ambient.Env.
func (e *Env) ValueRead(key, value any) {
	r := e.Running()
	if r == nil || r.setting.Bypassed {
		return
	}
	k := r.entity.ContextKeys.Meet(key)
	keyed := k.Name == r.setting.KeyedValue
	if keyed && r.setting.UnkeyedPart == nil {
		return
	}
	verdict := k.Judge(r.caller, r.entity.Keys.Dims, r.setting.Identified, value)
	if keyed {
		k = r.entity.ContextKeys.MeetPart(key, r.setting.UnkeyedPart)
		value = k.Select(value)
	}
	switch {
	case verdict == ambient.Harmless:
	case value == nil:
		r.assume(ambient.Premise{Key: k})
	case verdict == ambient.Premised:
		r.assumeValue(k, value)
	default:
		first := ""
		if r.setting.Credentials {
			first = "if authentication reads it, put that before the cache; "
		}
		r.Guard(metrics.CallerContext, "the context value "+k.Name, first+fmt.Sprintf(
			"if results depend on it, put it in Scope or Vary, as a dimension with From, and read it with Value; "+
				"if not, add %q to Config.UnkeyedContextValues; a transaction needs neither", k.Name))
	}
}

// assumeValue keeps the result to callers who have the same value under k. Only the first read counts, and others
// wait for it: once the loader has the value, it may change it.
func (r *Run) assumeValue(k *ambient.Key, value any) {
	r.digesting.Lock()
	defer r.digesting.Unlock()
	if !r.Storable() || slices.ContainsFunc(r.digested, func(f ambient.Finding) bool { return f.Key == k }) {
		return
	}
	found, err := k.Found(r.caller, r.entity.Keys.Dims, value)
	if err == nil {
		r.digested = append(r.digested, found)
		r.assume(found.Premise)
		return
	}
	r.Guard(metrics.CallerContext, "the context value "+k.Name, fmt.Sprintf(
		"the cache cannot tell when it changes, since %v; give what results depend on a context key of its own, "+
			"as plain data; if they depend on nothing in it that can change, add %q to Config.UnkeyedContextValues",
		err, k.Name))
}

// checkValues comes after the loader. If another goroutine has changed a value meanwhile, the result may show the
// new value under the old one's digest. If the loader has, as by taking a flash message, a hit would not.
func (r *Run) checkValues() {
	r.digesting.Lock()
	defer r.digesting.Unlock()
	for _, found := range r.digested {
		if found.Outdated() {
			r.Guard(metrics.CallerContext, "a change to the context value "+found.Key.Name+" during the load", fmt.Sprintf(
				"if every load changes it, make the change outside the cache; "+
					"if results do not depend on it, add %q to Config.UnkeyedContextValues", found.Key.Name))
		}
	}
}

func (r *Run) assume(p ambient.Premise) {
	tooMany := false
	r.update(func() {
		if slices.Contains(r.report.Premises, p) {
			return
		}
		tooMany = len(r.report.Premises) == maxPremises
		if !tooMany {
			r.report.Premises = append(r.report.Premises, p)
		}
	})
	if tooMany {
		r.Guard(metrics.CallerContext, fmt.Sprintf("over %d context keys", maxPremises),
			"look for fewer, or add their names to Config.UnkeyedContextValues")
	}
}

// StaysLocal reports whether a result with these premises is kept out of the backend. Unless entries are encrypted,
// a digest there would let its readers test guesses at a password or a PIN. And nobody would take an entry whose
// value never repeats.
func (e *Entity) StaysLocal(premises []ambient.Premise) bool {
	if e.LocalOnly || !e.Core.Link.HasBackend() {
		return false
	}
	for _, p := range premises {
		if p.Secret && e.Core.Catalog.Keyring == nil {
			e.LogOnce(slog.LevelInfo, "cache: results depend on a context value that may hold secrets, so each "+
				"instance keeps its own", "value", p.Key.Name, "remedy", "to share them, set Config.Encryption.Keys")
			return true
		}
		if p.HasValue() && p.Key.Restless() {
			return true
		}
	}
	return false
}

// Secrets makes the digests that stand for credentials in an entity's keys and entries. They are keyed, since a reader
// of the backend could otherwise test guesses at a password. It is safe for concurrent use.
type Secrets struct {
	Digester *seal.Digester
	HasIDKey bool   // and so other instances make the same digests
	onUse    func() // may be nil
}

// NewSecrets returns Secrets under Encryption.IDKey, or else under a key that no other process has.
func (e *Entity) NewSecrets() Secrets {
	if e.Core.digester != nil {
		return Secrets{Digester: e.Core.digester, HasIDKey: true}
	}
	s := Secrets{Digester: seal.RandomDigester()}
	if e.Core.Link.HasBackend() {
		s.onUse = sync.OnceFunc(func() {
			e.LogOnce(slog.LevelInfo, "cache: results are kept apart by credentials, so each instance keeps its own",
				"remedy", "to share them, set Config.Encryption.IDKey (the proxy's LAMINA_ID_KEY)")
		})
	}
	return s
}

// Append appends the digest of text, in hex. text may lie in dst's spare room. It is part of the stored format.
func (s Secrets) Append(dst, text []byte) []byte {
	if s.onUse != nil {
		s.onUse()
	}
	return s.Digester.Append(dst, "credentials", text)
}

// ValueChanged notes that an entry was loaded again because its caller had another value under k.
func (e *Entity) ValueChanged(k *ambient.Key) {
	k.Changed()
	if k.Restless() {
		e.LogOnce(slog.LevelWarn, "cache: results depend on a context value that keeps changing, so they do not hit",
			"value", k.Name, "remedy", metrics.ContextChanged.About().Remedy)
	}
}

// DimensionRead implements ambient.Env.
func (e *Env) DimensionRead(d *ambient.Dimension) {
	r := e.Running()
	if r != nil && !r.setting.Bypassed && !slices.Contains(r.entity.Keys.Dims, d) {
		r.Guard(metrics.UndeclaredDimension, "the dimension "+d.Name, "add the dimension to Scope or Vary")
	}
}

// DimensionSet implements ambient.Env. What a handler sets may follow from the request's credentials,
// which a hit would not check. Without credentials it follows from what is in the key.
func (e *Env) DimensionSet(d *ambient.Dimension, text string) {
	r := e.Running()
	if r == nil || r.setting.Bypassed || r.setting.Identified {
		return
	}
	if slices.Contains(r.entity.Keys.Dims, d) && ambient.From(r.caller).Lookup(r.caller, d).Text == text {
		return
	}
	if !r.entity.Core.unkeyed[r.entity.nameOf(d)] {
		r.sets.Store(d)
		if r.setting.Credentials {
			r.Unkeyed("credentials")
		}
	}
}

// Unkeyed names a part of the request that the result will not be keyed by. If the handler has set a
// dimension, which may follow from that part, the result is kept to its own caller.
func (r *Run) Unkeyed(part string) {
	if d := r.sets.Load(); d != nil {
		r.Guard(metrics.UndeclaredDimension, "the handler setting the dimension "+d.Name+" for a request with "+part,
			fmt.Sprintf("set it before the cache, and add it to Scope or Vary; "+
				"if it follows from the URL or the message, add %q to Config.UnkeyedContextValues", r.entity.nameOf(d)))
	}
}

// Lists reports whether Config.UnkeyedContextValues holds name.
func (e *Entity) Lists(name string) bool { return e.Core.unkeyed[name] }

// nameOf returns the name under which Config.UnkeyedContextValues says that the entity's results do not depend on d.
func (e *Entity) nameOf(d *ambient.Dimension) string { return e.Name + ":" + d.Name }

// publishOwners tells each entity the scopes and identities that others have, and it lacks. The caller holds c.mu.
func (c *Core) publishOwners() {
	var all []*ambient.Dimension
	for _, e := range c.entities {
		for i, d := range e.Keys.Dims {
			if (i < e.Keys.Scopes || d.Identity) && !slices.Contains(all, d) {
				all = append(all, d)
			}
		}
	}
	for _, e := range c.entities {
		e.otherOwners.Store(new(slices.DeleteFunc(slices.Clone(all), func(d *ambient.Dimension) bool {
			return slices.Contains(e.Keys.Dims, d) || c.unkeyed[e.nameOf(d)] || d.Identity && e.HasIdentity
		})))
	}
}

// MayCapture names a scope or an identity that ctx has and the key lacks, if there is one. A function that is
// given to GetOrLoad may have captured it, and nothing would show that.
func (e *Entity) MayCapture(ctx context.Context) *metrics.Note {
	for _, d := range *e.otherOwners.Load() {
		if ctx, state := ambient.Of(ctx); state.Lookup(ctx, d).Text != "" {
			note := &metrics.Note{
				Reason: metrics.UndeclaredDimension,
				Saw:    "GetOrLoad under the dimension " + d.Name + ", which its function may have captured",
				Remedy: fmt.Sprintf("add the dimension to Scope or Vary; if results do not depend on it, "+
					"use Spec.Load, or add %q to Config.UnkeyedContextValues", e.nameOf(d)),
			}
			e.Meter.NotStored[note.Reason].Add(1)
			e.Warn(note.Saw, note.Remedy)
			return note
		}
	}
	return nil
}

// Guard keeps the result to its own caller because of what a guard saw, which is a name and never a value.
func (r *Run) Guard(why metrics.Reason, saw, remedy string) {
	if before := r.KeepPrivate(why); before.About().Class != metrics.Guard {
		r.Note(metrics.Note{Reason: why, Saw: saw, Remedy: remedy})
		r.entity.Warn(saw, remedy)
	}
}

// Warn logs what a guard saw, the first time that it does. That is a name, and never a value.
func (e *Entity) Warn(saw, remedy string) {
	e.LogOnce(slog.LevelWarn, "cache: a result may depend on its caller, so it is not shared",
		"saw", saw, "remedy", remedy)
}

// Barred is Warn for a request that a guard keeps from the cache before any load. It counts the reason too.
func (e *Entity) Barred(why metrics.Reason, saw string) {
	e.Meter.NotStored[why].Add(1)
	e.Warn(saw, why.About().Remedy)
}
