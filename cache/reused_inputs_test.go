package cache_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// A pageCursor is an id that holds a pointer.
type pageCursor struct{ page *int }

func (c pageCursor) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(*c.page)), nil }

type listingID struct {
	Name   string
	Cursor pageCursor
}

type ownerKey struct{}

// byOwner takes its value from the application's own context value, unless With has set one.
var byOwner = keyspace.NewDimension("owner", &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
	owner, ok := ctx.Value(ownerKey{}).(string)
	return owner, ok
}})

// A pooledRequest is a context that its framework uses again for the next request, as gin does.
// Its strings point into buffers that are used again too, as fiber's do.
type pooledRequest struct {
	context.Context
	mu    sync.Mutex
	owner string

	ownerBuffer, nameBuffer []byte
	page                    int
	ids                     []listingID
}

func newPooledRequest(ctx context.Context) *pooledRequest {
	r := &pooledRequest{Context: ctx, ownerBuffer: []byte("a"), nameBuffer: []byte("x"), page: 1}
	r.owner = unsafe.String(&r.ownerBuffer[0], 1)
	r.ids = []listingID{{unsafe.String(&r.nameBuffer[0], 1), pageCursor{&r.page}}}
	return r
}

func (r *pooledRequest) Value(key any) any {
	if key != (ownerKey{}) {
		return r.Context.Value(key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owner
}

// A reuse is one way in which the next request overwrites the inputs of a call.
type reuse struct {
	with      bool // the owner is set by Dimension.With, and not read by From
	overwrite func(*pooledRequest)
}

var reuses = map[string]reuse{
	"the context": {overwrite: func(r *pooledRequest) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.owner = "b"
	}},
	"the buffer that From reads": {overwrite: func(r *pooledRequest) { r.ownerBuffer[0] = 'b' }},
	"the buffer given to With":   {with: true, overwrite: func(r *pooledRequest) { r.ownerBuffer[0] = 'b' }},
	"the buffer of the id":       {overwrite: func(r *pooledRequest) { r.nameBuffer[0] = 'y' }},
	"what the id points to":      {overwrite: func(r *pooledRequest) { r.page = 2 }},
	"the slice of ids":           {overwrite: func(r *pooledRequest) { r.ids[0] = listingID{"y", pageCursor{new(2)}} }},
}

func (u reuse) context(r *pooledRequest) context.Context {
	if u.with {
		return byOwner.With(r, r.owner)
	}
	return r
}

type (
	listingSpec   = cache.Spec[listingID, string]
	listingEntity = cache.Entity[listingID, string]
)

// listings is a source whose values name the inputs that it sees at the end of a load, which takes a second.
// It reads the owner twice: by itself, and through another entity.
type listings struct {
	owners   *cache.Entity[int, string]
	mu       sync.Mutex
	revision int
}

func newListings(n *node) *listings {
	return &listings{owners: defineOn(n, cache.Spec[int, string]{
		Name: "owner", Scope: dims(byOwner),
		Load: func(ctx context.Context, _ int) (string, error) {
			owner, _ := byOwner.Value(ctx)
			return owner, nil
		},
	})}
}

func (l *listings) load(ctx context.Context, id listingID) (string, error) {
	time.Sleep(time.Second)
	owner, _ := byOwner.Value(ctx)
	nested, err := l.owners.Get(ctx, 0)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revision++
	return fmt.Sprintf("%s %s %s %d #%d", owner, nested, id.Name, *id.Cursor.page, l.revision), err
}

func (l *listings) loadMany(ctx context.Context, ids []listingID) (values map[listingID]string, err error) {
	values = make(map[listingID]string)
	for _, id := range ids {
		if values[id], err = l.load(ctx, id); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func firstListing() listingID { return listingID{"x", pageCursor{new(1)}} }

// wantFirstListing checks what is cached for the inputs that a pooledRequest starts with.
func wantFirstListing(t *testing.T, e *listingEntity, want string) {
	t.Helper()
	got, _, err := e.Peek(byOwner.With(t.Context(), "a"), firstListing())
	noErr(t, err)
	wantEqual(t, "the cached value", got, want)
}

func TestALoadThatOutlivesItsCallerOwnsItsInputs(t *testing.T) {
	get := func(ctx context.Context, e *listingEntity, ids []listingID) { _, _ = e.Get(ctx, ids[0]) }
	getMany := func(ctx context.Context, e *listingEntity, ids []listingID) { _, _ = e.GetMany(ctx, ids) }
	warm := func(ctx context.Context, e *listingEntity, ids []listingID) {
		_, _ = e.Warm(ctx, slices.Values(ids), nil)
	}
	for callName, c := range map[string]struct {
		spec listingSpec
		many bool          // the entity has LoadMany, and no Load
		age  time.Duration // of the entry that is there, if any is
		call func(context.Context, *listingEntity, []listingID)
	}{
		"Get gives up":                   {call: get},
		"GetMany gives up":               {call: getMany},
		"GetMany gives up on LoadMany":   {call: getMany, many: true},
		"Warm gives up":                  {call: warm},
		"Warm gives up on LoadMany":      {call: warm, many: true},
		"Get starts a refresh":           {call: get, age: 90 * time.Second, spec: listingSpec{StaleWhileRevalidate: time.Hour}},
		"GetMany starts a refresh":       {call: getMany, many: true, age: 90 * time.Second, spec: listingSpec{StaleWhileRevalidate: time.Hour}},
		"Get refreshes ahead":            {call: get, age: 50 * time.Second, spec: listingSpec{RefreshAhead: 20 * time.Second}},
		"Get passes its SoftTimeout":     {call: get, age: 90 * time.Second, spec: listingSpec{StaleIfError: time.Hour, SoftTimeout: time.Millisecond}},
		"GetMany passes its SoftTimeout": {call: getMany, age: 90 * time.Second, spec: listingSpec{StaleIfError: time.Hour, SoftTimeout: time.Millisecond}},
	} {
		for reuseName, u := range reuses {
			t.Run(callName+", and "+reuseName+" is reused", func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					define := func() *listingEntity {
						n, spec := f.node(), c.spec
						source := newListings(n)
						if spec.TTL, spec.Scope = time.Minute, dims(byOwner); c.many {
							spec.LoadMany = source.loadMany
						} else {
							spec.Load = source.load
						}
						return defineOn(n, spec)
					}
					e, want := define(), "a a x 1 #1"
					if c.age > 0 {
						wantGet(byOwner.With(t.Context(), "a"), t, e, firstListing(), want)
						want = "a a x 1 #2"
						elapse(c.age)
					}
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
					defer cancel()
					r := newPooledRequest(ctx)
					c.call(u.context(r), e, r.ids)
					u.overwrite(r)
					elapse(2 * time.Second)
					wantFirstListing(t, e, want)
					wantFirstListing(t, define(), want)
				})
			})
		}
	}
}

func TestWritesOwnTheirInputs(t *testing.T) {
	for name, u := range reuses {
		setUp := func(t *testing.T, f *fleet) (*node, *listingEntity, *pooledRequest) {
			n := f.node()
			return n, defineOn(n, listingSpec{Scope: dims(byOwner), Load: newListings(n).load}), newPooledRequest(t.Context())
		}
		t.Run("Set, and "+name+" is reused", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				n, _, r := setUp(t, f)
				e := defineOn(n, listingSpec{Name: "unloaded", Scope: dims(byOwner)})
				ctx := u.context(r)
				noErr(t, e.Set(ctx, r.ids[0], "set"))
				synctest.Wait()
				u.overwrite(r)
				n.wantTrips(0, func() { wantFirstListing(t, e, "set") })
				wantCached(u.context(r), t, e, r.ids[0], false)
			})
		})
		t.Run("Defer, and "+name+" is reused before the commit", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				n, e, r := setUp(t, f)
				wantGet(byOwner.With(t.Context(), "a"), t, e, firstListing(), "a a x 1 #1")
				ctx, commit := n.Defer(u.context(r))
				noErr(t, e.Invalidate(ctx, r.ids...))
				u.overwrite(r)
				noErr(t, commit())
				wantFirstListing(t, e, "")
			})
		})
	}
}

// A loader may read the application's context value itself, and may set it to read another owner's entry.
func TestALoaderSeesWhatFromReads(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n := f.node()
		owners := newListings(n).owners
		e := defineOn(n, cache.Spec[int, string]{Scope: dims(byOwner), Load: func(ctx context.Context, id int) (string, error) {
			time.Sleep(time.Second)
			other, err := owners.Get(context.WithValue(ctx, ownerKey{}, "c"), id)
			return fmt.Sprint(ctx.Value(ownerKey{}), " ", other), err
		}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		r := newPooledRequest(ctx)
		wantGetErr(r, t, e, 1, context.DeadlineExceeded)
		reuses["the context"].overwrite(r)
		wantGet(byOwner.With(t.Context(), "a"), t, e, 1, "a c")
	})
}
