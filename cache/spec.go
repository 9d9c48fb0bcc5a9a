package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
)

// A Spec describes an entity. Name and TTL are required.
//
// K is an integer, string, bool, text marshaler or [Query], or an array or struct of those. Ids that
// marshal to different text are different records, so Normalize a time.Time to UTC. Use struct{} for
// an entity with one record.
//
// V is any type that Codec keeps; package codec has the rules. With LocalOnly it is any type.
type Spec[K comparable, V any] struct {
	// Name is the entity's segment in keys, under the rules for Config.Service.
	// "gen" and "lease" are reserved. Invalidations reach other builds only while the entity keeps
	// its Name, its scopes and the way its ids are written.
	Name string

	// Version is for a change that the shape hash cannot see: seconds became minutes, an enum was
	// renumbered, a normalizer changed. Raising it gives the entity new keys.
	Version int

	// VersionNote says why Version was last raised. It appears in the manifest only.
	VersionNote string

	// TTL is how long a value stays fresh, from the end of its load. A value that was built from other
	// entries expires no later than they do. A loader can replace the TTL with [SetTTL].
	TTL time.Duration

	// Scope holds the dimensions that are part of a record's identity, such as the tenant.
	// [Cache.InvalidateScope] drops all that is under one of their values.
	Scope []*keyspace.Dimension

	// Vary holds the dimensions that make variants of one record, such as the locale.
	// Invalidating the record drops them all. Scope and Vary may hold 16 dimensions together.
	Vary []*keyspace.Dimension

	// Codec encodes values. nil means [codec.Msgpack].
	Codec codec.Codec

	// Load reads one record from the source, or returns [ErrNotFound]; a nil V is a value like any
	// other. Any other error, or a panic, fails the read and is not cached.
	//
	// Its context has the first caller's values, but not its cancellation, so it may outlive that caller.
	// Other callers get the result, unless Load reads a value of that context that is not in Scope or Vary.
	//
	// Entries read through that context become dependencies of the result. Passing on the
	// ErrNotFound of one says that this record does not exist either.
	Load func(ctx context.Context, id K) (V, error)

	// LoadMany reads several records. An id that it leaves out is not found. What it reads through
	// its context, and its tags and TTL, apply to all its results.
	// Either loader serves both Get and GetMany. With neither, use GetOrLoad or Set.
	LoadMany func(ctx context.Context, ids []K) (map[K]V, error)

	// Validate, if not nil, is asked about a value from either tier, and one that fails is a miss.
	// A loaded value that fails is returned, but not stored.
	Validate func(V) error

	// Normalize, if not nil, is applied to an id before keys, loads and invalidations.
	Normalize func(K) K

	// NotFoundTTL is how long the absence of a record is cached. 0 does not cache it.
	NotFoundTTL time.Duration

	// StaleWhileRevalidate is how long after it expires a value is still served at once, while it
	// is refreshed in the background. An invalidated value never is.
	StaleWhileRevalidate time.Duration

	// StaleIfError is how long after it expires a value stands in for a load that fails. An
	// invalidated value never does. But if the backend is down too, the last local copy that is not
	// known to be invalidated is served, even beyond MaxStaleness, unless AlwaysCheck applies.
	StaleIfError time.Duration

	// SoftTimeout, if positive, is how long a read waits for a load when an expired value could
	// stand in. The load goes on, and is stored. It needs StaleIfError.
	SoftTimeout time.Duration

	// RefreshAhead, if positive, refreshes a value in the background when it is read this close to
	// expiring, and past half its life. It must be shorter than TTL.
	RefreshAhead time.Duration

	// Jitter shortens each TTL by a random fraction up to this, such as 0.1, so that values loaded
	// together do not expire together. It must be under 1.
	Jitter float64

	// LoadTimeout limits a load, and the wait for another instance's. The default is 30 seconds.
	LoadTimeout time.Duration

	// MaxConcurrentLoads, if positive, limits the entity's loads that run at once on this instance.
	// Others wait their turn, within LoadTimeout. Do not set it on two entities whose loaders read
	// each other: they could block each other until then.
	MaxConcurrentLoads int

	// StoreOnSecondUse is for ids such as search text, most of which never repeat. An id is stored
	// only when this instance is asked for it again, and until then leaves nothing in the backend.
	StoreOnSecondUse bool

	// MaxNewKeysPerSecond, if positive, limits how many new keys this instance stores each second.
	// Results beyond it are returned, but not stored.
	MaxNewKeysPerSecond int

	// AlwaysCheck checks with the backend on every read, so that another instance's invalidation
	// holds at once. That takes one round trip. It extends to what the loader reads, and to all that
	// is built from the entity.
	AlwaysCheck bool

	// Shared says that callers never modify a value, so that they may share one instead of each
	// getting a copy.
	Shared bool

	// Tags, if not nil, returns tags that follow from the id and the dimensions, such as those of
	// sqlwatch.Rows. Unlike tags from [Tag], they are known before the load, so they cost no round trip,
	// and other tags' invalidations never keep a result from being stored. A stored entry that lacks one
	// of them is a miss. Tags is not called on a local hit. If Tags is set, [Entity.Set] only invalidates.
	Tags func(ctx context.Context, id K) []string

	// LocalOnly keeps values in the process, so that V can be anything: a template, a policy engine, a
	// client. Callers share one value, as under Shared, and each instance loads its own. Invalidations
	// and dependencies work across instances as usual. Nothing closes a value that leaves the cache.
	LocalOnly bool

	// Size returns the bytes that a LocalOnly value counts against Config.LocalBytes. nil means 4 KiB.
	Size func(V) int

	// HideIDs puts a keyed digest of each id in key names, for ids such as email addresses. It needs
	// Encryption.IDKey. A build that hides ids and one that does not miss each other's invalidations of a
	// record. So give the entity a new Name when you set it, and invalidate under both names until the
	// old build is gone.
	HideIDs bool

	// NoVerify leaves the entity out of Config.Verify and of the comparisons of [ModeShadow], for
	// values that change by themselves.
	NoVerify bool

	// Equal, if not nil, says whether a cached value is as good as a loaded one, for Config.Verify
	// and ModeShadow. It must not modify either value. If it is nil, every stored field is compared,
	// and a LocalOnly entity is not verified.
	Equal func(cached, loaded V) bool
}

// Define adds an entity to c. It refuses bad options, and types that would lose data, with an
// error that names the field.
func Define[K comparable, V any](c *Cache, spec Spec[K, V]) (*Entity[K, V], error) {
	table, err := spec.define(c)
	if err != nil {
		return nil, fmt.Errorf("cache: entity %q: %w", spec.Name, err)
	}
	return &Entity[K, V]{table}, nil
}

func (s *Spec[K, V]) define(c *Cache) (*engine.Table[K, V], error) {
	if c == nil {
		return nil, errors.New("the Cache is nil")
	}
	if s.TTL == 0 {
		return nil, errors.New("field TTL is required: every key must expire")
	}
	def := engine.Definition[K, V]{
		Policy: instance.Policy{
			Kind: "entity", Name: s.Name, Version: s.Version, VersionNote: s.VersionNote,
			Scope: slices.Clone(s.Scope), Vary: slices.Clone(s.Vary),
			TTL: s.TTL, Jitter: s.Jitter, NotFoundTTL: s.NotFoundTTL,
			StaleWhileRevalidate: s.StaleWhileRevalidate, StaleIfError: s.StaleIfError,
			SoftTimeout: s.SoftTimeout, RefreshAhead: s.RefreshAhead,
			LoadTimeout: s.LoadTimeout, MaxConcurrentLoads: s.MaxConcurrentLoads,
			StoreOnSecondUse: s.StoreOnSecondUse, MaxNewKeysPerSecond: s.MaxNewKeysPerSecond,
			AlwaysCheck: s.AlwaysCheck, Shared: s.Shared || s.LocalOnly, LocalOnly: s.LocalOnly, HideIDs: s.HideIDs,
		},
		Load: s.Load, LoadMany: s.LoadMany, Validate: s.Validate, Normalize: s.Normalize, Tags: s.Tags,
	}
	if err := s.chooseCoder(&def); err != nil {
		return nil, err
	}
	def.Diff = s.diff(def.Diff)
	return engine.Define(instance.Of(c), def)
}

// chooseCoder sets the fields of def that say how values are stored.
func (s *Spec[K, V]) chooseCoder(def *engine.Definition[K, V]) error {
	switch {
	case s.LocalOnly && s.Codec != nil:
		return errors.New("field Codec has no use with LocalOnly, whose values are never encoded")
	case s.LocalOnly:
		def.Codec = "local-only"
		def.Coder = localCoder[V]{size: s.Size}
		return nil
	case s.Size != nil:
		return errors.New("field Size needs LocalOnly; the codec measures other values")
	case s.Codec == nil:
		s.Codec = codec.Msgpack{}
	}
	if err := instance.CheckNotNilPointer("Codec", s.Codec); err != nil {
		return err
	}
	plan, err := codec.For[V](s.Codec)
	if err != nil {
		return err
	}
	def.Codec = s.Codec.Name()
	def.Coder = plan
	def.Changed = plan.Changed
	def.Diff = plan.Diff
	return nil
}

// diff returns the function by which verification compares two values, or nil if it is not to.
// byField is the codec's comparison, and is nil for a LocalOnly entity.
func (s *Spec[K, V]) diff(byField func(a, b V) (string, bool)) func(cached, loaded V) (path string, differ bool) {
	switch {
	case s.NoVerify:
		return nil
	case s.Equal == nil:
		return byField
	}
	return func(cached, loaded V) (string, bool) {
		if s.Equal(cached, loaded) {
			return "", false
		}
		if byField != nil {
			if path, differ := byField(cached, loaded); differ {
				return path, true
			}
		}
		return ".", true
	}
}
