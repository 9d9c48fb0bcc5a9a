package engine

import (
	"context"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
)

// ErrNotFound is cache.ErrNotFound.
var ErrNotFound = errors.New("cache: not found")

// A Coder turns values into payloads and back. *codec.Plan is one. Every caller gets a value
// that came from Decode, the one that caused the load included.
type Coder[V any] interface {
	// AppendUpTo may stop with codec.ErrTooLarge once the payload is sure to be over limit bytes.
	AppendUpTo(dst []byte, v V, limit int) ([]byte, error)
	Decode(data []byte) (V, error) // keeps no reference to data
	Copy(v V) V                    // not called if Policy.Shared
	Size(v V) int                  // heap bytes
	instance.Shapes
}

// A Definition describes a table. Only Policy and Coder are required.
type Definition[K comparable, V any] struct {
	instance.Policy
	Coder     Coder[V]
	Load      func(ctx context.Context, id K) (V, error)
	LoadMany  func(ctx context.Context, ids []K) (map[K]V, error)
	Validate  func(V) error
	Normalize func(K) K
	Tags      func(ctx context.Context, id K) []string

	// Changed returns the first field that the codec did not give back as it was. If it is nil, none is looked for.
	Changed func(original, decoded V) (path string, changed bool)
	// Diff returns the first field in which a stored value differs from a loaded one. It may modify
	// neither. If it is nil, the table is not verified.
	Diff func(stored, loaded V) (path string, differ bool)
	// CanCompare, if not nil, says whether Diff can judge two values. If it cannot, the check is skipped.
	CanCompare func(stored, loaded V) bool
}

// A Table reads and writes the entries of one entity, HTTP middleware or gRPC method.
type Table[K comparable, V any] struct {
	instance.Entity
	def      Definition[K, V]
	owner    local.Owner[content[K, V]]
	ids      *grammar.IDEncoder[K]
	seed     maphash.Seed
	wordSeed uint64 // not 0 if ids are integers

	inspector *inspect.Table[K, V] // set before the first read
	turns     instance.Tokens      // of running loads
	newKeys   *rate.Limiter        // nil: no cap
	backoff   backoff              // of background refreshes, while all of them fail
	tickets   atomic.Uint64        // orders callers and flights
	forecast  layer.Forecast
	flights   [16]flightShard[K, V]
	batches   sync.Pool // see batch.recycle
}

// Define checks def and registers a table. Its errors start with the field at fault, for the
// caller to put its own name before.
func Define[K comparable, V any](c *instance.Core, def Definition[K, V]) (*Table[K, V], error) {
	t := &Table[K, V]{def: def, seed: maphash.MakeSeed()}
	var err error
	t.ids, err = instance.Define[K](c, &t.Entity, def.Policy, def.Coder, &t.owner.Usage)
	if err != nil {
		return nil, err
	}
	t.def.Normalize = t.ids.GuardNormalize(def.Normalize)
	if t.IDShape == "int" {
		t.wordSeed = rand.Uint64() | 1
	}
	for i := range t.flights {
		t.flights[i].active = make(map[uint64]*flight[K, V])
	}
	if def.MaxConcurrentLoads > 0 {
		t.turns = make(instance.Tokens, def.MaxConcurrentLoads)
	}
	if def.MaxNewKeysPerSecond > 0 {
		t.newKeys = rate.NewLimiter(rate.Limit(def.MaxNewKeysPerSecond), def.MaxNewKeysPerSecond)
	}
	t.SetNaming(inspect.ByID[K, V](t.ids))
	return t, nil
}

func (t *Table[K, V]) normalize(id K) K {
	if t.def.Normalize != nil {
		return t.def.Normalize(id)
	}
	return id
}

// OwnID returns a copy of id that does not change with anything that the caller does.
func (t *Table[K, V]) OwnID(id K) K {
	id, _, _ = t.ids.Own(id)
	return id
}

// Batches reports whether the table has a LoadMany.
func (t *Table[K, V]) Batches() bool { return t.def.LoadMany != nil }
