package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// A Coder turns values into payloads and back. *codec.Plan is one. Every caller gets a value
// that came from Decode, the one that caused the load included.
type Coder[V any] interface {
	// AppendUpTo may stop with codec.ErrTooLarge once the payload is sure to be over limit bytes.
	AppendUpTo(dst []byte, v V, limit int) ([]byte, error)
	Decode(data []byte) (V, error) // keeps no reference to data
	Copy(v V) V                    // not called if Policy.Shared
	Size(v V) int                  // heap bytes
	Shape() string                 // changes whenever old payloads must not be read
	Fields() []string              // the shape as readable lines, for the manifest
}

// A Policy holds the options that do not depend on an entity's types. cache.Spec documents them.
type Policy struct {
	Kind        string // "entity", "http" or "grpc"
	Name        string
	OtherName   string // by which SetMode also knows it, such as a gRPC method's full name
	Version     int
	VersionNote string
	Codec       string // the codec's name
	Scope, Vary []*keyspace.Dimension

	// Keyed, if not nil, reports whether the context value of that name follows from what is in the key.
	Keyed func(name string) bool

	TTL                  time.Duration // may be 0 if every load calls Load.SetLife
	Jitter               float64
	NotFoundTTL          time.Duration
	StaleWhileRevalidate time.Duration
	StaleIfError         time.Duration
	SoftTimeout          time.Duration
	RefreshAhead         time.Duration
	LoadTimeout          time.Duration
	MaxConcurrentLoads   int
	StoreOnSecondUse     bool
	MaxNewKeysPerSecond  int
	AlwaysCheck          bool
	Shared               bool
	LocalOnly            bool // Coder is asked only for Size, Shape and Fields
	HideIDs              bool
}

func (p *Policy) check() error {
	if err := grammar.CheckEntity(p.Name); err != nil {
		return fmt.Errorf("field Name %w", err)
	}
	if err := cmp.Or(
		CheckDuration("TTL", p.TTL), CheckDuration("NotFoundTTL", p.NotFoundTTL),
		CheckDuration("StaleWhileRevalidate", p.StaleWhileRevalidate), CheckDuration("StaleIfError", p.StaleIfError),
		CheckDuration("SoftTimeout", p.SoftTimeout), CheckDuration("RefreshAhead", p.RefreshAhead),
		CheckDuration("LoadTimeout", p.LoadTimeout),
	); err != nil {
		return err
	}
	switch {
	case !(p.Jitter >= 0 && p.Jitter < 1):
		return fmt.Errorf("field Jitter is %v; it is a fraction of the TTL, from 0 to under 1", p.Jitter)
	case p.MaxConcurrentLoads < 0:
		return fmt.Errorf("field MaxConcurrentLoads is %d; it may not be negative", p.MaxConcurrentLoads)
	case p.MaxNewKeysPerSecond < 0:
		return fmt.Errorf("field MaxNewKeysPerSecond is %d; it may not be negative", p.MaxNewKeysPerSecond)
	case p.RefreshAhead > 0 && p.RefreshAhead >= p.TTL:
		return fmt.Errorf("field RefreshAhead is %v; it must be shorter than TTL, %v", p.RefreshAhead, p.TTL)
	case p.SoftTimeout > 0 && p.StaleIfError == 0:
		return errors.New("field SoftTimeout needs StaleIfError, which says how long an expired value may stand in")
	case p.SoftTimeout >= cmp.Or(p.LoadTimeout, defaultLoadTimeout):
		return fmt.Errorf("field SoftTimeout is %v; it must be shorter than LoadTimeout, %v", p.SoftTimeout, cmp.Or(p.LoadTimeout, defaultLoadTimeout))
	}
	return nil
}

// A Definition describes a table. Only Policy and Coder are required.
type Definition[K comparable, V any] struct {
	Policy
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

// An entity is the part of a Table that does not depend on its types.
type entity struct {
	core     *Core
	keys     *grammar.Template
	policy   Policy
	seed     maphash.Seed
	wordSeed uint64 // not 0 if ids are integers
	meter    *metrics.Meter

	idShape   string
	idForm    grammar.IDForm
	fields    []string
	codec     envelope.Codec
	scopeMark envelope.Mark
	wide      [2]string // the service's and the entity's generations

	mode          Mode // guarded by core.mu; reads go by core.notOn
	usage         *local.Usage
	sampleDue     atomic.Bool // a hit has been sent down the full read path, to be sampled
	differenceLog rate.Sometimes
	codecLogs     atomic.Int32 // fields that have been logged as not surviving the codec

	contextKeys ambient.Keys
	hasIdentity bool
	otherOwners atomic.Pointer[[]*ambient.Dimension] // see publishOwners
	warnings    atomic.Int32

	unscoped   atomic.Uint32 // a bit for each dimension of Vary that was nobody's scope at the time of some load
	variants   variants
	tickets    atomic.Uint64 // orders callers and flights (ordering 6)
	forecast   layer.Forecast
	turns      chan struct{} // a token for each running load; nil: no cap
	newKeys    *rate.Limiter // nil: no cap
	backoff    backoff       // of background refreshes, while all of them fail
	reported   sync.Map      // the messages that have been logged, each with its subject
	skipLog    rate.Sometimes
	tooManyLog sync.Once
}

// A Table reads and writes the entries of one entity, HTTP middleware or gRPC method.
type Table[K comparable, V any] struct {
	entity
	def       Definition[K, V]
	owner     local.Owner[content[K, V]]
	ids       *grammar.IDEncoder[K]
	inspector *inspect.Table[K, V] // set before the first read
	flights   [16]flightShard[K, V]
}

// Define checks def and registers a table. Its errors start with the field at fault, for the
// caller to put its own name before.
func Define[K comparable, V any](c *Core, def Definition[K, V]) (*Table[K, V], error) {
	if err := def.check(); err != nil {
		return nil, err
	}
	ids, err := newIDEncoder[K](c, def.Name, def.HideIDs)
	if err != nil {
		return nil, err
	}
	def.Normalize = ids.GuardNormalize(def.Normalize)
	keys, err := grammar.NewTemplate(grammar.Schema{
		Service: c.Service(), Entity: def.Name, Version: def.Version, ValueShape: def.Coder.Shape(), IDShape: ids.Shape(),
		Scope: ambient.UnwrapAll(def.Scope), Vary: ambient.UnwrapAll(def.Vary),
	})
	if err != nil {
		return nil, err
	}
	def.LoadTimeout = cmp.Or(def.LoadTimeout, defaultLoadTimeout)
	t := &Table[K, V]{def: def, ids: ids, entity: entity{
		core: c, keys: keys, policy: def.Policy, seed: maphash.MakeSeed(), meter: c.Metrics.NewMeter(def.Name),
		idShape: ids.Shape(), idForm: ids.Form(), fields: def.Coder.Fields(), codec: envelope.CodecNamed(def.Codec),
		wide:    [2]string{c.service.All(), c.service.Entity(def.Name)},
		skipLog: rate.Sometimes{Interval: time.Minute}, differenceLog: rate.Sometimes{First: 100, Interval: time.Second},
	}}
	t.scopeMark = scopeMarkOf(keys)
	t.hasIdentity = ambient.HasIdentity(keys.Dims)
	t.contextKeys.Listed = func(name string) bool { return c.unkeyed[name] || def.Keyed != nil && def.Keyed(name) }
	if ids.Shape() == "int" {
		t.wordSeed = rand.Uint64() | 1
	}
	for i := range t.flights {
		t.flights[i].active = make(map[flightKey]*flight[K, V])
	}
	if def.MaxConcurrentLoads > 0 {
		t.turns = make(chan struct{}, def.MaxConcurrentLoads)
	}
	if def.MaxNewKeysPerSecond > 0 {
		t.newKeys = rate.NewLimiter(rate.Limit(def.MaxNewKeysPerSecond), def.MaxNewKeysPerSecond)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return nil, remote.ErrClosed
	}
	if c.tables[def.Name] != nil {
		return nil, fmt.Errorf("field Name: %q is already defined on this cache", def.Name)
	}
	c.tables[def.Name], t.usage, t.mode = &t.entity, &t.owner.Usage, c.defaultMode
	c.publishModes()
	t.SetNaming(inspect.ByID[K, V](ids))
	c.publishOwners()
	return t, nil
}

func newIDEncoder[K comparable](c *Core, entity string, hidden bool) (*grammar.IDEncoder[K], error) {
	ids, err := grammar.NewIDEncoder[K]()
	switch {
	case err != nil || !hidden:
		return ids, err
	case c.digester == nil:
		return nil, errors.New("hidden ids need Config.Encryption with an IDKey")
	}
	return ids.Hidden(c.digester, entity), nil
}

// Undefine frees the table's name, for a constructor that fails after defining some of its tables.
func (e *entity) Undefine() {
	e.core.mu.Lock()
	defer e.core.mu.Unlock()
	delete(e.core.tables, e.keys.Entity)
	e.core.Catalog.Set(e.keys.Entity, nil)
}

func (t *Table[K, V]) normalize(id K) K {
	if t.def.Normalize != nil {
		return t.def.Normalize(id)
	}
	return id
}

// wrap puts the entity's name before err.
func (e *entity) wrap(err error) error {
	return fmt.Errorf("cache: entity %q: %w", e.keys.Entity, err)
}

// firstReport notes that a message is logged about subject, and reports whether that is the first time.
func (e *entity) firstReport(message, subject string) bool {
	if _, known := e.reported.Load([2]string{message, subject}); known { // unlike LoadOrStore, it allocates nothing
		return false
	}
	_, known := e.reported.LoadOrStore([2]string{message, subject}, true)
	return !known
}

// logOnce logs a message with one attribute, unless it has been logged with that value before.
func (e *entity) logOnce(level slog.Level, message, key, value string) {
	if e.firstReport(message, value) {
		e.core.log.Log(context.Background(), level, message, "entity", e.keys.Entity, key, value)
	}
}

// ExplainOnce logs why a middleware has not stored a result, the first time that it gives that detail.
func (e *entity) ExplainOnce(message, detail string) {
	e.logOnce(slog.LevelInfo, message, "detail", detail)
}

// A Description is what a manifest says of a table.
type Description struct {
	Policy
	Template string   // the key, with placeholders
	Shape    string   // the key's shape segment
	ID       string   // the id's shape
	Fields   []string // the value's shape
}

// Describe returns all that is defined, by name.
func (c *Core) Describe() []Description {
	var all []Description
	for _, e := range c.entities() {
		all = append(all, Description{e.policy, e.keys.String(), e.keys.Shape, e.idShape, e.fields})
	}
	return all
}
