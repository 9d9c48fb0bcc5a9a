package engine

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// A LoadFunc loads one value. An error that matches ErrNotFound says that there is none.
type LoadFunc[K comparable, V any] func(ctx context.Context, id K, l *Load[V]) (V, error)

// A Request says how one read differs from a plain Get. The zero value is a plain Get.
type Request[K comparable, V any] struct {
	// Load, if not nil, stands in for the table's loaders.
	Load LoadFunc[K, V]

	// Inline runs Load on the caller's goroutine and under its context, with no timeout, so that it
	// can stream to the caller. A panic frees the waiters and goes on up the stack. If Load fails
	// after the caller has left, a waiter takes over. An inline caller waits for the loads of
	// others for LoadTimeout in all, and then runs its own.
	Inline bool

	// Refresh loads in the background for an Inline request, after the caller may have gone.
	// If it is nil, such a request is never served stale while revalidating.
	Refresh LoadFunc[K, V]

	// RefreshLater leaves it to the caller to run Refresh, on its own goroutine: see Result.Refresh.
	RefreshLater bool

	// Verify loads in the background for an Inline request, to check a hit. If it is nil, none is checked.
	Verify LoadFunc[K, V]

	// Credentials says that the request has cookies or credentials, or may have. If its handler sets a
	// dimension, the result is then not shared, unless the key has an identity.
	Credentials bool

	// ClaimedIdentity says that the key's identity is only the client's word, so that it excuses nothing.
	ClaimedIdentity bool

	// Aliases are other ids of the table. Invalidating one of them drops this entry too.
	Aliases []K

	// Terms, if not nil, says when a value may be served, in place of the table's policy. It is
	// also asked about the result of another caller's load, and if that will not do, this caller
	// runs its own at once. It must not modify the value, and may run on another goroutine.
	Terms func(v V) Terms

	// Peek never loads. On a miss the result's Source is None, with no error.
	Peek bool

	// Warm stores an id whatever the limits on new keys say, and takes no stale value.
	Warm bool

	// AfterHit says that Hit has just missed, so that the local tier counts one use and not two.
	AfterHit bool

	direct bool // it goes around the cache
}

// Terms count from the moment that a value expires.
type Terms struct {
	Grace           time.Duration // it is served as it is until then; negative to demand time to spare
	WhileRevalidate time.Duration // it is served until then, and refreshed in the background
	IfError         time.Duration // it is served until then if its load fails

	// Uncounted says that the caller takes the value only to look at it, so that it is no read.
	Uncounted bool
}

// A Source says where a read's result came from, and a Miss why no tier had one to serve.
type (
	Source = metrics.Source
	Miss   = metrics.Miss
)

// The sources and the kinds of miss, as package metrics describes them.
const (
	None        = metrics.None
	Local       = metrics.Local
	Remote      = metrics.Remote
	Loaded      = metrics.Loaded
	Joined      = metrics.Joined
	Stale       = metrics.Stale
	Bypassed    = metrics.Bypassed
	Absent      = metrics.Absent
	Expired     = metrics.Expired
	Invalidated = metrics.Invalidated
	Damaged     = metrics.Damaged
)

// A Result is what a read gives. Source and the rest are set with a load's error and with ErrNotFound too.
type Result[V any] struct {
	Value  V
	Source Source
	TTL    time.Duration // until it expires; negative if it has
	Age    time.Duration // since its load ended
	Stored bool          // a load gave it, and it is now in every tier that the cache has

	NotStored metrics.Reason // why a load gave it and it is not; 0 for an error or an absence that is never stored

	// Refresh is set under Request.RefreshLater, if the value is due a refresh that no other caller
	// has undertaken. Call it once, after using the value. If that takes over a second, another may take over.
	Refresh func()
}
