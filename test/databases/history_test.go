package databases

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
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

const historyStaleness = 2 * time.Second

// A reader checks what its cache serves against the history.
type reader struct {
	*instance
	versions *cache.Entity[int, int64]
}

// wantAtLeast reads every row, and checks that none is older than what had committed.
func (r reader) wantAtLeast(ctx context.Context, committed [historyRows]int64, when string) {
	for id, least := range committed {
		if got, err := r.versions.Get(ctx, id); err == nil && got < least {
			r.t.Errorf("a reader got version %d of row %d %s, though %d had committed", got, id, when, least)
		}
	}
}

// keepChecking has each reader sync and check, again and again until stop.
func (h *history) keepChecking(t *testing.T, readers []reader) (stop func()) {
	var reading sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for i, r := range readers {
		reading.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if committed := h.snapshot(); r.Sync(ctx) == nil {
					r.wantAtLeast(ctx, committed, "after Sync")
					h.syncs[i].Add(1)
				}
			}
		})
	}
	return func() { cancel(); reading.Wait() }
}

// storedVersions returns those in the database.
func (d *database) storedVersions() (versions [historyRows]int64) {
	for id, text := range strings.Fields(d.text("SELECT version FROM versions ORDER BY id")) {
		versions[id], _ = strconv.ParseInt(text, 10, 64)
	}
	return versions
}

// Processes write, read and relay, while two readers check that they see after Sync all that was
// committed before it. In the end every entry must come to equal its row, without Sync.
func TestHistory(t *testing.T) {
	t.Parallel()
	d, sentinel := newPostgres(t, testserver.Postgres(t)), testserver.Sentinel(t)
	d.SetMaxIdleConns(0) // the server restarts
	d.exec("CREATE TABLE versions (id integer PRIMARY KEY, version bigint)",
		fmt.Sprintf("INSERT INTO versions SELECT generate_series(0, %d), 0", historyRows-1))

	var h history
	startReaders := func() (readers []reader) {
		for _, b := range []backend.Backend{openRedis(t, sentinel.URL()), withoutPushes{openRedis(t, sentinel.URL()).(backend.Replicated)}} {
			in := d.instance(cache.Config{Backend: b, BackendTimeout: time.Second, MaxStaleness: historyStaleness}, sqlwatch.Options{})
			versions, err := defineVersions(in.cache, in.Watcher, in.db)
			must(t, err)
			in.start()
			readers = append(readers, reader{in, versions})
		}
		return readers
	}
	readers := startReaders()
	stopChecking := h.keepChecking(t, readers)
	defer func() { stopChecking() }()
	migrate := func(statement string) {
		d.migrate(statement)
		for id, version := range d.storedVersions() {
			h.committed(id, version)
		}
	}

	random := rand.New(rand.NewPCG(15, 0))
	start := func() (kill func()) {
		return startChild(t, childSpec{Database: d.url, Redis: sentinel.URL(), Seed: random.Uint64()}, h.committed)
	}
	children := []func(){start(), start()}
	replace := func(i int) { children[i](); children[i] = start() }
	paused := func(f func()) {
		stopChecking()
		children[0]()
		children[1]()
		f()
		children, stopChecking = []func(){start(), start()}, h.keepChecking(t, readers)
	}
	faults := []struct {
		name string
		do   func()
	}{
		{"PostgreSQL crashes", func() { d.server.Crash(); d.server.Start() }},
		{"PostgreSQL restarts, and is later restored to that moment", func() {
			restore := d.server.ColdBackup()
			h.progress(t)
			paused(func() {
				restore()
				h.versions = d.storedVersions()
				for _, r := range readers {
					r.awaitSync()
					for id, want := range h.versions {
						if got, err := r.versions.Get(t.Context(), id); err == nil && got != want {
							t.Errorf("a reader got version %d of row %d, which was restored to %d", got, id, want)
						}
					}
				}
			})
		}},
		{"a migration rewrites the table", func() { migrate("ALTER TABLE versions ALTER version TYPE bigint USING version + 1") }},
		{"a migration leaves the triggers off", func() {
			migrate("ALTER TABLE versions DISABLE TRIGGER USER; UPDATE versions SET version = version + 1")
			h.progress(t)
			must(t, readers[0].Install(t.Context()))
		}},
		{"a job empties the outbox while Redis is frozen, and the processes are killed", func() {
			sentinel.Primary().Freeze()
			h.moreWrites(t)
			d.migrate("DELETE FROM " + outbox)
			replace(0)
			replace(1)
			sentinel.Primary().Thaw()
		}},
		{"every watcher is closed", func() {
			paused(func() {
				for _, r := range readers {
					must(t, r.Close())
					r.wantAtLeast(t.Context(), [historyRows]int64{}, "")
				}
				migrate("UPDATE versions SET version = version + 1")
				time.Sleep(historyStaleness)
				for _, r := range readers {
					r.wantAtLeast(t.Context(), h.snapshot(), "after MaxStaleness")
				}
				readers = startReaders()
			})
		}},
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
	stopChecking()
	h.moreWrites(t)
	for _, kill := range children {
		kill()
	}

	d.SetMaxIdleConns(1)
	d.awaitEmptyOutbox()
	for id := range historyRows {
		for i, r := range readers {
			eventually(t, fmt.Sprintf("reader %d to see the last change to row %d", i, id), func() bool {
				got, err := r.versions.Get(t.Context(), id)
				return err == nil && fmt.Sprint(got) == d.text("SELECT version FROM versions WHERE id = $1", id)
			})
		}
	}
	t.Logf("%d writes; all rows were read after %d and %d syncs", h.writes.Load(), h.syncs[0].Load(), h.syncs[1].Load())
}
