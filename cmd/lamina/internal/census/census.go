// Package census adds up the keys that an audit meets.
package census

import (
	"context"
	"hash/maphash"
	"strings"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/keyname"
	"github.com/lamina/lamina/cmd/lamina/internal/scan"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

const (
	maxExamples   = 5
	maxDimensions = 1000 // over all entities
	maxName       = 100  // bytes that are kept of a prefix, a hash tag or an example
)

// A Census holds running totals.
type Census struct {
	store backend.Backend
	seed  maphash.Seed

	totals     Report // its lists are left empty
	services   table[string]
	groups     table[GroupName]
	prefixes   table[string]
	hashTags   table[string]
	dimensions map[DimensionName]*distinct
}

// New returns an empty census that reads generations from store.
func New(store backend.Backend) *Census {
	return &Census{
		store: store, seed: maphash.MakeSeed(), hashTags: table[string]{byKeys: true},
		dimensions: make(map[DimensionName]*distinct),
	}
}

// Add counts a page of keys, or on an error none of them.
func (c *Census) Add(ctx context.Context, keys []scan.Key) error {
	parsed := make([]keyspace.Key, len(keys)) // zero if it is not ours
	for i, k := range keys {
		parsed[i] = keyname.Recognize(k.Name)
	}
	orphaned, err := c.orphans(ctx, parsed)
	if err != nil {
		return err
	}
	for i, k := range keys {
		c.totals.Total.Add(k)
		if k.NoTTL {
			c.totals.NoTTL.add(k)
		}
		if len(k.Name) > grammar.MaxKey || parsed[i].Tail != "" {
			c.totals.Overlong.add(k)
		}
		if parsed[i].Kind == "" {
			c.addForeign(k)
		} else {
			c.addOurs(k, &parsed[i], orphaned[i])
		}
	}
	return nil
}

// orphans finds the entries whose g segment is not the one that readers use now. It reads the
// generations anew for each page, since they may change during a long audit.
func (c *Census) orphans(ctx context.Context, keys []keyspace.Key) ([]bool, error) {
	var names []string
	for _, k := range keys {
		if k.Generation != "" {
			names = append(names, keyname.Wide(k)...)
		}
	}
	reader := inspect.Reader{Do: c.store.Do}
	if err := reader.Fetch(ctx, names...); err != nil {
		return nil, err
	}
	orphaned := make([]bool, len(keys))
	for i, k := range keys {
		orphaned[i] = k.Generation != "" && k.Generation != reader.Segment(keyname.Wide(k))
	}
	return orphaned, nil
}

func (c *Census) addOurs(k scan.Key, p *keyspace.Key, orphaned bool) {
	c.services.add(p.Service, k, orphaned)
	c.groups.add(GroupOf(p), k, orphaned)
	if p.Kind != keyspace.KindEntry {
		return
	}
	c.totals.Entries.Add(k)
	if orphaned {
		c.totals.Orphaned.Add(k)
	}
	for _, parts := range [][]keyspace.Part{p.Scope, p.Vary} {
		for _, part := range parts {
			c.addValue(DimensionName{p.Service, p.Entity, part.Name}, part.Value)
		}
	}
}

func (c *Census) addValue(name DimensionName, value string) {
	d := c.dimensions[name]
	if d == nil {
		if len(c.dimensions) == maxDimensions {
			c.totals.Trimmed = true
			return
		}
		d = &distinct{hashes: make(map[uint64]struct{})}
		c.dimensions[name] = d
	}
	d.add(maphash.String(c.seed, value))
}

// addForeign also counts hash tags, which only such keys have: lamina escapes braces.
func (c *Census) addForeign(k scan.Key) {
	c.totals.Foreign.Add(k)
	c.prefixes.add(clip(k.Name[:strings.IndexByte(k.Name, ':')+1]), k, false)
	_, rest, _ := strings.Cut(k.Name, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		c.hashTags.add(clip(tag), k, false)
	}
}

// clip returns the start of s, in memory of its own.
func clip(s string) string {
	if len(s) > maxName {
		return s[:maxName] + "…"
	}
	return strings.Clone(s)
}

func (f *Finding) add(k scan.Key) {
	f.Add(k)
	if len(f.Examples) < maxExamples {
		f.Examples = append(f.Examples, display.Text(clip(k.Name)))
	}
}
