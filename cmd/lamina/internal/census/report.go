package census

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/keyspace"
)

// A Report is the result of an audit. Its JSON is the tool's output. Lists start with the largest.
type Report struct {
	Partial bool `json:"partial"`           // the scan did not reach every key
	Trimmed bool `json:"trimmed,omitempty"` // a list overflowed, so its counts are lower bounds

	Total    Usage   `json:"total"`
	Entries  Usage   `json:"entries"`
	Orphaned Usage   `json:"orphaned"` // entries that no reader can reach
	Foreign  Usage   `json:"foreign"`  // keys that are not lamina's
	NoTTL    Finding `json:"no_ttl"`
	Overlong Finding `json:"overlong"`

	Services   []Group     `json:"services"`
	Groups     []Group     `json:"groups"`
	Prefixes   []Named     `json:"foreign_prefixes"`
	Dimensions []Dimension `json:"dimensions"`
	HashTags   []Named     `json:"hash_tags"`

	Warnings []scan.Warning `json:"warnings,omitempty"` // about the servers themselves
}

// A Finding counts keys that deserve a look, and names a few.
type Finding struct {
	Usage
	Examples []display.Text `json:"examples,omitempty"`
}

// A GroupName selects a service's entries of one version, or its keys of another kind.
type GroupName struct {
	Service string        `json:"service"`
	Kind    keyspace.Kind `json:"kind,omitempty"`
	Entity  string        `json:"entity,omitempty"`
	Version string        `json:"version,omitempty"` // with the shape, as in a key
}

// GroupOf returns the group that k belongs to.
func GroupOf(k *keyspace.Key) GroupName {
	name := GroupName{Service: k.Service, Kind: k.Kind}
	switch k.Kind {
	case keyspace.KindEntry:
		name.Entity = k.Entity
		name.Version = fmt.Sprintf("v%d-%s", k.Version, k.Shape)
	case keyspace.KindRecordGeneration:
		name.Entity = k.Entity
	default:
	}
	return name
}

// String returns what the group's keys start with.
func (n GroupName) String() string {
	switch {
	case n.Kind == "":
		return n.Service
	case n.Kind == keyspace.KindEntry:
		return n.Service + ":" + n.Entity + ":" + n.Version
	case n.Entity != "":
		return n.Service + ":" + string(n.Kind) + ":" + n.Entity
	default:
		return n.Service + ":" + string(n.Kind)
	}
}

// A Group is what a service, or a part of one, takes.
type Group struct {
	GroupName
	Usage
	Orphaned Usage `json:"orphaned"`
}

// A Named is what the keys with one prefix, or one hash tag, take.
type Named struct {
	Name display.Text `json:"name"`
	Usage
}

// A DimensionName selects a dimension of one entity.
type DimensionName struct {
	Service string `json:"service"`
	Entity  string `json:"entity"`
	Name    string `json:"name"`
}

// A Dimension says how many values a dimension has in an entity's keys.
type Dimension struct {
	DimensionName
	Values    int64 `json:"values"`
	Estimated bool  `json:"estimated,omitempty"`
}

// Report returns the totals so far. It lists all of lamina's groups, and the top rows of the rest.
func (c *Census) Report(top int) Report {
	r := c.totals
	r.Trimmed = r.Trimmed || c.services.trimmed || c.groups.trimmed || c.prefixes.trimmed || c.hashTags.trimmed
	r.Services, r.Groups, r.Dimensions = []Group{}, []Group{}, []Dimension{} // so that JSON has no null
	for _, name := range c.services.sorted(cmp.Compare) {
		row := c.services.rows[name]
		r.Services = append(r.Services, Group{GroupName{Service: name}, row.all, row.orphaned})
	}
	for _, name := range c.groups.sorted(func(a, b GroupName) int { return cmp.Compare(a.String(), b.String()) }) {
		row := c.groups.rows[name]
		r.Groups = append(r.Groups, Group{name, row.all, row.orphaned})
	}
	for name, d := range c.dimensions {
		r.Dimensions = append(r.Dimensions, Dimension{name, d.count(), d.halved > 0})
	}
	slices.SortFunc(r.Dimensions, func(a, b Dimension) int {
		return cmp.Or(cmp.Compare(b.Values, a.Values),
			cmp.Compare(a.Service, b.Service), cmp.Compare(a.Entity, b.Entity), cmp.Compare(a.Name, b.Name))
	})
	r.Dimensions = r.Dimensions[:min(top, len(r.Dimensions))]
	r.Prefixes = heaviest(&c.prefixes, top)
	r.HashTags = heaviest(&c.hashTags, top)
	return r
}

func heaviest(t *table[string], top int) []Named {
	list := []Named{}
	for _, name := range t.sorted(cmp.Compare)[:min(top, len(t.rows))] {
		list = append(list, Named{display.Text(name), t.rows[name].all})
	}
	return list
}
