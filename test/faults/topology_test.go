package faults

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memcached"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

// A site is a running topology.
type site struct {
	open    func() backend.Backend
	pushes  bool
	redises []*testserver.RedisServer // that hold keys
	freeze  func() (thaw func())      // of one server that holds keys; nil if there is none
}

func freezing(s *testserver.Server) func() func() {
	return func() func() { s.Freeze(); return s.Thaw }
}

func redisSite(t *testing.T, url string, opts *redis.Options, pushes bool, servers ...*testserver.RedisServer) site {
	return site{func() backend.Backend { return openRedis(t, url, opts) }, pushes, servers, freezing(servers[0].Server)}
}

func openMemcached(t *testing.T, addrs ...string) backend.Backend {
	t.Helper()
	b, err := memcached.Open("memcached://"+strings.Join(addrs, ","), nil)
	must(t, err)
	return b
}

var topologies = map[string]func(t *testing.T) site{
	"standalone": func(t *testing.T) site {
		s := testserver.Redis(t)
		return redisSite(t, s.URL(), nil, true, s)
	},
	"TLS": func(t *testing.T) site {
		s := testserver.RedisTLS(t)
		return redisSite(t, s.URL(), &redis.Options{TLS: s.TLSConfig()}, true, s.RedisServer)
	},
	"Unix": func(t *testing.T) site {
		s := testserver.RedisUnix(t)
		return redisSite(t, s.URL(), nil, true, s)
	},
	"Cluster": func(t *testing.T) site {
		c := testserver.Cluster(t)
		return redisSite(t, c.URL(), nil, true, c.Nodes...)
	},
	"Sentinel": func(t *testing.T) site {
		s := testserver.Sentinel(t)
		return redisSite(t, s.URL(), nil, true, s.Primary())
	},
	"ACL without CLIENT": func(t *testing.T) site {
		s := testserver.Redis(t, user("~shop:* +@all -client")...)
		return redisSite(t, withUser(s.URL(), "app:sesame"), nil, false, s)
	},
	"RESP2": func(t *testing.T) site {
		s := testserver.Redis(t, "--rename-command", "HELLO", "")
		return redisSite(t, s.URL(), nil, false, s)
	},
	"twemproxy": func(t *testing.T) site {
		s := testserver.Redis(t)
		return redisSite(t, testserver.Twemproxy(t, s).URL(), nil, false, s)
	},
	"memcached": func(t *testing.T) site {
		a, b, c := testserver.Memcached(t), testserver.Memcached(t), testserver.Memcached(t)
		return site{open: func() backend.Backend { return openMemcached(t, a.Addr(), b.Addr(), c.Addr()) }, freeze: freezing(a)}
	},
	"memory": func(*testing.T) site {
		store := memory.NewStore()
		return site{open: func() backend.Backend { return store.Open() }, pushes: true}
	},
}

func TestPromisesOnEachTopology(t *testing.T) {
	t.Parallel()
	for name, launch := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := launch(t)
			var monitors []*testserver.Monitor
			for _, server := range s.redises {
				monitors = append(monitors, server.Monitor())
			}
			t.Run("P1 P2 P3 invalidations", s.checkInvalidations)
			t.Run("P1 late fill", s.checkLateFill)
			t.Run("P2 AlwaysCheck", s.checkAlwaysCheck)
			t.Run("P4 P5 P8 values", s.checkValues)
			s.checkNoScan(t, monitors)
			if s.freeze != nil {
				s.checkOutage(t)
			}
		})
	}
}

// pair starts two instances on an empty cache. Where the server pushes, MaxStaleness is so long
// that only a push can end a local copy.
func (s site) pair(t *testing.T) (x, y *instance) {
	cfg, src := cache.Config{MaxStaleness: brief, BackendTimeout: patience}, newSource()
	if s.pushes {
		cfg.MaxStaleness = time.Hour
	}
	open := func() *instance { cfg.Backend = s.open(); return start(t, src, cfg) }
	x = open()
	must(t, x.InvalidateAll(t.Context()))
	return x, open()
}

func (s site) checkInvalidations(t *testing.T) {
	x, y := s.pair(t)
	tenant, locale := keyspace.NewDimension("tenant", nil), keyspace.NewDimension("locale", nil)
	scope, vary := []*keyspace.Dimension{tenant}, []*keyspace.Dimension{locale}
	define := func(in *instance, version int) []*cache.Entity[int, int] {
		products := in.define(cache.Spec[int, int]{Name: "product", Version: version, Scope: scope, Vary: vary,
			Load: func(ctx context.Context, id int) (int, error) {
				defer cache.Tag(ctx, "sale")
				return in.src.load(ctx, id)
			}})
		return []*cache.Entity[int, int]{products, in.define(cache.Spec[int, int]{Name: "page", Version: version, Scope: scope, Vary: vary, Load: products.Get})}
	}
	onX, onY := define(x, 1), define(y, 2)
	ctx := tenant.With(t.Context(), "7")
	allAt := func(entities []*cache.Entity[int, int], revision int) bool {
		all := true
		for _, e := range entities {
			for _, language := range []string{"de", "fr"} {
				got, err := e.Get(locale.With(ctx, language), 1)
				must(t, err)
				all = all && got == revision
			}
		}
		return all
	}
	for revision, invalidate := range []func() error{
		func() error { return onX[0].Invalidate(ctx, 1) },
		func() error { return x.InvalidateTags(ctx, "sale") },
		func() error { return x.InvalidateScope(ctx, tenant, "7") },
		func() error { return onX[0].InvalidateAll(ctx) },
		func() error { return x.InvalidateAll(ctx) },
	} {
		eventually(t, "every variant to be cached", func() bool {
			loads := x.src.loadsOf(1)
			return allAt(onX, revision) && allAt(onY, revision) && x.src.loadsOf(1) == loads
		})
		x.src.write(1)
		must(t, invalidate())
		if !allAt(onX, revision+1) {
			t.Fatalf("invalidation %d: x reads an old value", revision)
		}
		if s.pushes {
			// Health returns after every push that was due.
			must(t, y.Health(ctx))
		} else {
			time.Sleep(brief)
		}
		if !allAt(onY, revision+1) {
			t.Fatalf("invalidation %d: y reads an old value", revision)
		}
	}
	if s.pushes {
		y.wantLogged(saysNoPush, 0)
	} else {
		y.wantLogged(saysNoPush, 1)
	}
}

// x reads revision 0 and stalls. y writes and invalidates. x stores its result.
func (s site) checkLateFill(t *testing.T) {
	x, y := s.pair(t)
	got, err := x.items.GetOrLoad(t.Context(), 1, func(ctx context.Context) (int, error) {
		revision, _ := x.src.load(ctx, 1)
		x.src.write(1)
		return revision, y.items.Invalidate(t.Context(), 1)
	})
	if err != nil || got != 0 {
		t.Fatalf("the stalled load gave %d, %v", got, err)
	}
	y.want(1, 1)
}

func (s site) checkAlwaysCheck(t *testing.T) {
	x, y := s.pair(t)
	spec := cache.Spec[int, int]{Name: "price", AlwaysCheck: true}
	onX, onY := x.define(spec), y.define(spec)
	for revision := range 20 {
		wantValue(t.Context(), t, onY, 1, revision)
		wantValue(t.Context(), t, onX, 1, revision)
		x.src.write(1)
		must(t, onX.Invalidate(t.Context(), 1))
	}
	if loads := x.src.loadsOf(1); loads != 20 {
		t.Errorf("%d loads of 20 revisions", loads)
	}
}

func (s site) checkValues(t *testing.T) {
	x, y := s.pair(t)
	locale := keyspace.NewDimension("locale", nil)
	vary := []*keyspace.Dimension{locale}
	var loads atomic.Int32
	spec := cache.Spec[int, []string]{Name: "text", TTL: time.Hour, Vary: vary, Load: func(ctx context.Context, _ int) ([]string, error) {
		loads.Add(1)
		language, _ := locale.Value(ctx)
		return []string{language, "\r\n\x00\xff"}, nil
	}}
	for _, in := range []*instance{x, y} {
		texts, err := cache.Define(in.Cache, spec)
		must(t, err)
		for _, language := range []string{"de", "fr", "de", "fr"} {
			got, err := texts.Get(locale.With(t.Context(), language), 1)
			if err != nil || !slices.Equal(got, []string{language, "\r\n\x00\xff"}) {
				t.Fatalf("in %s: %q, %v", language, got, err)
			}
			got[0] = "scribbled"
		}
	}
	if loads.Load() != 2 {
		t.Errorf("%d loads of two variants", loads.Load())
	}

	z := start(t, x.src, cache.Config{Backend: s.open(), BackendTimeout: patience})
	z.src.write(1)
	wantValue(locale.With(t.Context(), "de"), t, z.define(cache.Spec[int, int]{Name: "text", Vary: vary}), 1, 1)
	if damaged := z.Stats().Entities["text"].Misses.Damaged; damaged != 0 {
		t.Error("an instance with another shape read the entry")
	}
}

// checkNoScan is P6.
func (s site) checkNoScan(t *testing.T, monitors []*testserver.Monitor) {
	for i, server := range s.redises {
		for _, command := range monitors[i].Commands() {
			if slices.Contains([]string{"KEYS", "SCAN", "FLUSHALL", "FLUSHDB", "SELECT"}, command[0]) {
				t.Errorf("the server was sent %q", command)
			}
		}
		for _, key := range server.Do("KEYS", "*").Strings() {
			if ttl := server.Do("PTTL", key).Int; ttl == -1 || !strings.HasPrefix(key, "shop:") {
				t.Errorf("the key %q has the TTL %d", key, ttl)
			}
		}
	}
}

// checkOutage is P7, and the replay.
func (s site) checkOutage(t *testing.T) {
	src := newSource()
	open := func() *instance { return start(t, src, cache.Config{Backend: s.open(), MaxStaleness: brief}) }
	x, y := open(), open()
	id := warm(x, y)
	thaw := s.freeze()
	wantWithin(t, "the slowest read", time.Second, func() time.Duration { return crowd(x, 50) })
	x.awaitOutage()
	x.src.write(id)
	// Whichever node is frozen, it holds one of so many records.
	wantError(t, x.items.Invalidate(t.Context(), append(count(100), id)...), cache.ErrQueued)
	x.want(id, 1)
	thaw()
	wantWithin(t, "recovery", recovery, x.awaitRecovery)
	time.Sleep(brief)
	y.want(id, 1)
	awaitSharing(x, y)
}

// Redis may evict or expire a generation before the entries that rest on it.
func TestLostGenerationRevivesNothing(t *testing.T) {
	t.Parallel()
	server, src := testserver.Redis(t), newSource()
	open := func() (*instance, *cache.Entity[int, int]) {
		in := start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil), BackendTimeout: patience})
		return in, in.define(cache.Spec[int, int]{Name: "product", Load: func(ctx context.Context, id int) (int, error) {
			cache.Tag(ctx, fmt.Sprint("tag-", id))
			return src.load(ctx, id)
		}})
	}
	x, products := open()

	wantValue(t.Context(), t, products, 1, 0)
	src.write(1)
	must(t, x.InvalidateAll(t.Context()))
	wantValue(t.Context(), t, products, 2, 0)
	if server.Do("DEL", "shop:gen:all").Int != 1 {
		t.Fatal("there was no gen:all to evict")
	}
	_, onNewcomer := open()
	wantValue(t.Context(), t, onNewcomer, 1, 1)

	wantValue(t.Context(), t, products, 3, 0)
	if server.Do("PEXPIRE", "shop:gen:tag:tag-3", "1").Int != 1 {
		t.Fatal("there was no tag to expire")
	}
	eventually(t, "the tag to expire", func() bool { return server.Do("EXISTS", "shop:gen:tag:tag-3").Int == 0 })
	src.write(3)
	must(t, x.InvalidateTags(t.Context(), "tag-3"))
	wantValue(t.Context(), t, products, 3, 1)
	_, onNewcomer = open()
	wantValue(t.Context(), t, onNewcomer, 3, 1)
}
