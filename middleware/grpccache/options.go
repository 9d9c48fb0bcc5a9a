package grpccache

import (
	"time"

	"github.com/lamina/lamina/keyspace"
)

// Options configure [Interceptors].
type Options struct {
	// Methods are the methods to cache, by full name: "/catalog.v1.Catalog/GetProduct".
	// Calls of any other pass through.
	Methods map[string]Method

	// Bind sets dimensions from metadata, for every call, whether its method is cached or not.
	Bind []Binding
}

// A Method says how one method is cached. It needs a TTL, and either Public or an Identity dimension.
type Method struct {
	// Version is for a change that the descriptors do not show, such as a field with a new meaning.
	// Raising it gives the method new keys.
	Version int

	// VersionNote says why Version was last raised. It appears in the manifest only.
	VersionNote string

	// TTL is how long a reply stays fresh, from the end of its call.
	TTL time.Duration

	// Scope holds the dimensions that are part of a request's identity, such as the tenant.
	// Cache.InvalidateScope drops all that is under one of their values.
	Scope []*keyspace.Dimension

	// Vary holds the dimensions that make variants of one reply, such as the locale.
	// Invalidating the request drops them all.
	Vary []*keyspace.Dimension

	// Public says that a reply is the same whoever asks. Without it, Scope or Vary must hold an
	// Identity dimension.
	Public bool

	// IgnoreFields names request fields that do not affect the reply, and are left out of the key:
	// "request_id", or "trace.span_id" inside a message. The handler still gets them.
	IgnoreFields []string

	// OmitMetadata names header and trailer entries that belong to one call, such as "x-request-id".
	// They reach the caller whose call ran, and are neither stored nor shared.
	// "authorization" and "set-cookie" are always treated so.
	OmitMetadata []string

	// UnkeyedMetadata names metadata that replies do not depend on, for the keys that hold a call's
	// metadata; the package comment says which do. A name that ends in * is a prefix, as in "x-debug-*".
	// Only a whole name excuses an entry that is named like a credential. The server still gets them all.
	// The metadata of common tracers and balancers needs no listing.
	UnkeyedMetadata []string

	// IgnoreCredentials says that a client gets the same reply whatever credentials it presents, so that
	// its key needs none of them. It has no effect on a server.
	IgnoreCredentials bool

	// AllowBypass lets the callers of a server ask for a bypass; see [StatusKey].
	AllowBypass bool

	// MaxResponseBytes limits the memory that a reply takes, or all the messages of a stream, with
	// the metadata. A larger one is sent, but not stored. The default is 4 MiB.
	// cache.Config.MaxValueBytes applies too.
	MaxResponseBytes int

	// NotFoundTTL is how long a NotFound status is cached, with its message and details.
	// 0 does not cache it. The handler must return that code itself: gRPC sends a bare
	// cache.ErrNotFound as Unknown.
	NotFoundTTL time.Duration

	// StaleWhileRevalidate is how long after it expires a reply is still served at once, while the
	// call is repeated in the background. An invalidated reply never is.
	StaleWhileRevalidate time.Duration

	// StaleIfError is how long after it expires a reply stands in for a call that fails with
	// Unavailable, Internal, Unknown, DataLoss, Aborted, ResourceExhausted, DeadlineExceeded or
	// Canceled. Any other code is an answer, and reaches the caller. An invalidated reply never stands in.
	StaleIfError time.Duration

	// LoadTimeout limits the wait for an equal call, a background refresh, and a client's call on a
	// miss. A server's handler runs under its caller's deadline instead, unless OutliveCaller is set.
	// The default is 30 seconds, and 1 second for a stream. Once a stream has run this long, equal
	// calls do not wait for each other.
	LoadTimeout time.Duration

	// OutliveCaller lets a server's unary handler finish after its caller has left, so that the calls
	// that wait for it get its reply. The handler then runs under LoadTimeout, and not under its
	// caller's deadline. Without it, each caller that leaves makes a waiting call start again.
	OutliveCaller bool

	// MaxConcurrentLoads, if positive, limits the method's misses that run at once on this instance.
	// Others wait their turn. A stream gives up its turn after LoadTimeout.
	MaxConcurrentLoads int

	// StoreOnSecondUse is for requests such as searches, most of which never repeat. A reply is
	// stored only when this instance is asked for it again.
	StoreOnSecondUse bool

	// MaxNewKeysPerSecond, if positive, limits how many new keys this instance stores each second.
	// Replies beyond it are sent, but not stored.
	MaxNewKeysPerSecond int

	// AlwaysCheck checks with the backend on every call, so that another instance's invalidation
	// holds at once.
	AlwaysCheck bool

	// NoVerify leaves the method out of cache.Config.Verify and of the comparisons of cache.ModeShadow,
	// for replies that change by themselves, or a handler that cannot run after its call has ended.
	NoVerify bool
}

const (
	defaultMaxResponseBytes = 4 << 20
	defaultLoadTimeout      = 30 * time.Second
	// defaultStreamWait is short because nothing tells a slow stream from one that never ends.
	defaultStreamWait = time.Second
)
