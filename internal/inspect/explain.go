package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
)

// A Report says which record an operator named, and what the tiers hold for it.
type Report struct {
	Record  Name          `json:"record"`
	Notes   []string      `json:"notes,omitempty"` // on how that differs from what was typed
	Entries []Explanation `json:"entries,omitempty"`
	Route   string        `json:"-"` // that the record is counted in, if its entity has routes
}

// An Explanation says what both tiers hold for one entry.
type Explanation struct {
	Label  string `json:"label,omitempty"` // from its Place
	Key    string `json:"key,omitempty"`   // in the backend; "" if it has none now
	Local  Tier   `json:"l1"`
	Remote Tier   `json:"l2"`

	Unstored   metrics.Note `json:"-"` // why the result of its last load here is in no tier, if that is known
	UnstoredAt time.Time    `json:"-"`
	WasHeld    bool         `json:"-"` // this instance remembers that a tier has had it
}

func (e Explanation) holdsNothing() bool {
	return e.Local.Status == Absent && slices.Contains([]Status{Absent, Unknown, Unused}, e.Remote.Status)
}

// A Tier is a Holding, with its value if that was asked for.
type Tier struct {
	Holding
	Value string `json:"value,omitempty"`
}

// Explain implements Entity.
func (t *Table[K, V]) Explain(ctx context.Context, answers Answers, showValues bool) (Report, error) {
	ctx, places, err := t.places(ctx, len(t.Keys.Dims), answers)
	if err != nil {
		return Report{}, err
	}
	locations := make([]Location[V], len(places))
	for i, place := range places {
		ctx := ctx
		for j, d := range t.Naming.Own {
			ctx = d.With(ctx, place.Own[j])
		}
		locations[i], err = t.Locate(ctx, place.ID)
		if err != nil {
			return Report{}, err
		}
	}
	all := t.explain(ctx, locations, showValues)
	for i := range all {
		all[i].Label = places[i].Label
	}
	// Of many places, only those that hold something, or whose last load was not stored, are of interest.
	report := t.reportFor(places[0].ID, len(t.Keys.Dims), answers)
	report.Entries = slices.DeleteFunc(slices.Clone(all), func(e Explanation) bool {
		return e.holdsNothing() && e.Unstored.Reason == 0
	})
	if len(report.Entries) == 0 {
		held := slices.IndexFunc(all, func(e Explanation) bool { return e.WasHeld })
		report.Entries = []Explanation{all[max(held, 0)]}
		stored := func(at Location[V]) bool { return t.Catalog.Metrics.RemembersRecord(at.Generation) }
		if held < 0 && slices.ContainsFunc(locations, stored) {
			report.Notes = append(report.Notes, otherVariant)
		}
	}
	report.Route = t.routeOf(places[0].ID)
	return report, nil
}

const otherVariant = "This instance has stored another variant of this record, which is not shown here. " +
	"Variants differ in a dimension, a header, or the way in which a URL reaches the cache. " +
	"A link under Hottest keys leads to the very entry that was read."

func (t *Table[K, V]) routeOf(id K) string {
	if t.Naming.Route == nil {
		return ""
	}
	return t.Naming.Route(id)
}

// An explainer holds the state of one explanation.
type explainer[K comparable, V any] struct {
	*Table[K, V]
	reader     Reader
	failure    error // why the backend could not be read
	showValues bool
}

// explain explains entries that share their wide generations.
func (t *Table[K, V]) explain(ctx context.Context, locations []Location[V], showValues bool) []Explanation {
	c := t.Catalog
	x := explainer[K, V]{Table: t, showValues: showValues}
	x.reader = Reader{Do: c.do, Keyring: c.Keyring, MaxPayload: c.MaxPayload, Describe: c.describe}
	x.fetch(ctx, locations[0].Wide)
	segment := x.reader.Segment(locations[0].Wide)
	all := make([]Explanation, len(locations))
	var keys []string
	for i, at := range locations {
		if segment != "" && !t.LocalOnly {
			all[i].Key = string(grammar.Clamp([]byte(at.Head+segment+at.Tail), 0))
			keys = append(keys, all[i].Key, at.Generation)
		}
		if at.Local != nil {
			for _, d := range at.Local.Basis.Dependencies {
				keys = append(keys, d.State.Key())
			}
		}
	}
	x.fetch(ctx, keys)
	for i, at := range locations {
		all[i].Unstored, all[i].UnstoredAt, _ = c.Metrics.LastUnstored(at.Hash)
		all[i].WasHeld = c.Metrics.RemembersEntry(at.Hash)
		all[i].Local = x.local(&at)
		all[i].Remote = x.remote(ctx, Address{
			Service: c.Service, Key: all[i].Key, Segment: segment, Wide: at.Wide, Record: at.Generation, Known: at.Known,
		})
	}
	return all
}

func (x *explainer[K, V]) fetch(ctx context.Context, keys []string) {
	if x.failure == nil && x.Catalog.Tiers.Link.HasBackend() {
		x.failure = x.reader.Fetch(ctx, keys...)
	}
}

func only(status Status, reason string) (t Tier) {
	t.AddReason(status, reason)
	return t
}

func (x *explainer[K, V]) local(at *Location[V]) (t Tier) {
	entry := at.Local
	mirror := x.Catalog.Tiers.Mirror
	if entry == nil {
		return only(Absent, "this instance has no entry: it expired, was evicted, or was never read here")
	}
	basis := &entry.Basis
	if basis.Proof == generation.Unverified {
		return only(Absent, onlyTags)
	}
	now := mirror.Now()
	moment := func(at time.Duration) time.Time { return time.Now().Add(at - now).UTC() }
	t.Entry = &Entry{
		Written: moment(entry.Written), FreshUntil: moment(entry.Fresh), KeptUntil: moment(entry.Keep),
		NotFound: entry.Absent, AlwaysCheck: basis.AlwaysCheck,
	}
	for _, d := range basis.Dependencies {
		g := Generation{Key: d.State.Key(), State: Unchanged}
		switch {
		case basis.Proof == generation.ByTick && d.State.ChangedSince(basis.Began):
			g.State = Changed
		case basis.Proof == generation.ByValue && x.failure == nil:
			g = x.reader.Generation(g.Key).comparedWith(d.Value)
		}
		t.Generations = append(t.Generations, g)
	}
	own := t.Generations[0] // it goes after the wide ones, as in a stored entry's list
	t.Generations = slices.Insert(t.Generations[1:], len(at.Wide), own)
	x.Catalog.describe(t.Generations)
	t.judgeGenerations()
	verdict, _ := mirror.Judge(basis, now, nil)
	switch {
	case verdict == generation.Valid && t.Status == Invalidated:
		t.AddReason(Invalidated,
			"this instance has not heard of that yet, and may serve the entry until MaxStaleness has passed")
	case verdict == generation.Invalid && t.Status == "":
		t.AddReason(Invalidated, "this instance has heard of an invalidation")
	case verdict != generation.Valid && x.failure != nil:
		t.AddReason(Unconfirmed, "the backend cannot say now whether it was invalidated")
	case !entry.Absent:
		t.addFault(x.check(at.Value))
	}
	t.judgeAge()
	x.finish(&t, at.Value)
	return t
}

func (x *explainer[K, V]) check(v V) (fault string) {
	if x.FailsValidate(v) {
		return "its value fails Validate"
	}
	return ""
}

func (x *explainer[K, V]) remote(ctx context.Context, a Address) (t Tier) {
	var value V
	a.Check = func(payload []byte) string {
		var err error
		value, err = x.Decode(payload)
		if err != nil {
			return "the codec cannot decode it"
		}
		return x.check(value)
	}
	if a.Key != "" && x.failure == nil {
		t.Holding, _, x.failure = x.reader.Stored(ctx, a)
	}
	switch {
	case !x.Catalog.Tiers.Link.HasBackend():
		return only(Unused, "the cache has no backend")
	case x.LocalOnly:
		return only(Unused, "the entity is LocalOnly")
	case x.failure != nil:
		return only(Unknown, "it cannot be read: "+x.failure.Error())
	case a.Key == "":
		return only(Absent, "nothing was stored since the service, the entity or a scope was last invalidated")
	case t.Entry == nil:
		t.Generations = nil
	default:
		x.finish(&t, value)
	}
	return t
}

// finish adds an entry's value, and says if a mode or a watcher keeps it from being served.
func (x *explainer[K, V]) finish(t *Tier, value V) {
	if x.showValues && !t.Entry.NotFound && t.Status != Damaged {
		t.Value = x.show(value)
	}
	for _, g := range t.Generations {
		if !x.Catalog.IsOn(g.Key) {
			t.AddReason(t.Status, "this instance does not serve it, because the mode of "+g.Name+" is not on")
		}
		if g.Kind == "database" && t.Status == Valid && x.Catalog.Tiers.Mirror.Blind() {
			t.Status = Unconfirmed
			t.Reasons = []string{"a watcher has not seen its database's changes within MaxStaleness, " +
				"and the entry is not served until it has"}
		}
	}
}
