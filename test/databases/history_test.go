package databases

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

var historyRounds = flag.Int("rounds", 1, "how many times TestHistory goes through its faults")

// There are enough rows that a lost change is seldom hidden by a later change to the same row.
const historyRows = 300

func defineVersions(c *cache.Cache, w *sqlwatch.Watcher, db *sql.DB) (*cache.Entity[int, int64], error) {
	byID := w.Rows("versions", "id")
	return cache.Define(c, cache.Spec[int, int64]{
		Name: "version", TTL: time.Hour,
		Tags: func(_ context.Context, id int) []string { return byID.Tags(id) },
		Load: func(ctx context.Context, id int) (version int64, err error) {
			return version, db.QueryRowContext(ctx, "SELECT version FROM versions WHERE id = $1", id).Scan(&version)
		},
	})
}

// writeVersion raises a row's version. It lingers before the commit, so that transactions commit out of order.
func writeVersion(ctx context.Context, db *sql.DB, id int, linger time.Duration) (version int64, err error) {
	err = db.QueryRowContext(ctx, "UPDATE versions SET version = version + 1 WHERE id = $1 RETURNING version, pg_sleep($2)",
		id, linger.Seconds()).Scan(&version, new(string))
	return version, err
}

// A history is what has been committed, as far as the test has heard.
type history struct {
	mu       sync.Mutex
	versions [historyRows]int64
	writes   atomic.Int64
	syncs    [2]atomic.Int64 // of each reader, with all rows read afterwards
}

func (h *history) committed(id int, version int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions[id] = max(h.versions[id], version)
	h.writes.Add(1)
}

func (h *history) snapshot() [historyRows]int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.versions
}

// progress waits until there have been more writes, and each reader has checked them.
func (h *history) progress(t *testing.T) {
	h.moreWrites(t)
	for i := range h.syncs {
		before := h.syncs[i].Load()
		eventually(t, "a reader to sync", func() bool { return h.syncs[i].Load() >= before+2 })
	}
}

func (h *history) moreWrites(t *testing.T) {
	before := h.writes.Load()
	eventually(t, "more writes", func() bool { return h.writes.Load() >= before+20 })
}

// withoutPushes hides a backend's pushes, but not its failovers.
type withoutPushes struct{ backend.Replicated }

// Processes write, read and relay, while two readers check that they see after Sync all that was
// committed before it. In the end every entry must come to equal its row, without Sync.
func TestHistory(t *testing.T) {
	t.Parallel()
	d, sentinel := newPostgres(t, testserver.Postgres(t)), testserver.Sentinel(t)
	d.exec("CREATE TABLE versions (id integer PRIMARY KEY, version bigint)",
		fmt.Sprintf("INSERT INTO versions SELECT generate_series(0, %d), 0", historyRows-1))

	var h history
	var readers []*cache.Entity[int, int64]
	var reading sync.WaitGroup
	ctx, stopReading := context.WithCancel(t.Context())
	defer reading.Wait()
	defer stopReading()
	for i, b := range []backend.Backend{openRedis(t, sentinel.URL()), withoutPushes{openRedis(t, sentinel.URL()).(backend.Replicated)}} {
		in := d.instance(cache.Config{Backend: b, BackendTimeout: time.Second}, sqlwatch.Options{})
		versions, err := defineVersions(in.cache, in.Watcher, in.db)
		must(t, err)
		in.start()
		readers = append(readers, versions)
		reading.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				committed := h.snapshot()
				if in.Sync(ctx) != nil {
					continue
				}
				for id, least := range committed {
					if got, err := versions.Get(ctx, id); err == nil && got < least {
						t.Errorf("reader %d got version %d of row %d after Sync, though %d had committed", i, got, id, least)
					}
				}
				h.syncs[i].Add(1)
			}
		})
	}

	random := rand.New(rand.NewPCG(15, 0))
	start := func() (kill func()) {
		return startChild(t, childSpec{Database: d.url, Redis: sentinel.URL(), Seed: random.Uint64()}, h.committed)
	}
	children := []func(){start(), start()}
	replace := func(i int) { children[i](); children[i] = start() }
	faults := []struct {
		name string
		do   func()
	}{
		{"PostgreSQL crashes", func() { d.server.Crash(); d.server.Start() }},
		{"PostgreSQL restarts", func() { d.server.Shutdown(); d.server.Start() }},
		{"a process is killed", func() { replace(0) }},
		{"Redis is frozen, and a process is killed with deletes queued", func() {
			sentinel.Primary().Freeze()
			h.moreWrites(t)
			replace(1)
			sentinel.Primary().Thaw()
		}},
		{"Redis fails over to a lagging replica, and the processes are killed", func() {
			resume := sentinel.Replica().FallBehind()
			h.moreWrites(t)
			replace(0)
			replace(1)
			sentinel.Failover()
			resume()
		}},
	}
	h.progress(t)
	for range *historyRounds {
		for _, fault := range faults {
			t.Log(fault.name)
			fault.do()
			h.progress(t)
		}
	}
	stopReading()
	reading.Wait()
	h.moreWrites(t)
	for _, kill := range children {
		kill()
	}

	d = d.at(d.url)
	d.awaitEmptyOutbox()
	for id := range historyRows {
		for i, versions := range readers {
			eventually(t, fmt.Sprintf("reader %d to see the last change to row %d", i, id), func() bool {
				got, err := versions.Get(t.Context(), id)
				return err == nil && fmt.Sprint(got) == d.text("SELECT version FROM versions WHERE id = $1", id)
			})
		}
	}
	t.Logf("%d writes; all rows were read after %d and %d syncs", h.writes.Load(), h.syncs[0].Load(), h.syncs[1].Load())
}
