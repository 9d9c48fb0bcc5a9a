package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
)

// This file keeps a result from other callers if anything shows that it depends on its own.
// docs/sharing.md has the rules.

const (
	maxAbsentKeys = 64 // that one load may look for in vain, and still be stored
	maxWarnings   = 64 // of one table
)

// bySet stands in for the absent keys of an entry that Set stored, and setName for their names.
// No loader vouches for such a value, so a caller that brings a loader does not take it.
var bySet = new(ambient.Absent)

const setName = "Set"

// suits reports whether a caller may have an entry whose load did not find these keys.
func suits(ctx context.Context, absent *ambient.Absent, bringsLoader bool) bool {
	if absent == bySet {
		return !bringsLoader
	}
	return absent.From(ctx)
}

// mayHave reports whether the modes and the caller's context let this call have an item.
func (c *call[K, V]) mayHave(it *item[K, V]) bool {
	return !c.barred(&it.Basis) && suits(c.ctx, it.Content.absent, c.req.Load != nil)
}

// mayHaveFound is mayHave for an entry in the backend. It also returns the entry's absent keys.
func (c *call[K, V]) mayHaveFound(found *layer.Found) (*ambient.Absent, bool) {
	absent, known := bySet, true
	if !slices.Contains(found.AbsentKeys, setName) {
		absent, known = c.t.contextKeys.Named(found.AbsentKeys)
	}
	return absent, known && !c.barred(&found.Basis) && suits(c.ctx, absent, c.req.Load != nil)
}

// ValueRead implements ambient.Env.
func (e *env) ValueRead(key, value any) {
	a := e.running()
	if a == nil || a.bypassed || a.identified {
		return
	}
	k := a.entity.contextKeys.Judge(a.caller, a.entity.keys.Dims, key, value)
	switch {
	case k == nil:
	case value == nil:
		a.noteAbsent(k)
	default:
		a.refuse(metrics.CallerContext, "the context value "+k.Name, fmt.Sprintf(
			"if results depend on it, put it in Scope or Vary, as a dimension with From; "+
				"if not, add %q to Config.UnkeyedContextValues; a transaction needs neither", k.Name))
	}
}

func (a *activeLoad) noteAbsent(k *ambient.Key) {
	tooMany := false
	a.update(func() {
		if slices.Contains(a.absent, k) {
			return
		}
		tooMany = len(a.absent) == maxAbsentKeys
		if !tooMany {
			a.absent = append(a.absent, k)
		}
	})
	if tooMany {
		a.refuse(metrics.CallerContext, fmt.Sprintf("over %d context keys that were not set", maxAbsentKeys),
			"look for fewer, or add their names to Config.UnkeyedContextValues")
	}
}

// DimensionRead implements ambient.Env.
func (e *env) DimensionRead(d *ambient.Dimension) {
	a := e.running()
	if a != nil && !a.bypassed && !slices.Contains(a.entity.keys.Dims, d) {
		a.refuse(metrics.UndeclaredDimension, "the dimension "+d.Name, "add the dimension to Scope or Vary")
	}
}

// DimensionSet implements ambient.Env. What a handler sets may follow from the request's credentials,
// which a hit would not check. Without credentials it follows from what is in the key.
func (e *env) DimensionSet(d *ambient.Dimension, text string) {
	a := e.running()
	if a == nil || a.bypassed || a.identified {
		return
	}
	if slices.Contains(a.entity.keys.Dims, d) && ambient.From(a.caller).Lookup(a.caller, d).Text == text {
		return
	}
	if !a.entity.core.unkeyed[a.entity.nameOf(d)] {
		a.sets.Store(d)
		if a.credentials {
			a.refuseIfItSets("credentials")
		}
	}
}

// refuseIfItSets keeps the result to its own caller if the handler has set a dimension, which may
// follow from the named part of its request.
func (a *activeLoad) refuseIfItSets(part string) {
	if d := a.sets.Load(); d != nil {
		a.refuse(metrics.UndeclaredDimension, "the handler setting the dimension "+d.Name+" for a request with "+part,
			fmt.Sprintf("set it before the cache, and add it to Scope or Vary; "+
				"if it follows from the URL or the message, add %q to Config.UnkeyedContextValues", a.entity.nameOf(d)))
	}
}

// Unkeyed names a part of the request that the result will not be keyed by. For what the handler has
// set so far, it counts as Request.Credentials does.
func (l *Load[V]) Unkeyed(part string) { l.active.refuseIfItSets(part) }

// nameOf returns the name under which Config.UnkeyedContextValues says that the entity's results do not depend on d.
func (e *entity) nameOf(d *ambient.Dimension) string { return e.keys.Entity + ":" + d.Name }

// publishOwners tells each entity the scopes and identities that others have, and it lacks. The caller holds c.mu.
func (c *Core) publishOwners() {
	var all []*ambient.Dimension
	for _, e := range c.tables {
		for i, d := range e.keys.Dims {
			if (i < e.keys.Scopes || d.Identity) && !slices.Contains(all, d) {
				all = append(all, d)
			}
		}
	}
	for _, e := range c.tables {
		e.otherOwners.Store(new(slices.DeleteFunc(slices.Clone(all), func(d *ambient.Dimension) bool {
			return slices.Contains(e.keys.Dims, d) || c.unkeyed[e.nameOf(d)] || d.Identity && e.hasIdentity
		})))
	}
}

// mayCapture reports whether ctx has a scope or an identity that the key lacks. A function that is
// given to GetOrLoad may have captured it, and nothing would show that.
func (e *entity) mayCapture(ctx context.Context) bool {
	note := e.capturable(ctx)
	if note.Reason != 0 {
		e.meter.NotStored[note.Reason].Add(1)
		e.Warn(note.Saw, note.Remedy)
	}
	return note.Reason != 0
}

// capturable names what mayCapture finds, if anything.
func (e *entity) capturable(ctx context.Context) (note metrics.Note) {
	ctx, state := ambient.Of(ctx)
	for _, d := range *e.otherOwners.Load() {
		if state.Lookup(ctx, d).Text != "" {
			note.Reason = metrics.UndeclaredDimension
			note.Saw = "GetOrLoad under the dimension " + d.Name + ", which its function may have captured"
			note.Remedy = fmt.Sprintf("add the dimension to Scope or Vary; if results do not depend on it, "+
				"use Spec.Load, or add %q to Config.UnkeyedContextValues", e.nameOf(d))
			break
		}
	}
	return note
}

// refuse keeps the result to its own caller because of what a guard saw, which is a name and never a value.
func (a *activeLoad) refuse(why metrics.Reason, saw, remedy string) {
	if before := a.keepPrivate(why); before.About().Class != metrics.Guard {
		a.note(metrics.Note{Reason: why, Saw: saw, Remedy: remedy})
		a.entity.Warn(saw, remedy)
	}
}

// Refuse is DoNotStore for a middleware's guard. It also logs what [Table.Warn] does.
func (l *Load[V]) Refuse(why metrics.Reason, saw, remedy string) {
	l.active.refuse(why, saw, remedy)
	l.DoNotStore(why)
}

// Warn logs what a guard saw, the first time that it does. That is a name, and never a value.
func (e *entity) Warn(saw, remedy string) {
	const message = "cache: a result may depend on its caller, so it is not shared"
	if e.warnings.Load() < maxWarnings && e.firstReport(message, saw) {
		e.warnings.Add(1)
		e.core.log.Warn(message, "entity", e.keys.Entity, "saw", saw, "remedy", remedy)
	}
}

// Barred is Warn for a request that a guard keeps from the cache before any load. It counts the reason too.
func (e *entity) Barred(why metrics.Reason, saw string) {
	e.meter.NotStored[why].Add(1)
	e.Warn(saw, why.About().Remedy)
}

// Cancelled says that a call ended with its context, before it was read. A load that goes on without the
// result rests on nothing that could be invalidated, and is not stored.
func (e *entity) Cancelled(ctx context.Context) { envOf(ctx).running().doubt() }
