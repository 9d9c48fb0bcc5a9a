package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memcached"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// StaleIfError serves what may have been invalidated only if the backend is down, and this one is just far away.
func TestAShortDeadlineIsNoOutage(t *testing.T) {
	for name, read := range singleReads {
		for _, timeout := range []time.Duration{250 * time.Millisecond, 45 * time.Millisecond} {
			t.Run(fmt.Sprintf("%s, BackendTimeout %v", name, timeout), func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					db, writer := new(origin), defineOn(f.node(), revSpec{})
					n := f.node(onBackend(unwatchedBackend{distantBackend{f.store.Open(), 30 * time.Millisecond}}, time.Second),
						func(cfg *cache.Config) { cfg.BackendTimeout = timeout })
					e := defineOn(n, revSpec{Load: db.load, StaleIfError: time.Hour})
					wantGet(t.Context(), t, e, 1, 0)
					wantGet(t.Context(), t, e, -1, 0)
					noErr(t, writer.Invalidate(t.Context(), 1, -1))
					elapse(10 * time.Second)

					db.failWith(errSource)
					for range 3 {
						ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
						_, err := read(ctx, e, 1)
						cancel()
						wantIs(t, err, errSource)
					}
				})
			})
		}
	}
}

// An unwatchedBackend cannot push.
type unwatchedBackend struct{ backend.Backend }

func (b unwatchedBackend) Do(ctx context.Context, ops []backend.Op) {
	b.Backend.Do(ctx, ops)
	for i := range ops {
		ops[i].Watched = false
	}
}

// A shardedBackend has lost the server that holds some of its keys.
type shardedBackend struct {
	backend.Pusher
	lost atomic.Pointer[func(key string) bool] // nil while all servers are up
}

var errShardDown = errors.New("connection refused")

func (b *shardedBackend) lose(keys func(string) bool) { b.lost.Store(&keys) }

func (b *shardedBackend) Do(ctx context.Context, ops []backend.Op) {
	for i := range ops {
		if lost := b.lost.Load(); lost != nil && (*lost)(ops[i].Key) {
			ops[i].OK, ops[i].Err = false, errShardDown
		} else {
			b.Pusher.Do(ctx, ops[i:i+1])
		}
	}
}

func (b *shardedBackend) Ping(ctx context.Context) error {
	if b.lost.Load() != nil {
		return errShardDown
	}
	return b.Pusher.Ping(ctx)
}

// A pickyID cannot be marshaled if it is negative.
type pickyID struct{ N int }

func (id pickyID) MarshalText() ([]byte, error) {
	if id.N < 0 {
		return nil, errors.New("negative")
	}
	return fmt.Append(nil, id.N), nil
}

// The manual says to take ErrQueued for success, so it may not stand beside a failure.
func TestErrQueuedHidesNoFailure(t *testing.T) {
	type entity = cache.Entity[pickyID, int]
	for name, call := range map[string]func(context.Context, *fleet, *node, *entity) error{
		"InvalidateTags": func(ctx context.Context, _ *fleet, n *node, _ *entity) error {
			return n.InvalidateTags(ctx, "sale", "")
		},
		"Entity.Invalidate": func(ctx context.Context, _ *fleet, _ *node, e *entity) error {
			return e.Invalidate(ctx, pickyID{1}, pickyID{-1})
		},
		"Invalidate": func(ctx context.Context, _ *fleet, n *node, _ *entity) error {
			return cache.Invalidate(ctx, n.Cache, "item", dims(byTenant), pickyID{-1}, pickyID{1})
		},
		"InvalidateScope": func(ctx context.Context, _ *fleet, n *node, e *entity) error {
			defineOn(n, revSpec{Name: "varied", Vary: dims(byLocale)})
			wantIs(n.t, e.Invalidate(ctx, pickyID{1}), cache.ErrQueued)
			return n.InvalidateScope(ctx, byLocale, "de")
		},
		"Defer, with a second cache that has closed": func(ctx context.Context, f *fleet, n *node, e *entity) error {
			closed := f.node()
			ctx, commit := n.Defer(ctx)
			noErr(n.t, errors.Join(e.Invalidate(ctx, pickyID{1}), closed.InvalidateTags(ctx, "other"), closed.Close()))
			return commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				b, ctx := &shardedBackend{Pusher: f.store.Open()}, byTenant.With(t.Context(), "a")
				spec := cache.Spec[pickyID, int]{Scope: dims(byTenant), Load: func(ctx context.Context, _ pickyID) (int, error) {
					cache.Tag(ctx, "sale")
					return 0, nil
				}}
				n, other := f.node(onBackend(b, time.Hour)), defineOn(f.node(), spec)
				wantGet(ctx, t, other, pickyID{1}, 0)

				b.lose(func(string) bool { return true })
				if err := call(ctx, f, n, defineOn(n, spec)); err == nil || errors.Is(err, cache.ErrQueued) {
					t.Errorf("error = %v, want one that does not match ErrQueued", err)
				}
				b.lost.Store(nil)
				noErr(t, n.Drain(ctx))
				wantCached(ctx, t, other, pickyID{1}, false) // the good target was queued all the same
			})
		})
	}
}

func TestOnlyTagsWaitForTheServerThatHoldsTheirGeneration(t *testing.T) {
	for _, deferred := range []bool{false, true} {
		t.Run(fmt.Sprint("in one commit ", deferred), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				b, db := &shardedBackend{Pusher: f.store.Open()}, new(origin)
				n, reader := f.node(onBackend(b, time.Hour)), f.node()
				items, tagged := defineOn(reader, revSpec{Load: db.load}), defineOn(reader, revSpec{Name: "tagged", Load: db.tagged("sale")})
				wantGet(t.Context(), t, items, 1, 0)
				wantGet(t.Context(), t, tagged, 1, 0)

				b.lose(func(key string) bool { return strings.HasSuffix(key, ":gen:tags") })
				elapse(5 * time.Second)
				ctx, commit := t.Context(), func() error { return nil }
				if deferred {
					ctx, commit = n.Defer(ctx)
				}
				wantIs(t, errors.Join(n.InvalidateTags(ctx, "sale"), defineOn(n, revSpec{}).Invalidate(ctx, 1), commit()), cache.ErrQueued)
				elapse(5 * time.Second)
				wantCached(t.Context(), t, items, 1, false)
				wantCached(t.Context(), t, tagged, 1, true) // a tag may not be deleted before gen:tags is

				b.lost.Store(nil)
				noErr(t, n.Drain(t.Context()))
				wantCached(t.Context(), t, tagged, 1, false)
			})
		})
	}
}

// recovered runs f as a server's recovery middleware would.
func recovered(f func()) {
	defer func() { _ = recover() }()
	f()
}

func TestAPanicInTheBackendWedgesNoKey(t *testing.T) {
	for step, match := range map[string]opMatch{
		"generations": opOn(backend.Add, ":gen:all"), "lookup": entryRead, "claim": opOn(backend.Add, ":lease:"), "store": entryWrite,
	} {
		for name, read := range singleReads {
			t.Run(step+", "+name, func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					n, db, panicked := f.node(), new(origin), false
					e := defineOn(n, revSpec{LoadMany: db.loadMany})
					n.trap(match, func(context.Context, []backend.Op) { panicked = true; panic("a bug in the backend") })
					recovered(func() { _, _ = read(t.Context(), e, 1) })
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
					defer cancel()
					wantGet(ctx, t, e, 1, 0)
					wantEqual(t, "panicked", panicked, true)
				})
			})
		}
	}
}

func TestAPanicInTheBackendLosesNoInvalidation(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		e, other := defineOn(n, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
		wantGet(ctx, t, e, 1, 0)
		db.set(1, 1)
		for range 2 { // the second is in the replay
			n.trap(opOn(backend.Delete, ":gen:record:"), func(context.Context, []backend.Op) { panic("a bug in the backend") })
		}
		recovered(func() { _ = e.Invalidate(ctx, 1) })
		wantGet(ctx, t, e, 1, 1)
		noErr(t, n.Drain(ctx))
		wantGet(ctx, t, other, 1, 1)
	})
}

func TestATypedNilIsAnErrorThatNamesItsField(t *testing.T) {
	for _, c := range []struct {
		field string
		cfg   cache.Config
	}{
		{"Backend", cache.Config{Backend: (*redis.Backend)(nil)}},
		{"Backend", cache.Config{Backend: (*memcached.Backend)(nil)}},
		{"Backend", cache.Config{Backend: (*memory.Backend)(nil)}},
		{"MeterProvider", cache.Config{MeterProvider: (*metricnoop.MeterProvider)(nil)}},
		{"TracerProvider", cache.Config{TracerProvider: (*tracenoop.TracerProvider)(nil)}},
	} {
		c.cfg.Service = "shop"
		_, err := cache.New(c.cfg)
		wantMention(t, err, c.field)
	}
	_, err := cache.Define((&fleet{t: t}).node().Cache, revSpec{Name: "item", TTL: time.Hour, Codec: (*codec.JSON)(nil)})
	wantMention(t, err, "Codec")
}
