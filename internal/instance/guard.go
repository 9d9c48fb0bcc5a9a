package instance

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
)

// This file keeps a result from other callers if anything shows that it depends on its own.
// docs/sharing.md has the rules.

// maxAbsentKeys is how many keys one run may look for in vain, and still be stored.
const maxAbsentKeys = 64

// ValueRead implements ambient.Env.
func (e *Env) ValueRead(key, value any) {
	r := e.Running()
	if r == nil || r.setting.Bypassed {
		return
	}
	k := r.entity.ContextKeys.Judge(r.caller, r.entity.Keys.Dims, r.setting.Identified, key, value)
	switch {
	case k == nil:
	case value == nil:
		r.noteAbsent(k)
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

func (r *Run) noteAbsent(k *ambient.Key) {
	tooMany := false
	r.update(func() {
		if slices.Contains(r.report.Absent, k) {
			return
		}
		tooMany = len(r.report.Absent) == maxAbsentKeys
		if !tooMany {
			r.report.Absent = append(r.report.Absent, k)
		}
	})
	if tooMany {
		r.Guard(metrics.CallerContext, fmt.Sprintf("over %d context keys that were not set", maxAbsentKeys),
			"look for fewer, or add their names to Config.UnkeyedContextValues")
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
