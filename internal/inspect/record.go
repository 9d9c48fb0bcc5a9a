package inspect

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
)

// A Record is one entry that was read, whatever its types. It can be explained even if no text names it.
type Record interface {
	Name() Name
	// Form returns the answers that name it, as far as they are known and may be shown.
	Form() url.Values
	Explain(ctx context.Context, showValues bool) (Report, error)
}

// A Name is a record as a person reads it.
type Name struct {
	ID         string `json:"id"`
	Dimensions string `json:"dimensions,omitempty"`
}

// String returns the id and the dimensions.
func (n Name) String() string { return strings.TrimSpace(n.ID + " " + n.Dimensions) }

// A Sample is a read that stands for some others.
type Sample struct {
	Entity string
	Key    string // the entry's, with "*" for its generation
	Weight float64
	Record Record
}

type record[K comparable, V any] struct {
	t      *Table[K, V]
	id     K
	values []string // of the first so many dimensions
}

// Sample returns the sample of a read, and counts it for its route unless it was a load, which counts itself.
// It keeps id and values.
func (t *Table[K, V]) Sample(id K, values []string, key string, from metrics.Source, weight float64) Sample {
	if t.Naming.Route != nil && from != metrics.Loaded {
		t.Meter.Route(t.Naming.Route(id)).Reads[from].Add(uint64(math.Round(weight)))
	}
	return Sample{t.Keys.Entity, key, weight, record[K, V]{t, id, values}}
}

// parts returns the id as its inputs name it, or as a digest where they cannot.
func (r record[K, V]) parts() []keyspace.Part {
	t := r.t
	if !t.HideIDs {
		if t.Naming.Text != nil && t.Naming.Text(r.id) != "" {
			return []keyspace.Part{{Value: t.Naming.Text(r.id)}}
		}
		if v := reflect.ValueOf(r.id); v.Kind() == reflect.String && v.NumMethod() == 0 {
			return []keyspace.Part{{Value: v.String()}}
		}
	}
	encoded, _ := t.IDs.Append(nil, r.id) // it has been written before
	key, _ := keyspace.Parse(t.Catalog.Service.Generations() + "record:e:" + string(encoded))
	return key.ID
}

// maxShownID is how much of an id is shown, and the longest that a link holds.
const maxShownID = 500

func (r record[K, V]) Name() Name {
	var dimensions []keyspace.Part
	for i, value := range r.values {
		d := r.t.Keys.Dims[i]
		if d.Secret {
			value = "(secret)"
		}
		if !r.t.owns(d) {
			dimensions = append(dimensions, keyspace.Part{Name: d.Name, Value: value})
		}
	}
	return Name{Shorten(JoinParts(r.parts(), ", "), maxShownID), Shorten(JoinParts(dimensions, " "), maxShownID)}
}

func (r record[K, V]) Form() url.Values {
	form := make(url.Values)
	parts := r.parts()
	fields := slices.DeleteFunc(slices.Clone(r.t.Naming.Inputs), func(in Input) bool { return in.Optional })
	for i, in := range fields {
		known := len(parts) == len(fields) && !parts[i].Digested && !in.Digested
		if known && !in.Secret && len(parts[i].Value) <= maxShownID {
			form.Set(in.Name, parts[i].Value)
		}
	}
	for i, value := range r.values {
		if d := r.t.Keys.Dims[i]; !d.Secret && !r.t.owns(d) && len(value) <= maxShownID {
			form.Set(DimensionInput+d.Name, value)
		}
	}
	return form
}

func (r record[K, V]) Explain(ctx context.Context, showValues bool) (Report, error) {
	for i, value := range r.values {
		ctx = ambient.With(ctx, r.t.Keys.Dims[i], value)
	}
	at, err := r.t.Locate(ctx, r.id)
	if err != nil {
		return Report{}, err
	}
	entries := r.t.explain(ctx, []Location[V]{at}, showValues)
	return Report{Record: r.Name(), Entries: entries, Route: r.t.routeOf(r.id)}, nil
}

// reportFor names the record that the answers led to, by its id and so many dimensions. It points out where that is
// not what was typed, or may not be what was meant.
func (t *Table[K, V]) reportFor(id K, dimensions int, answers Answers) (report Report) {
	note := func(in Input, typed, format string) {
		shown := "what was typed"
		if !in.Secret {
			shown = fmt.Sprintf("%q", Shorten(typed, maxShownID))
		}
		report.Notes = append(report.Notes, fmt.Sprintf(format, strings.TrimPrefix(in.Name, DimensionInput), shown))
	}
	const spaced = "The %s, %s, starts or ends with white space. " +
		"That counts, so it names another record than it would without."
	used := record[K, V]{t: t, id: t.Normalize(id)}
	if !t.sameID(used.id, id) {
		report.Notes = append(report.Notes, "Normalize changed the id.")
	}
	for _, in := range t.Inputs()[:len(t.Naming.Inputs)] {
		typed := answers(in.Name)
		if typed == strings.TrimSpace(typed) {
			continue
		}
		trimmed, err := t.Naming.Places(func(name string) string {
			if name == in.Name {
				return strings.TrimSpace(typed)
			}
			return answers(name)
		})
		if err == nil && !t.sameID(t.Normalize(trimmed[0].ID), used.id) {
			note(in, typed, spaced)
		}
	}
	for _, d := range t.Keys.Dims[:dimensions] {
		in := Input{Name: d.Name, Secret: d.Secret}
		typed := answers(DimensionInput + d.Name)
		value := d.Settle(typed).Text
		used.values = append(used.values, value)
		switch {
		case t.owns(d) || typed == "":
		case value != typed && value == d.Default():
			note(in, typed, "The %s, %s, is not one of its allowed values as it stands, so the default was used.")
		case value != typed:
			note(in, typed, "The %s, %s, was normalized.")
		case value != strings.TrimSpace(value):
			note(in, typed, spaced)
		}
	}
	report.Record = used.Name()
	return report
}

func (t *Table[K, V]) sameID(a, b K) bool {
	first, _ := t.IDs.Append(nil, a)
	second, _ := t.IDs.Append(nil, b)
	return slices.Equal(first, second)
}
