package cache_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
)

// onBackend gives a node b in place of its wire.
func onBackend(b backend.Backend, maxStaleness time.Duration) func(*cache.Config) {
	return func(cfg *cache.Config) {
		if cfg.Backend != nil {
			_ = cfg.Backend.Close()
		}
		cfg.Backend, cfg.MaxStaleness = b, maxStaleness
	}
}

// A carelessBackend says that it watches keys whether or not anyone listens.
type carelessBackend struct{ wireBackend }

func newCarelessBackend(f *fleet) backend.Pusher {
	return carelessBackend{wireBackend{&wire{t: f.t, inner: f.store.Open()}}}
}

func (b carelessBackend) Listen(l backend.Listener) { b.w.inner.Listen(l) }

func (b carelessBackend) Do(ctx context.Context, ops []backend.Op) {
	b.wireBackend.Do(ctx, ops)
	for i, op := range ops {
		ops[i].Watched = op.Kind == backend.Watch && op.OK
	}
}

// wantChangeSeen caches a record on the readers, and checks that they see a change after wait.
func wantChangeSeen(t *testing.T, f *fleet, wait func(), readers ...*node) {
	t.Helper()
	db, ctx := new(origin), t.Context()
	var entities []*revEntity
	for _, n := range readers {
		e := defineOn(n, revSpec{Load: db.load})
		wantGet(ctx, t, e, 1, 0)
		wantGet(ctx, t, e, 1, 0)
		entities = append(entities, e)
	}
	db.set(1, 1)
	noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
	wait()
	for _, e := range entities {
		wantGet(ctx, t, e, 1, 1)
	}
}

func TestPushesAreTrustedOnlyByTheirListener(t *testing.T) {
	aSecond := func() { elapse(time.Second + time.Millisecond) }
	for name, open := range map[string]func(*fleet) backend.Pusher{
		"memory":   func(f *fleet) backend.Pusher { return f.store.Open() },
		"careless": newCarelessBackend,
	} {
		t.Run(name+", in a wrapper without Listen", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				n := f.node(onBackend(struct{ backend.Backend }{open(f)}, time.Second))
				wantChangeSeen(t, f, aSecond, n)
				wantEqual(t, "warnings", strings.Count(n.logs.String(), "cannot push"), 1)
			})
		})
		t.Run(name+", in two caches", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				b := open(f)
				wantChangeSeen(t, f, aSecond, f.node(onBackend(b, time.Second)), f.node(onBackend(b, time.Second)))
			})
		})
		t.Run(name+", in a second cache that comes later", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				b, db, ctx := open(f), new(origin), t.Context()
				e := defineOn(f.node(onBackend(b, time.Second)), revSpec{Load: db.load})
				wantGet(ctx, t, e, 1, 0)
				f.node(onBackend(b, time.Second))
				db.set(1, 1)
				noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
				aSecond()
				wantGet(ctx, t, e, 1, 1)
			})
		})
		t.Run(name+", in two caches, and hidden from one", func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				b := open(f)
				wantChangeSeen(t, f, aSecond, f.node(onBackend(b, time.Second)), f.node(onBackend(struct{ backend.Backend }{b}, time.Second)))
			})
		})
	}
}

func TestRedisPushesAreTrustedOnlyByTheirListener(t *testing.T) {
	const maxStaleness = 200 * time.Millisecond
	type passOn struct{ backend.Pusher }
	for name, share := range map[string]func(backend.Pusher) []backend.Backend{
		"in a wrapper without Listen":     func(b backend.Pusher) []backend.Backend { return []backend.Backend{struct{ backend.Backend }{b}} },
		"in two caches":                   func(b backend.Pusher) []backend.Backend { return []backend.Backend{b, b} },
		"in two caches, wrapped for each": func(b backend.Pusher) []backend.Backend { return []backend.Backend{&passOn{b}, &passOn{b}} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := onRedis(t)
			b, err := redis.Open(f.redis.URL(), nil)
			noErr(t, err)
			var readers []*node
			for _, own := range share(b) {
				readers = append(readers, f.node(onBackend(own, maxStaleness)))
			}
			wantChangeSeen(t, f, func() { time.Sleep(maxStaleness) }, readers...)
		})
	}
}
