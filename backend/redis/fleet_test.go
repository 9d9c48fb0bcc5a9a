package redis_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// An instance is a cache on Redis with one entity.
type instance struct {
	*cache.Entity[int, []byte]
	cache *cache.Cache
	loads atomic.Int64
}

// startInstance gives each id a value of size(id) bytes, which do not compress. The backend has all
// the time that it needs, unless adjust says otherwise.
func startInstance(t testing.TB, url string, size func(id int) int, adjust ...func(*cache.Config)) *instance {
	t.Helper()
	b, err := redis.OpenPatient(url, nil)
	if err != nil {
		t.Fatal(err)
	}
	config := cache.Config{Service: "shop", Backend: b, BackendTimeout: patience, Logger: slog.New(slog.DiscardHandler)}
	for _, f := range adjust {
		f(&config)
	}
	in := new(instance)
	if in.cache, err = cache.New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = in.cache.Close() })
	in.Entity, err = cache.Define(in.cache, cache.Spec[int, []byte]{Name: "item", TTL: time.Hour, Load: func(_ context.Context, id int) ([]byte, error) {
		in.loads.Add(1)
		value := make([]byte, size(id))
		_, err := rand.NewChaCha8([32]byte{}).Read(value)
		return value, err
	}})
	if err != nil {
		t.Fatal(err)
	}
	eventually(t, "the backend", func() bool { return in.cache.Health(t.Context()) == nil })
	return in
}

func sized(n int) func(int) int { return func(int) int { return n } }

func defaultTimeout(c *cache.Config) { c.BackendTimeout = 0 }

func noLocalRoom(c *cache.Config) { c.LocalBytes = 1 }

func (in *instance) read(t testing.TB, id int) {
	if _, err := in.Get(context.Background(), id); err != nil {
		t.Error(err)
	}
}

// readAll reads n ids from first on, several at a time.
func (in *instance) readAll(t testing.TB, first, n int) {
	const readers = 16
	var running sync.WaitGroup
	for r := range readers {
		running.Go(func() {
			for id := first + r; id < first+n; id += readers {
				in.read(t, id)
			}
		})
	}
	running.Wait()
}

// paced calls f n times, perSecond of them a second, each on a goroutine of its own.
func paced(n, perSecond int, f func(i int)) {
	var running sync.WaitGroup
	start := time.Now()
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		running.Go(func() { f(i) })
	}
	running.Wait()
}

func TestMemoryComesBackAfterAFullServer(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--maxmemory", "2mb", "--maxmemory-policy", "noeviction")
	in := startInstance(t, s.URL(), sized(2000))
	in.readAll(t, 0, 2000)
	if s.Stat("errorstat_OOM:count=") == 0 {
		t.Fatal("the server never filled up")
	}
	if n := s.Stat("tracking_total_keys:"); n != 0 {
		t.Errorf("%d keys are tracked, which nothing will free", n)
	}
}

func TestFullTrackingTableLeavesLocalHitsAlone(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--tracking-table-max-keys", "50")
	longTrust := func(c *cache.Config) { c.MaxStaleness = time.Hour }
	hot, busy := startInstance(t, s.URL(), sized(10), longTrust), startInstance(t, s.URL(), sized(10))
	for range 3 {
		hot.readAll(t, 0, 20)
	}
	busy.readAll(t, 100, 500)
	if err := hot.cache.Health(t.Context()); err != nil { // every push has arrived
		t.Fatal(err)
	}
	s.Freeze() // a read that needs Redis now waits, and then loads
	defer s.Thaw()
	for id := range 20 {
		if hot.read(t, id); hot.loads.Load() != 20 {
			t.Fatalf("id %d: %d loads", id, hot.loads.Load())
		}
	}
}

// Tracked key by key, the generations are pushed out of the table, and each hit then asks Redis.
func TestLocalHitsThatAskRedisAreCounted(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	in := startInstance(t, s.URL()+"?tracking=keys", sized(10), func(c *cache.Config) { c.MaxStaleness = time.Hour })
	counts := func() (hits, rechecks uint64) {
		before := in.cache.Stats().Entities["item"]
		for id := range 20 {
			in.read(t, id)
		}
		after := in.cache.Stats().Entities["item"]
		return after.Reads.L1 - before.Reads.L1, after.Rechecks - before.Rechecks
	}
	eventually(t, "hits that ask nothing", func() bool { hits, rechecks := counts(); return hits == 20 && rechecks == 0 })

	s.Do("CONFIG", "SET", "tracking-table-max-keys", "1")
	eventually(t, "the table to shrink", func() bool { return s.Stat("tracking_total_keys:") <= 1 })
	s.Do("CONFIG", "SET", "tracking-table-max-keys", "0") // a push during a read would send it on to the entry in Redis
	if err := in.cache.Health(t.Context()); err != nil {  // every push has arrived
		t.Fatal(err)
	}
	if hits, rechecks := counts(); hits != 20 || rechecks < 19 {
		t.Errorf("%d of %d local hits are counted as having asked Redis; want at least 19 of 20", rechecks, hits)
	}
}

func TestGenerationsUnderLocalHitsDoNotLookIdleToAFullServer(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--maxmemory", "10mb", "--maxmemory-policy", "allkeys-lru")
	s.Do("DEBUG", "POPULATE", "6500", "ballast", "1000") // it is nearly full, and evicts nothing yet
	in := startInstance(t, s.URL(), sized(10), func(c *cache.Config) { c.MaxStaleness = time.Hour })
	in.read(t, 0)
	in.read(t, 0)
	monitor := s.Monitor()
	for _, key := range []string{"shop:gen:entity:item", "shop:gen:record:item:0"} {
		eventually(t, "a read of "+key, func() bool {
			in.read(t, 0)
			return slices.ContainsFunc(monitor.Commands(), func(words []string) bool { return slices.Contains(words, key) })
		})
	}
	if stats := in.cache.Stats().Entities["item"]; stats.Loads != 1 || stats.Reads.L2 != 0 {
		t.Errorf("the record did not stay in the process: %+v", stats)
	}
}

// SWAPDB sends no push, and nor does the delete of a generation that is then missing.
func TestSwappedDatabaseIsNoticedWithinMaxStaleness(t *testing.T) {
	t.Parallel()
	const staleness = 400 * time.Millisecond
	s := testserver.Redis(t)
	reader := startInstance(t, s.URL(), sized(10), func(c *cache.Config) { c.MaxStaleness = staleness })
	writer := startInstance(t, s.URL(), sized(10))
	reader.read(t, 0)
	reader.read(t, 0)
	s.Do("SWAPDB", "0", "1")
	if err := writer.cache.InvalidateAll(t.Context()); err != nil {
		t.Fatal(err)
	}
	time.Sleep(staleness)
	if reader.read(t, 0); reader.loads.Load() != 2 {
		t.Errorf("%d loads; want one before the invalidation, and one after", reader.loads.Load())
	}
}

func TestProxyWithoutItsServerIsUnhealthy(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	in := startInstance(t, testserver.Twemproxy(t, s).URL(), sized(10))
	s.Stop()
	id := 0
	eventually(t, "the breaker to open", func() bool {
		id++
		in.read(t, id)
		return in.cache.Stats().BreakerOpen
	})
	if in.cache.Health(t.Context()) == nil {
		t.Error("Health is nil")
	}
}
