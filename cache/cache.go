package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/layer/remote"
)

// Match these with [errors.Is].
var (
	// ErrNotFound is what a loader returns, wrapped or not, for a record that does not exist. Any
	// other error, sql.ErrNoRows included, is a failure. A cached absence has lost the wrapping.
	ErrNotFound = engine.ErrNotFound

	// ErrQueued says that an invalidation holds on this instance, but has not reached the backend.
	// It is delivered in the background, so a server should treat it as success. A program that is
	// about to exit waits for that with [Cache.Drain]. If anything else in the call has failed too,
	// such as one bad id among several, the error does not match ErrQueued.
	ErrQueued = remote.ErrQueued

	// ErrClosed is returned by reads and writes after [Cache.Close].
	ErrClosed = remote.ErrClosed
)

// Config configures a [Cache]. Only Service is required.
type Config struct {
	// Service starts every key: 1 to 64 ASCII letters, digits, '-', '_' and '.'.
	// Programs that use one Service on one backend share entries and invalidations.
	Service string

	// Backend is the shared tier, from package backend/redis, backend/memcached or backend/memory.
	// It must serve this Cache only, which closes it. nil keeps everything in the process, where
	// other instances' invalidations do not reach it.
	Backend backend.Backend

	// LocalBytes is the memory that entries may take in the process. The default is 64 MiB.
	LocalBytes int64

	// MaxStaleness is the longest that this instance may serve what another has invalidated,
	// even over a silent link. Redis normally tells it at once. The default is 5 seconds, and the
	// least is 10 milliseconds.
	MaxStaleness time.Duration

	// Logger gets changes of state and misuse, never one line a read. nil means [slog.Default].
	Logger *slog.Logger

	// BackendTimeout is the longest that one read waits on the backend, over all its round trips,
	// before it goes on without. The default is 250 milliseconds. A read also keeps half of its
	// context's deadline for the loader.
	BackendTimeout time.Duration

	// MaxValueBytes limits an encoded value, before compression. A larger one is returned but not
	// stored. The default is 8 MiB, and the most is 64 MiB.
	MaxValueBytes int

	// MeterProvider gets the metrics. nil means OpenTelemetry's global one.
	MeterProvider metric.MeterProvider

	// TracerProvider gets the spans. nil means OpenTelemetry's global one.
	TracerProvider trace.TracerProvider

	// ReplicaLag is for loaders that read a database replica: it is how far behind the replica may be.
	// Each invalidation is repeated after this time, to drop the old rows that were loaded meanwhile.
	// A repeat is lost if the process dies first, unless package sqlwatch made the invalidation.
	ReplicaLag time.Duration

	// Verify is the share of hits, from 0 to 1, that are checked against the loader in the background.
	// An entry that differs, and that nothing invalidates within 3 seconds plus ReplicaLag, is counted,
	// logged and invalidated. The checks are limited to 100 a second and 4 at once.
	Verify float64

	// UnkeyedContextValues names context values that results do not depend on, although loaders or handlers
	// read them. A result whose load reads any other value that its key lacks goes to its own caller only,
	// and the log prints the name to list, such as "example.com/shop/flags.clientKey". Spans, loggers and
	// request ids need no listing. The name "<entity>:<dimension>" is for a dimension that the entity's
	// handler sets, or that its GetOrLoad is called under.
	//
	// Where the key has an Identity, a handler may read other values, and a loader the one that the identity comes
	// from. The entry then serves only callers whose value is the same, field by field, and is kept out of the
	// backend unless Encryption has Keys. That takes plain data: up to 64 KiB, with no function, channel or cycle,
	// that nothing changes meanwhile except atomically or under a mutex of its own struct. A map must be beside
	// such a mutex, or have "claims" or "jwt" in the name of its type, its field or its context key.
	//
	// A listing never excuses a transaction, nor a name that two context keys share.
	UnkeyedContextValues []string

	// UnwatchedEntities names the entities and middlewares whose results need not follow the database, in a service
	// that has a handle of package sqlwatch. Of any other, the log and the status page say so if one of its loads
	// makes no query through the handle, names no tag and reads no entry. Such a result is not stored if the handle
	// ran a query that belongs to no load meanwhile, as a worker's would.
	UnwatchedEntities []string

	// Encryption, if not nil, holds the keys that encrypt entries in the backend, and that hide ids.
	Encryption *Encryption
}

type handle = instance.Handle

// A Cache is one instance of a service's cache. It is safe for concurrent use.
//
// Its invalidations go ahead on a cancelled context. When one returns nil or [ErrQueued], no later
// read on this instance sees a value whose load began before the call. When it returns nil, that
// holds on every instance within MaxStaleness.
type Cache struct{ handle }

// New returns a cache. It does not wait for the backend, which may be down.
// If it fails, closing cfg.Backend is left to the caller.
func New(cfg Config) (*Cache, error) {
	var keys Encryption
	if cfg.Encryption != nil {
		keys = *cfg.Encryption
		if keys.Keys == nil && keys.IDKey == nil {
			return nil, errors.New("cache: field Encryption has neither Keys nor an IDKey")
		}
	}
	core, err := instance.New(instance.Config{
		Service: cfg.Service, Backend: cfg.Backend, LocalBytes: cfg.LocalBytes, MaxStaleness: cfg.MaxStaleness,
		Logger: cfg.Logger, BackendTimeout: cfg.BackendTimeout, MaxValueBytes: cfg.MaxValueBytes,
		MeterProvider: cfg.MeterProvider, TracerProvider: cfg.TracerProvider,
		ReplicaLag: cfg.ReplicaLag, Verify: cfg.Verify, Keys: keys.Keys, IDKey: keys.IDKey,
		UnkeyedContextValues: cfg.UnkeyedContextValues, UnwatchedEntities: cfg.UnwatchedEntities,
	})
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	return &Cache{instance.Wrap(core)}, nil
}

// InvalidateScope drops every entry under one value of a scope, such as one tenant, in all
// entities that have it in Scope or Vary, and all that was built from them. It deletes one key,
// however many entries there are.
func (c *Cache) InvalidateScope(ctx context.Context, d *keyspace.Dimension, value string) error {
	return instance.Of(c).InvalidateScope(ctx, d, value)
}

// InvalidateTags drops every entry that has one of the tags, from Spec.Tags or [Tag], and all that was
// built from them. An empty tag is an error, and the others are still invalidated.
func (c *Cache) InvalidateTags(ctx context.Context, tags ...string) error {
	return instance.Of(c).InvalidateTags(ctx, tags...)
}

// InvalidateAll drops every entry of the service.
func (c *Cache) InvalidateAll(ctx context.Context) error { return instance.Of(c).InvalidateAll(ctx) }

// Defer is for a database transaction. Under the returned context, until commit, reads go straight to
// the loader, unshared and unstored. Invalidations return nil and take effect at commit, and
// [Entity.Set] only records an invalidation.
//
// Call commit after the database has committed. It works after ctx is cancelled, and returns what
// an invalidation would. To roll back, do not call it. If you cannot tell whether the database has
// committed, call it.
//
// Invalidations under a nested Defer take effect at its commit, and again at the outer one's.
// The context defers for every Cache that is used under it, not only c.
func (c *Cache) Defer(ctx context.Context) (_ context.Context, commit func() error) {
	return instance.Defer(ctx)
}

// Drain waits until the invalidations so far no longer need this process: none is queued, each has
// been repeated after ReplicaLag, and the backend's replicas have them. If ctx ends first, the error
// matches both [ErrQueued] and ctx's. It also matches ErrQueued if the replicas take over 3 seconds,
// or if the primary fails before it has said whether it has any.
func (c *Cache) Drain(ctx context.Context) error { return instance.Of(c).Drain(ctx) }

// Health asks the backend, and returns nil if it answers or there is none. If it rejects the
// credentials, the error matches [backend.ErrAuth]. Reads work either way, so this suits a status
// page or a check at start-up better than a readiness probe.
func (c *Cache) Health(ctx context.Context) error { return instance.Of(c).Health(ctx) }

// Close cancels the running loads, stops the cache's goroutines and closes the backend. It is safe
// at any moment, and more than once. If a last attempt does not deliver the queued invalidations,
// they are lost, and the error matches [ErrQueued]. It waits up to 3 seconds for the invalidations
// that are to be repeated after ReplicaLag, and up to 3 more for the backend's replicas. With a longer
// ReplicaLag, call [Cache.Drain] first.
func (c *Cache) Close() error { return instance.Of(c).Close() }

// Invalidate is [Entity.Invalidate] for a worker that writes records but does not have their value
// type. scope is the entity's Spec.Scope, with values from ctx, and the ids are already normalized.
//
// If the entity is defined on c, a wrong scope is an error, and so is an id that is not written as
// the entity's are. Otherwise the backend is asked: a wrong scope drops the whole entity, and is an error.
// Nothing can check its name or id type then, so keep them in a package that both programs import.
func Invalidate[K comparable](
	ctx context.Context, c *Cache, entity string, scope []*keyspace.Dimension, ids ...K,
) error {
	return instance.Invalidate(ctx, instance.Of(c), entity, scope, false, ids)
}
