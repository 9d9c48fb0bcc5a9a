package statuspage

import (
	"net/url"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
)

// A hotKey is one of the most read entries.
type hotKey struct {
	Entity         string  `json:"entity"`
	Key            string  `json:"key"` // with "*" for its generation
	ID             string  `json:"id"`
	Dimensions     string  `json:"dimensions,omitempty"`
	ReadsPerSecond float64 `json:"reads_per_second"`
	Explain        string  `json:"explain,omitempty"` // a relative URL, if the key says all that the form asks
}

func (m *monitor) hotKeys() []hotKey {
	keys := []hotKey{}
	for _, t := range m.hot.hottest() {
		hot := hotKey{Entity: t.entity, Key: t.key, ID: t.key, ReadsPerSecond: t.reads}
		var inputs []inspect.Input
		if e, err := m.catalog.Entity(t.entity); err == nil {
			inputs = e.Inputs()
		}
		if key, err := keyspace.Parse(strings.Replace(t.key, ":g*:", ":g0:", 1)); err == nil && key.Tail == "" {
			hot.describe(&key, inputs)
		}
		keys = append(keys, hot)
	}
	return keys
}

// describe takes a key apart into the inputs that name its record.
func (hot *hotKey) describe(key *keyspace.Key, inputs []inspect.Input) {
	asked := func(name string) bool {
		return slices.ContainsFunc(inputs, func(in inspect.Input) bool { return in.Name == name })
	}
	dims := slices.DeleteFunc(slices.Concat(key.Scope, key.Vary), func(p keyspace.Part) bool { return !asked(inspect.DimensionInput + p.Name) })
	id := key.ID
	if asked("url") && len(id) == 4 { // a scheme, a host, a path and a query
		id = []keyspace.Part{{Value: (&url.URL{Scheme: id[0].Value, Host: id[1].Value, Path: id[2].Value, RawQuery: id[3].Value}).String()}}
	}
	hot.ID, hot.Dimensions = inspect.JoinParts(id, ", "), inspect.JoinParts(dims, " ")

	form := url.Values{"view": {"explain"}, "entity": {hot.Entity}}
	for _, p := range dims {
		form.Set(inspect.DimensionInput+p.Name, p.Value)
	}
	fields := slices.DeleteFunc(slices.Clone(inputs), func(in inspect.Input) bool { return in.Optional || form.Has(in.Name) })
	if len(fields) != len(id) || slices.ContainsFunc(slices.Concat(id, dims), func(p keyspace.Part) bool { return p.Digested }) {
		return
	}
	for i, field := range fields {
		if field.Digested {
			return
		}
		form.Set(field.Name, id[i].Value)
	}
	hot.Explain = "?" + form.Encode()
}
