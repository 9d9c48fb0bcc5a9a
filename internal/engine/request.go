package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
)

// A LoadFunc loads one value. An error that matches ErrNotFound says that there is none.
type LoadFunc[K comparable, V any] func(ctx context.Context, id K, l *Load[V]) (V, error)

// Serve is the one call of a middleware. Result.Outcome says what happened.
//
// It first offers a fresh local entry, and the time until that expires, to accept, which must not modify it.
// A nil accept takes any. Otherwise it calls request, so that a hit builds nothing that a miss needs. If that
// returns false, or is nil, the outcome is Missed. own holds the values of the middleware's own dimensions.
func (t *Table[K, V]) Serve(
	ctx context.Context, id K, accept func(V, time.Duration) bool, request func() (Request[K, V], bool), own ...string,
) (Result[V], error) {
	it, parent, now := t.hit(ctx, id, own, true)
	if it != nil && (accept == nil || accept(it.Content.value, it.Fresh-now)) {
		return t.takeHit(it, parent, now)
	}
	return t.serveMiss(ctx, id, request, own)
}

func (t *Table[K, V]) serveMiss(
	ctx context.Context, id K, request func() (Request[K, V], bool), own []string,
) (Result[V], error) {
	c := call[K, V]{purpose: serving}
	wanted := false
	if request != nil {
		c.req, wanted = request()
	}
	if !wanted {
		return Result[V]{Outcome: Missed}, nil
	}
	if c.req.Context != nil {
		ctx = c.req.Context
	}
	wants := [1]want[K, V]{{id: id}}
	t.readOne(ctx, &c, own, &wants)
	switch w := &wants[0]; {
	case w.Outcome == Ran:
	case w.err == nil && w.Source == None:
		w.Outcome = Missed
	case w.err == nil:
	case HasEnded(ctx):
		w.Outcome = Cancelled
		t.Cancelled(ctx)
	case w.Source == None || errors.Is(w.err, remote.ErrClosed):
		w.Outcome = Skipped
		instance.EnvOf(ctx).Running().Doubt()
	}
	return wants[0].Result, wants[0].err
}

// An Outcome says what happened in a call of Serve.
type Outcome uint8

// The outcomes.
const (
	Served    Outcome = iota // the value or the error is a tier's, or comes from another caller's load
	Ran                      // this caller's Load was called; the value is its result, or stands in for its error
	Skipped                  // the error kept the cache out of it: call Skip, and run the handler
	Cancelled                // the context ended first; a load around the call is not stored
	Missed                   // no tier had a value, and no load was asked for
)

// A Purpose says what a read is for.
type Purpose uint8

// The purposes.
const (
	Reading    Purpose = iota
	Peeking            // it never loads; on a miss the result's Source is None, with no error
	Warming            // it stores whatever the limits on new keys say, and takes no stale value
	serving            // it is a middleware's
	refreshing         // it is in the background, and nobody waits for it
)

// Read returns the value of id, and where that came from. It uses the table's loaders.
func (t *Table[K, V]) Read(ctx context.Context, id K, purpose Purpose) (Result[V], error) {
	wants := [1]want[K, V]{{id: t.normalize(id)}}
	if it, parent, now := t.hit(ctx, wants[0].id, nil, false); it != nil {
		return t.takeHit(it, parent, now)
	}
	t.readOne(ctx, &call[K, V]{purpose: purpose, req: Request[K, V]{Peek: purpose == Peeking}}, nil, &wants)
	return wants[0].Result, wants[0].err
}

// A Request says how a middleware's read goes on after the local tier has missed.
type Request[K comparable, V any] struct {
	Load LoadFunc[K, V]

	// Context, if not nil, stands in for the call's from here on.
	Context context.Context

	// Inline runs Load on the caller's goroutine and under its context, with no timeout, so that it
	// can stream to the caller. A panic frees the waiters and goes on up the stack. If Load fails
	// after the caller has left, a waiter takes over. An inline caller waits for the loads of
	// others for LoadTimeout in all, and then runs its own.
	Inline bool

	// Refresh loads in the background, after the caller may have gone.
	// If it is nil, the request is never served stale while revalidating.
	Refresh LoadFunc[K, V]

	// RefreshLater leaves it to the caller to run Refresh, on its own goroutine: see Result.Refresh.
	RefreshLater bool

	// Verify loads in the background, to check a hit. If it is nil, none is checked.
	Verify LoadFunc[K, V]

	// Credentials says that the request has cookies or credentials, or may have. If its handler sets a
	// dimension, the result is then not shared, unless the key has an identity.
	Credentials bool

	// ClaimedIdentity says that the key's identity is only the client's word, so that it excuses nothing.
	ClaimedIdentity bool

	// KeyedValue names a context value that the key accounts for, so that the handler may read it.
	KeyedValue string

	// UnkeyedPart, if not nil, is what the key lacks of that value. It is a premise if the handler reads the value.
	UnkeyedPart *ambient.Part

	// Outbound says that Load calls another service, and so is not expected to query the database.
	Outbound bool

	// Aliases are other ids of the table. Invalidating one of them drops this entry too.
	Aliases []K

	// Terms, if not nil, says when a value may be served, in place of the table's policy. It is
	// also asked about the result of another caller's load, and if that will not do, this caller
	// runs its own at once. It must not modify the value, and may run on another goroutine.
	Terms func(v V) Terms

	// Peek loads nothing.
	Peek bool
}

// Terms count from the moment that a value expires.
type Terms struct {
	Grace           time.Duration // it is served as it is until then; negative to demand time to spare
	WhileRevalidate time.Duration // it is served until then, and refreshed in the background
	IfError         time.Duration // it is served until then if its load fails

	// Uncounted says that the caller takes the value only to look at it, so that it is no read.
	Uncounted bool
}

// A Source says where a read's result came from.
type Source = metrics.Source

// A Miss says why no tier had a result to serve.
type Miss = metrics.Miss

// The sources, as package metrics describes them.
const (
	None     = metrics.None
	Local    = metrics.Local
	Remote   = metrics.Remote
	Loaded   = metrics.Loaded
	Joined   = metrics.Joined
	Stale    = metrics.Stale
	Bypassed = metrics.Bypassed
)

// A Result is what a read gives. Source and the rest are set with a load's error and with ErrNotFound too.
type Result[V any] struct {
	Value   V
	Outcome Outcome
	Source  Source
	TTL     time.Duration // until it expires; negative if it has
	Age     time.Duration // since its load ended
	Stored  bool          // a load gave it, and it is now in every tier that the cache has

	NotStored metrics.Reason // why a load gave it and it is not; 0 for an error or an absence that is never stored

	// Refresh is set under Request.RefreshLater, if the value is due a refresh that no other caller
	// has undertaken. Call it once, after using the value. If that takes over a second, another may take over.
	Refresh func()
}

// uncopied reports whether Value is the loader's own, since the codec cannot copy it.
func (r *Result[V]) uncopied() bool {
	return r.NotStored == metrics.Unencodable || r.NotStored == metrics.ChangedByCodec || r.NotStored == metrics.TooLarge
}
