package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

// A Catalog holds a cache's entities, as an operator sees them.
type Catalog struct {
	Service    grammar.Service
	Metrics    *metrics.Registry
	Tiers      *layer.Tiers
	Keyring    *seal.Keyring
	MaxPayload int
	Closed     func() bool
	IsOn       func(generation string) bool // false if that is the generation of an entity whose mode is not on

	mu       sync.Mutex
	entities map[string]Entity
	secrets  atomic.Pointer[map[string]bool] // the generations of the entities that have a secret; replaced under mu
}

// An Entity is a Table, whatever its types. Neither its results nor its errors hold a Secret value or a hidden id.
type Entity interface {
	// Inputs returns what names a record.
	Inputs() []Input
	// Explain says what both tiers hold for a record.
	Explain(ctx context.Context, answers Answers, showValues bool) (Report, error)
	// Invalidate drops a record, in all its variants.
	Invalidate(context.Context, Answers) (Report, error)
	// InvalidateAll drops all the records.
	InvalidateAll(context.Context) error
}

// Set makes e the entity of that name. nil removes it.
func (c *Catalog) Set(name string, e Entity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entities == nil {
		c.entities = make(map[string]Entity)
	}
	c.entities[name] = e
	if e == nil {
		delete(c.entities, name)
	} else if hasSecret(e) {
		secrets := map[string]bool{c.Service.Entity(name): true}
		if old := c.secrets.Load(); old != nil {
			maps.Copy(secrets, *old)
		}
		c.secrets.Store(&secrets)
	}
}

// Names returns the entities' names, sorted.
func (c *Catalog) Names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.entities))
}

// Entity returns the entity of that name.
func (c *Catalog) Entity(name string) (Entity, error) {
	if c.Closed() {
		return nil, remote.ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entities[name]; e != nil {
		return e, nil
	}
	return nil, fmt.Errorf("no entity, HTTP middleware or gRPC method is named %q", name)
}

var errNoAnswer = errors.New("the backend did not answer, or this instance is keeping off it")

type unobserved struct{}

func (unobserved) BackendCall(context.Context, remote.Step, time.Time, time.Duration, error) {}

// do runs a round trip that watches nothing, tells the mirror nothing, and is left out of the metrics.
func (c *Catalog) do(ctx context.Context, ops []backend.Op) {
	budget := c.Tiers.Link.NewBudget(0)
	if !c.Tiers.Link.Send(ctx, &budget, unobserved{}, remote.StepLookup, ops) {
		ops[0].Err = errNoAnswer
	}
}

func hasSecret(e Entity) bool {
	return slices.ContainsFunc(e.Inputs(), func(in Input) bool { return in.Secret })
}

// describe names an entry's generations. A loader may have made a tag from a hidden id or a Secret value, so
// tags are left out if the entry is of an entity that has those, or was built from one.
func (c *Catalog) describe(generations []Generation) {
	secret := false
	for i := range generations {
		g := &generations[i]
		g.Kind, g.Name = describeGeneration(g.Key)
		if g.Kind == "entity" {
			e, err := c.Entity(g.Name)
			secret = secret || err != nil || hasSecret(e)
		}
	}
	for i := range generations {
		g := &generations[i]
		if secret && c.Service.IsTag(g.Key) {
			g.Key = ""
		}
		if secret && (g.Kind == "tag" || g.Kind == "key") { // the name of rows holds none of their values
			g.Name = "(not shown)"
		}
	}
}

// describeGeneration says what an invalidation must name to change the generation at a key.
func describeGeneration(text string) (kind, name string) {
	key, err := keyspace.Parse(text)
	rows, isRows := rowtag.Parse(key.Tag.Value)
	switch {
	case err != nil:
		return "key", text
	case rows.Digest != "":
		return "rows", Readable(rows.Table) + ", " + DescribeRows(key.Tag.Value, rows)
	case isRows:
		return "table", Readable(rows.Table)
	case isDatabase(key.Tag.Value):
		return "database", "in its present state"
	case key.Kind == keyspace.KindAllGeneration:
		return "service", key.Service
	case key.Kind == keyspace.KindEntityGeneration:
		return "entity", key.Entity
	case key.Kind == keyspace.KindScopeGeneration:
		return "scope", JoinParts(key.Scope, " ")
	case key.Kind == keyspace.KindTagGeneration:
		return "tag", JoinParts([]keyspace.Part{key.Tag}, "")
	}
	return "record", strings.TrimSpace(key.Entity + " " + JoinParts(key.ID, ", ") + " " + JoinParts(key.Scope, " "))
}
