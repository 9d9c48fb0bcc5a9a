package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// An Explanation says what both tiers hold for one entry.
type Explanation struct {
	Label         string // from its Place
	Key           string // in the backend; "" if it has none now
	Local, Remote Holding
}

// A Holding is what one tier has for an entry. The fields after Reason are set if that is a result.
type Holding struct {
	Status HoldingStatus
	Reason string // a sentence, where Status needs one

	NotFound  bool // the entry says that the record does not exist
	Age       time.Duration
	ExpiresIn time.Duration // negative once it has expired
	Bytes     int           // in the backend
	RestsOn   []Support
	Value     string // if it was asked for
}

// A HoldingStatus sums up a Holding.
type HoldingStatus string

// The statuses. Most are those of the tool's explain command.
const (
	HoldsValid       HoldingStatus = "valid"
	HoldsExpired     HoldingStatus = "expired"
	HoldsInvalidated HoldingStatus = "invalidated"
	HoldsUnconfirmed HoldingStatus = "unconfirmed"
	HoldsDamaged     HoldingStatus = "damaged"
	HoldsNothing     HoldingStatus = "absent"
	HoldsUnknown     HoldingStatus = "unknown"
	HoldsUnused      HoldingStatus = "unused"
)

// A Support is a generation that an entry rests on.
type Support struct {
	Key     string // "" for a tag that is not shown
	Changed bool   // since the entry was loaded
}

// A sighting is one Place, and what has been found there.
type sighting[K comparable, V any] struct {
	subject layer.Subject
	item    *item[K, V] // in the local tier
	stored  layer.StoredEntry
}

func (in *tableInspector[K, V]) explain(ctx context.Context, answers Answers, showValues bool) ([]Explanation, error) {
	t := in.t
	ctx, err := in.withDimensions(ctx, t.keys.Dims, answers)
	if err != nil {
		return nil, err
	}
	places, err := in.Places(answers)
	if err != nil {
		return nil, err
	}
	x := explainer[K, V]{tableInspector: in, backend: t.core.Inspect(), showValues: showValues}
	sightings := make([]sighting[K, V], len(places))
	for i, place := range places {
		if sightings[i], err = x.lookLocally(ctx, place); err != nil {
			return nil, err
		}
	}
	if t.core.Link.HasBackend() {
		x.failure = x.lookRemotely(ctx, sightings)
	}

	var all []Explanation
	for i := range sightings {
		s := &sightings[i]
		e := Explanation{Label: places[i].Label, Key: s.stored.Key, Local: x.local(s), Remote: x.remote(s)}
		x.hideTags(e.Local.RestsOn)
		x.hideTags(e.Remote.RestsOn)
		all = append(all, e)
	}
	// Of many places, only those that hold something are of interest.
	found := slices.DeleteFunc(slices.Clone(all), func(e Explanation) bool {
		return e.Local.Status == HoldsNothing && slices.Contains([]HoldingStatus{HoldsNothing, HoldsUnknown, HoldsUnused}, e.Remote.Status)
	})
	if len(found) == 0 {
		return all[:1], nil
	}
	return found, nil
}

// An explainer holds the state of one call of explain.
type explainer[K comparable, V any] struct {
	*tableInspector[K, V]
	backend    *layer.Inspection
	failure    error    // why the backend could not be read
	variant    *variant // of any place: they differ only in dimensions that are not scopes
	showValues bool
}

func (x *explainer[K, V]) lookLocally(ctx context.Context, place Place[K]) (s sighting[K, V], err error) {
	t, id := x.t, x.t.normalize(place.ID)
	for i, d := range x.Own {
		ctx = d.With(ctx, place.Own[i])
	}
	c, err := t.newCall(ctx, Request[K, V]{})
	if err != nil {
		return s, err
	}
	var who identity[K]
	if s.subject, err = c.subject(id); err != nil || t.identify(&who, id, c.variant.hash) != nil {
		return s, errors.New("the id cannot be written in a key") // the cause may quote a hidden id
	}
	if s.subject.Known, err = c.knownGenerations(id); err != nil {
		return s, errors.New("the entity's Tags function fails for this record")
	}
	if it := local.Peek(t.core.Local, &t.owner, who.hash); matches(it, &who, c.variant.values) {
		s.item = it
	}
	x.variant = c.variant
	return s, nil
}

// lookRemotely reads the entries, and the generations that they and the local items rest on.
func (x *explainer[K, V]) lookRemotely(ctx context.Context, sightings []sighting[K, V]) error {
	var subjects []layer.Subject
	var generations []string
	for _, s := range sightings {
		if subjects = append(subjects, s.subject); s.item != nil {
			for _, d := range s.item.Basis.Dependencies {
				generations = append(generations, d.State.Key())
			}
		}
	}
	if err := x.backend.ReadGenerations(ctx, generations); err != nil || x.t.def.LocalOnly {
		return err
	}
	entries, err := x.backend.ReadEntries(ctx, x.variant.wide, x.variant.head, subjects)
	for i := range entries {
		sightings[i].stored = entries[i]
	}
	return err
}

func (x *explainer[K, V]) local(s *sighting[K, V]) Holding {
	it, mirror := s.item, x.t.core.Mirror
	if it == nil {
		return Holding{Status: HoldsNothing}
	}
	now, basis := mirror.Now(), &it.Basis
	h := Holding{NotFound: it.Absent, Age: now - it.Written, ExpiresIn: it.Fresh - now}
	for _, d := range basis.Dependencies {
		changed := d.State.ChangedSince(basis.Began)
		if current, read := x.backend.Generations[d.State.Key()]; basis.Proof == generation.ByValue {
			changed = read && generation.Compare(d.Value, current) == generation.Invalid
		}
		h.RestsOn = append(h.RestsOn, Support{d.State.Key(), changed})
	}
	switch verdict, _ := mirror.Judge(basis, now, nil); {
	case basis.Proof == generation.Unverified:
		return Holding{Status: HoldsNothing, Reason: onlyTags}
	case verdict == generation.Valid && h.anyChanged():
		h.Status, h.Reason = HoldsInvalidated, "This instance has not heard of that yet, and may serve the entry until MaxStaleness has passed."
	case verdict == generation.Invalid || h.anyChanged():
		h.Status = HoldsInvalidated
	case verdict != generation.Valid && x.failure != nil:
		h.Status, h.Reason = HoldsUnconfirmed, "The backend cannot say now whether it was invalidated."
	}
	x.finish(&h, it.Content.value)
	return h
}

const onlyTags = "The last load was unverified, so only its tags were kept."

func (x *explainer[K, V]) remote(s *sighting[K, V]) Holding {
	t, env := x.t, &s.stored.Envelope
	switch {
	case !t.core.Link.HasBackend():
		return Holding{Status: HoldsUnused, Reason: "The cache has no backend."}
	case t.def.LocalOnly:
		return Holding{Status: HoldsUnused, Reason: "The entity is LocalOnly."}
	case x.failure != nil:
		return Holding{Status: HoldsUnknown, Reason: "It cannot be read: " + x.failure.Error() + "."}
	case s.stored.Key == "":
		return Holding{Status: HoldsNothing, Reason: "Nothing was stored since the service, the entity or a scope was last invalidated."}
	case errors.Is(s.stored.Err, envelope.ErrOtherKey):
		return Holding{Status: HoldsNothing, Reason: "There is an entry, but it is not encrypted as this instance's are."}
	case s.stored.Err != nil:
		return Holding{Status: HoldsDamaged, Reason: "Reads take it for a miss: " + s.stored.Err.Error() + "."}
	case s.stored.Size == 0:
		return Holding{Status: HoldsNothing}
	case env.Flags&envelope.TagsOnly != 0:
		return Holding{Status: HoldsNothing, Reason: onlyTags}
	}
	h := Holding{
		NotFound: env.Flags&envelope.NotFound != 0, Bytes: s.stored.Size,
		Age: time.Since(time.UnixMilli(env.Written)), ExpiresIn: time.Until(time.UnixMilli(env.Fresh)),
	}
	restOn := func(key string, captured uint64) {
		h.RestsOn = append(h.RestsOn, Support{key, generation.Compare(captured, x.backend.Generations[key]) == generation.Invalid})
	}
	restOn(s.subject.Generation, env.Record)
	for _, key := range x.variant.wide {
		h.RestsOn = append(h.RestsOn, Support{Key: key}) // their values are in the entry's key
	}
	for _, d := range env.Dependencies {
		restOn(t.core.service.Generations()+d.Name, d.Value)
	}
	var value V
	var err error
	if !h.NotFound {
		value, err = t.decode(env.Payload)
	}
	switch {
	case err != nil:
		return Holding{Status: HoldsDamaged, Reason: "Reads take it for a miss: the codec cannot decode it."}
	case h.anyChanged():
		h.Status = HoldsInvalidated
	case slices.ContainsFunc(s.subject.Known, func(key string) bool { return !slices.Contains(h.RestsOn, Support{Key: key}) }):
		h.Status, h.Reason = HoldsInvalidated, "It lacks one of the entity's Tags, so another build wrote it."
	}
	x.finish(&h, value)
	return h
}

// hideTags takes out the names of tags, which a loader may have made from a hidden id or a Secret value.
// It does so if the entry is of an entity that has those, or was built from one.
func (x *explainer[K, V]) hideTags(supports []Support) {
	if !x.hasSecret() && !x.t.core.restsOnSecret(supports) {
		return
	}
	for i, s := range supports {
		if x.t.core.service.IsTag(s.Key) {
			supports[i].Key = ""
		}
	}
}

func (h *Holding) anyChanged() bool {
	return slices.ContainsFunc(h.RestsOn, func(s Support) bool { return s.Changed })
}

// finish adds the value, and gives a status to an entry whose generations hold.
func (x *explainer[K, V]) finish(h *Holding, value V) {
	t := x.t
	if x.showValues && !h.NotFound {
		h.Value = x.show(value)
	}
	switch {
	case h.Status != "":
		return
	case !h.NotFound && t.failsValidate(value):
		h.Status, h.Reason = HoldsDamaged, "Reads take it for a miss: it fails Validate."
		return
	case h.ExpiresIn <= 0:
		h.Status = HoldsExpired
	default:
		h.Status = HoldsValid
	}
	if notOn := t.core.notOn.Load(); slices.ContainsFunc(h.RestsOn, func(s Support) bool { return notOn.of(s.Key) != ModeOn }) {
		h.Reason = "This instance does not serve it, because it depends on an entity whose mode is not on."
	}
}
