package statuspage

import (
	"net/url"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/rowtag"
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
		inputs, _ := m.core.Inputs(t.entity) // none, once the cache is closed
		if key, err := keyspace.Parse(strings.Replace(t.key, ":g*:", ":g0:", 1)); err == nil && key.Tail == "" {
			hot.describe(&key, inputs)
		}
		keys = append(keys, hot)
	}
	return keys
}

// describe takes a key apart into the inputs that name its record.
func (hot *hotKey) describe(key *keyspace.Key, inputs []engine.Input) {
	asked := func(name string) bool {
		return slices.ContainsFunc(inputs, func(in engine.Input) bool { return in.Name == name })
	}
	dims := slices.DeleteFunc(slices.Concat(key.Scope, key.Vary), func(p keyspace.Part) bool { return !asked(engine.DimensionInput + p.Name) })
	id := key.ID
	if asked("url") && len(id) == 4 { // a scheme, a host, a path and a query
		id = []keyspace.Part{{Value: (&url.URL{Scheme: id[0].Value, Host: id[1].Value, Path: id[2].Value, RawQuery: id[3].Value}).String()}}
	}
	hot.ID, hot.Dimensions = joinParts(id, ", "), joinParts(dims, " ")

	form := url.Values{"view": {"explain"}, "entity": {hot.Entity}}
	for _, p := range dims {
		form.Set(engine.DimensionInput+p.Name, p.Value)
	}
	fields := slices.DeleteFunc(slices.Clone(inputs), func(in engine.Input) bool { return in.Optional || form.Has(in.Name) })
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

// shownDigits is how much of a digest tells it from the others on a page.
const shownDigits = 8

func joinParts(parts []keyspace.Part, separator string) string {
	texts := make([]string, len(parts))
	for i, p := range parts {
		if texts[i] = readable(p.Value); p.Digested {
			texts[i] = "#" + p.Value[:shownDigits] + "…"
		}
		if p.Name != "" {
			texts[i] = p.Name + "=" + texts[i]
		}
	}
	return strings.Join(texts, separator)
}

// describeGeneration says what an invalidation must name to change the generation at a key.
func describeGeneration(text string) (kind, name string) {
	if text == "" {
		return "tag", "(not shown)"
	}
	key, err := keyspace.Parse(text)
	if err != nil {
		return "key", text
	}
	if rows, ok := rowtag.Parse(key.Tag.Value); ok && len(rows.Columns) > 0 {
		return "rows", rows.Table + ", by " + strings.Join(rows.Columns, " and ")
	} else if ok {
		return "table", rows.Table
	}
	switch key.Kind {
	case keyspace.KindAllGeneration:
		return "service", key.Service
	case keyspace.KindEntityGeneration:
		return "entity", key.Entity
	case keyspace.KindScopeGeneration:
		return "scope", joinParts(key.Scope, " ")
	case keyspace.KindTagGeneration:
		return "tag", joinParts([]keyspace.Part{key.Tag}, "")
	}
	return "record", strings.TrimSpace(key.Entity + " " + joinParts(key.ID, ", ") + " " + joinParts(key.Scope, " "))
}
