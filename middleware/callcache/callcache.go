// Package callcache is for writing a caching middleware for a protocol that lamina has none for, such
// as Connect or GraphQL. The middleware turns requests and replies into bytes, and calls [Table.Do].
//
// A reply is an entry like any other. It is kept in both tiers, equal requests that miss together run
// the handler once, and the reply is dropped when a record that its handler read is invalidated.
//
// Unlike an entity's loader, the handler runs on its caller's goroutine and under its context. So it
// may use objects that a framework reuses after the request, and its panic reaches the framework's
// recovery. It never runs in the background, and replies are not verified, even in shadow mode.
//
// The cache knows nothing of the protocol, so the middleware must see to these:
//
//   - All that a reply depends on is in the request's bytes, its header or a dimension. For GraphQL
//     that is the query, the operation's name and the variables.
//   - A check of the client's address or certificate comes first, since a hit skips the handler.
//   - A reply that is for one caller only, such as a GraphQL reply with errors, comes with an error
//     or a call of cache.SetTTL(ctx, 0).
package callcache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// Options configure a [Table]. It needs a Name, a TTL, and either Public or an Identity dimension.
type Options struct {
	// Name is the table's segment in keys, and its entity in statistics, as [cache.Spec.Name].
	Name string

	// Version is for a change in what a reply's bytes mean. Raising it gives the table new keys.
	Version int

	// VersionNote says why Version was last raised. It appears in the manifest only.
	VersionNote string

	// TTL is how long a reply stays fresh.
	TTL time.Duration

	// Scope and Vary hold the dimensions of the key, as in [cache.Spec].
	Scope, Vary []*keyspace.Dimension

	// Public says that every caller with the same Scope and Vary values may have the same reply.
	// Without Public, Scope or Vary must hold an Identity dimension.
	Public bool

	// UnkeyedHeaders names headers that replies do not depend on, which [Table.DoWithHeader] leaves out of
	// the key. A name that ends in * is a prefix, as in "X-Debug-*". Only a whole name excuses a header that
	// is named like a credential.
	UnkeyedHeaders []string

	// LoadTimeout limits how long a request waits for the handler of an equal request. The request then
	// runs its own handler. The default is 30 seconds.
	LoadTimeout time.Duration
}

// A Table holds replies by their requests. It is safe for concurrent use.
type Table struct {
	table  *engine.Table[requestID, []byte]
	dims   []*ambient.Dimension
	fields fieldkey.Selector
}

// A requestID is a digest, so that no bytes of a request appear in a key. It is part of the stored format.
type requestID [16]byte

func idOf(request []byte) requestID {
	sum := sha256.Sum256(request)
	return requestID(sum[:])
}

// New adds a table to c. It refuses bad options with an error that names the field.
func New(c *cache.Cache, opts Options) (*Table, error) {
	t, err := define(c, opts)
	if err != nil {
		return nil, fmt.Errorf("callcache: table %q: %w", opts.Name, err)
	}
	return t, nil
}

func define(c *cache.Cache, o Options) (*Table, error) {
	dims := ambient.UnwrapAll(slices.Concat(o.Scope, o.Vary))
	switch {
	case c == nil:
		return nil, errors.New("the Cache is nil")
	case o.TTL == 0:
		return nil, errors.New("field TTL is required")
	case !o.Public && !ambient.HasIdentity(dims):
		return nil, errors.New("one caller's reply would reach another; " +
			"put an Identity dimension in Scope or Vary, or set Public if the reply is the same whoever asks")
	}
	unkeyed, err := fieldname.NewList(o.UnkeyedHeaders)
	if err != nil {
		return nil, fmt.Errorf("field UnkeyedHeaders: %w", err)
	}
	plan, err := codec.For[[]byte](codec.Msgpack{})
	if err != nil {
		return nil, err
	}
	table, err := engine.Define(instance.Of(c), engine.Definition[requestID, []byte]{
		Coder: plan,
		Policy: instance.Policy{
			Kind: "entity", Name: o.Name, Version: o.Version, VersionNote: o.VersionNote, Codec: codec.Msgpack{}.Name(),
			Scope: slices.Clone(o.Scope), Vary: slices.Clone(o.Vary), TTL: o.TTL, LoadTimeout: o.LoadTimeout,
		},
	})
	if err != nil {
		return nil, err
	}
	return &Table{table, dims, fieldkey.Selector{
		Unkeyed: unkeyed, Option: "Options.UnkeyedHeaders", Warn: table.Warn, Secrets: table.NewSecrets(),
	}}, nil
}

// A Handler makes the reply to one request.
type Handler = func(context.Context) ([]byte, error)

// Do returns the reply to request, which the caller may keep and change. Requests are equal if their bytes
// are, so the bytes must hold all that the reply depends on, other than dimensions.
//
// If no tier has the reply and no equal request is running, Do calls handler once, and returns what it
// returns. handler must read entities through the context that it is given, and may call [cache.Tag]
// there, or [cache.SetTTL], where 0 keeps the reply to this caller. An error is neither stored nor
// shared: the requests that waited run their own handlers. If the caller leaves, one of them takes over.
// Unless the key has an Identity dimension, a reply is not shared either if handler reads a context
// value that the key lacks, or sets a dimension.
//
// A request that the cache cannot take, as for lack of a dimension, is logged and goes to handler. So
// the only error of Do's own is that of ctx, if it ends while the request waits.
func (t *Table) Do(ctx context.Context, request []byte, handler Handler) ([]byte, error) {
	return t.DoWithHeader(ctx, request, nil, handler)
}

// DoWithHeader is [Table.Do] for a handler that can read the request's header, which the cache cannot watch.
// Requests are equal only if their headers are too, apart from UnkeyedHeaders, those of common browsers, tracers and
// balancers, and credentials if the key has an Identity dimension that code has set. Instances share a reply that a
// password or a short credential keeps apart only if they have a [cache.Encryption] with an IDKey.
func (t *Table) DoWithHeader(
	ctx context.Context, request []byte, header map[string][]string, handler Handler,
) ([]byte, error) {
	id := idOf(request)
	identified := fieldkey.Identified(ctx, t.dims)
	var aliases []requestID
	if fields := t.fields.Append(nil, header, identified); fields != nil {
		aliases = []requestID{id}                          // which Invalidate names
		sum := sha512.Sum512_256(append(fields, id[:]...)) // not idOf's hash, so that no request can stand for this
		id = requestID(sum[:])
	}
	var own *ownReply
	result, err := t.table.Serve(ctx, id, nil, func() (engine.Request[requestID, []byte], bool) {
		own = &ownReply{handler: handler}
		return engine.Request[requestID, []byte]{
			Load: own.load, Inline: true, Aliases: aliases, Credentials: true, ClaimedIdentity: !identified,
		}, true
	})
	switch {
	case result.Outcome == engine.Ran:
		return own.reply, own.err
	case result.Outcome == engine.Cancelled:
		return nil, cmp.Or(ctx.Err(), context.DeadlineExceeded)
	case err == nil:
		return result.Value, nil
	}
	t.table.Skip(ctx, err)
	return handler(ctx)
}

// An ownReply is what a request's own handler has returned.
type ownReply struct {
	handler Handler
	reply   []byte
	err     error
}

func (o *ownReply) load(ctx context.Context, _ requestID, l *engine.Load[[]byte]) ([]byte, error) {
	o.reply, o.err = o.handler(ctx)
	if engine.HasEnded(ctx) {
		return nil, cmp.Or(ctx.Err(), context.DeadlineExceeded) // the handler may have given up halfway
	}
	if o.err != nil {
		l.DoNotStore(metrics.NoStore) // it may be about this caller's credentials or quota
	}
	return o.reply, o.err
}

// Invalidate drops the replies to the requests, in all their variants and versions. It needs only the
// scopes from ctx, and promises what [cache.Entity.Invalidate] does.
func (t *Table) Invalidate(ctx context.Context, requests ...[]byte) error {
	ids := make([]requestID, len(requests))
	for i, request := range requests {
		ids[i] = idOf(request)
	}
	return t.table.Invalidate(ctx, ids...)
}

// InvalidateAll drops all the table's replies, in every scope.
func (t *Table) InvalidateAll(ctx context.Context) error { return t.table.InvalidateAll(ctx) }
