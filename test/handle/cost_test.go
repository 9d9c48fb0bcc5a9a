package handle_test

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// A countedBackend counts its round trips. Those that overlap count as one.
type countedBackend struct {
	*redis.Backend
	trips, running *atomic.Int64
}

func (b countedBackend) count() (end func()) {
	if b.running.Add(1) == 1 {
		b.trips.Add(1)
	}
	return func() { b.running.Add(-1) }
}

func (b countedBackend) Do(ctx context.Context, ops []backend.Op) {
	defer b.count()()
	b.Backend.Do(ctx, ops)
}

func (b countedBackend) Ping(ctx context.Context) error {
	defer b.count()()
	return b.Backend.Ping(ctx)
}

// A metered instance counts its round trips, the watcher's too.
type metered struct {
	*instance
	queries counter
	trips   atomic.Int64
}

func (s *site) metered() *metered {
	m, server := new(metered), testserver.Redis(s.t)
	config := must(pgx.ParseConfig(s.location))
	config.Tracer = &m.queries
	counted := *s
	counted.location = stdlib.RegisterConnConfig(config)
	m.instance = counted.start(func(s *setup) {
		s.Backend = countedBackend{must(redis.Open(server.URL(), nil)), &m.trips, new(atomic.Int64)}
		s.Busy = []string{"users.seen"}
	})
	return m
}

// wantCost checks that f can do with so many round trips. The watcher's own and the heartbeats count too, so f runs
// until it has missed them. On a busy machine that takes many runs.
func (m *metered) wantCost(what string, database, redis int64, f func(run int)) {
	m.t.Helper()
	var leastDatabase, leastRedis int64 = math.MaxInt64, math.MaxInt64
	for run := range mostRuns {
		queries, trips := m.queries.Load(), m.trips.Load()
		f(run)
		leastDatabase = min(leastDatabase, m.queries.Load()-queries)
		leastRedis = min(leastRedis, m.trips.Load()-trips)
		if run+1 >= fewestRuns && leastDatabase <= database && leastRedis <= redis {
			return
		}
	}
	m.t.Errorf("%s: %d to the database and %d to Redis; want at most %d and %d",
		what, leastDatabase, leastRedis, database, redis)
}

const fewestRuns, mostRuns = 20, 1000

func (in *instance) names(name string, db *sql.DB) *cache.Entity[int, string] {
	return must(cache.Define(in.cache, cache.Spec[int, string]{
		Name: name, TTL: time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			return text(ctx, db, `SELECT count(*) FROM users WHERE id = $1`, id)
		},
	}))
}

func TestRoundTrips(t *testing.T) {
	m := newSite(t, "pgx").metered()
	m.wantCost("a write", 2, 2, func(i int) { must(m.db.Exec(rename, fmt.Sprint(i))) })
	m.wantCost("a write to no row", 1, 0, func(int) { must(m.db.Exec(`DELETE FROM notes WHERE id = 0`)) })
	m.wantCost("a write to a Busy column", 1, 0, func(i int) { must(m.db.Exec(`UPDATE users SET seen = $1 WHERE id = 1`, i)) })
	m.wantCost("a query outside a load", 1, 0, func(int) { must(text(t.Context(), m.db, nameOf, 1)) })
	m.wantCost("a new query that may call a function that writes", 2, 1, func(i int) {
		must(text(t.Context(), m.db, fmt.Sprintf(`SELECT pg_size_pretty(%d::bigint)`, i)))
	})
	m.wantCost("one that is known not to", 1, 0, func(int) { must(text(t.Context(), m.db, `SELECT pg_size_pretty(1::bigint)`)) })
	m.wantCost("a transaction that only reads", 3, 0, func(int) {
		tx := must(m.db.Begin())
		must(text(t.Context(), tx, nameOf, 1))
		check(tx.Commit())
	})

	// The plain fill is not measured: a heartbeat that overlaps it hides a trip, and the least of the runs would show that.
	const plainFill = 2 // once the entity's reads have been missing
	tracked := m.names("tracked", m.db)
	for i := range fewestRuns {
		must(tracked.Get(t.Context(), mostRuns+i))
	}
	m.wantCost("a fill", 1, plainFill+1, func(i int) { must(tracked.Get(t.Context(), i)) })
}

// BenchmarkHandle runs the same work through a plain handle of an unwatched database, and through a watcher's.
// Each round does both, so that the ratio holds on a busy machine.
func BenchmarkHandle(b *testing.B) {
	m := newSite(b, "pgx").metered()
	plain := newSite(b, "pgx").outside
	entities := map[*sql.DB]*cache.Entity[int, string]{plain: m.names("plain", plain), m.db: m.names("tracked", m.db)}
	handles, n := []*sql.DB{plain, m.db}, 0
	for _, work := range []struct {
		name string
		do   func(*sql.DB)
	}{
		{"query", func(db *sql.DB) { must(text(context.Background(), db, nameOf, 1)) }},
		{"fill", func(db *sql.DB) { must(entities[db].Get(context.Background(), n)) }},
		{"write", func(db *sql.DB) { must(db.Exec(rename, fmt.Sprint(n))) }},
		{"busy", func(db *sql.DB) { must(db.Exec(`UPDATE users SET seen = $1 WHERE id = 1`, n)) }},
	} {
		b.Run(work.name, func(b *testing.B) {
			took := make(map[*sql.DB][]time.Duration)
			for b.Loop() {
				n++
				handles[0], handles[1] = handles[1], handles[0]
				for _, db := range handles {
					start := time.Now()
					work.do(db)
					took[db] = append(took[db], time.Since(start))
				}
			}
			b.ReportMetric(median(took[plain]), "plain-µs")
			b.ReportMetric(median(took[m.db]), "watched-µs")
			b.ReportMetric(median(took[plain])/median(took[m.db]), "rate")
		})
	}
}

func median(times []time.Duration) (microseconds float64) {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6
}
