package databases

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// bench/README.md gives the results, and the commands.

// startFleet starts instances that share a Redis, and returns the last one's view of items.
func startFleet(b *testing.B, d *database, url string, size int, opts sqlwatch.Options) (last *instance, items *view) {
	for range size {
		last = d.instance(cache.Config{Backend: openRedis(b, url)}, opts)
		items = last.items()
	}
	d.awaitFleet(size)
	return last, items
}

func reportTimes(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	for _, percent := range []int{50, 99} {
		b.ReportMetric(times[(len(times)*percent-1)/100].Seconds()*1000, fmt.Sprintf("p%d-ms", percent))
	}
}

// timeUntil returns how long it takes for ok to hold.
func timeUntil(ok func() bool) time.Duration {
	start := time.Now()
	for !ok() {
		time.Sleep(500 * time.Microsecond)
	}
	return time.Since(start)
}

// rename writes at a random moment of the relays' turns, once the old name is cached.
func rename(d *database, items *view, n int) (name string) {
	time.Sleep(rand.N(40 * time.Millisecond))
	items.get("1")
	name = fmt.Sprint("name ", n)
	d.exec("UPDATE items SET name = '" + name + "' WHERE id = 1")
	return name
}

func BenchmarkCommitToFreshRead(b *testing.B) {
	for _, size := range []int{2, 50} {
		b.Run(fmt.Sprint("instances=", size), func(b *testing.B) {
			d := newPostgres(b, testserver.Postgres(b, "fsync=on"))
			d.createItems()
			_, items := startFleet(b, d, testserver.Redis(b).URL(), size, sqlwatch.Options{})
			var times []time.Duration
			for b.Loop() {
				name := rename(d, items, len(times))
				times = append(times, timeUntil(func() bool { return items.get("1") == name }))
			}
			reportTimes(b, times)
		})
	}
}

func BenchmarkSync(b *testing.B) {
	b.Run("redis=alone", func(b *testing.B) { benchmarkSync(b, testserver.Redis(b).URL()) })
	b.Run("redis=replicated", func(b *testing.B) { benchmarkSync(b, testserver.Sentinel(b).URL()) })
}

func benchmarkSync(b *testing.B, url string) {
	d := newPostgres(b, testserver.Postgres(b, "fsync=on"))
	d.createItems()
	in, items := startFleet(b, d, url, 2, sqlwatch.Options{})
	var times []time.Duration
	for b.Loop() {
		name := rename(d, items, len(times))
		times = append(times, timeUntil(func() bool { in.sync(); return true }))
		items.want("1", name)
	}
	reportTimes(b, times)
}

// The time is that of the call that follows a write through the watcher's handle, or of Sync.
func BenchmarkCatchUp(b *testing.B) {
	for _, tables := range []int{1, 201} {
		b.Run(fmt.Sprint("tables=", tables), func(b *testing.B) {
			d := newPostgres(b, testserver.Postgres(b, "fsync=on"))
			d.createItems()
			for i := 1; i < tables; i++ {
				d.exec(fmt.Sprintf("CREATE TABLE t%d (id bigint PRIMARY KEY, item integer REFERENCES items, a text, b text, c text)", i))
			}
			in := d.instance(cache.Config{Backend: openRedis(b, testserver.Redis(b).URL())}, sqlwatch.Options{})
			in.WatchAll()
			items := in.items()
			for name, after := range map[string]func(){"catch-up": in.catchUp, "sync": in.sync} {
				b.Run(name, func(b *testing.B) {
					var times []time.Duration
					for b.Loop() {
						name := rename(d, items, len(times))
						times = append(times, timeUntil(func() bool { after(); return true }))
						items.want("1", name)
					}
					reportTimes(b, times)
				})
			}
		})
	}
}

// The updates are of 30,000 rows, with and without a trigger in turn.
func BenchmarkBulkUpdate(b *testing.B) {
	for _, tenants := range []int{1, 60, 450, 30_000} {
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			d := newPostgres(b, testserver.Postgres(b))
			for _, table := range []string{"plain", "watched"} {
				d.exec("CREATE TABLE "+table+" (id integer PRIMARY KEY, tenant uuid, n integer)", fmt.Sprintf(
					"INSERT INTO %s SELECT i, md5((i %% %d)::text)::uuid, 0 FROM generate_series(1, 30000) AS i", table, tenants))
			}
			in := d.plainInstance()
			in.Rows("watched", "tenant")
			must(b, in.Install(b.Context()))
			update := func(table string) float64 {
				d.exec("VACUUM " + table)
				return timeUntil(func() bool { d.exec("UPDATE " + table + " SET n = n + 1"); return true }).Seconds()
			}
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, update("watched")/update("plain"))
			}
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ratios[len(ratios)/2], "median-ratio")
		})
	}
}

// The time runs from when the replica has the change. A reader keeps the old name cached until then.
func BenchmarkLateReplica(b *testing.B) {
	d := newPostgres(b, testserver.Postgres(b, "fsync=on"))
	d.createItems()
	replica := d.standby("recovery_min_apply_delay=700ms")
	_, items := startFleet(b, d, testserver.Redis(b).URL(), 2, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
	var times []time.Duration
	for b.Loop() {
		name := rename(d, items, len(times))
		timeUntil(func() bool { items.get("1"); return replica.text("SELECT name FROM items WHERE id = 1") == name })
		times = append(times, timeUntil(func() bool { return items.get("1") == name }))
	}
	reportTimes(b, times)
}

// Runs with and without the watcher alternate. The relay and Redis share the database's processors.
func BenchmarkPgbench(b *testing.B) {
	for _, disk := range []string{"fsync=on", "fsync=off"} {
		b.Run(disk, func(b *testing.B) { benchmarkPgbench(b, testserver.Postgres(b, disk, "shared_buffers=256MB")) })
	}
}

func benchmarkPgbench(b *testing.B, server *testserver.PostgresServer) {
	plain, watched := newPostgres(b, server), newPostgres(b, server)
	pgbench := func(d *database, args ...string) []byte {
		out, err := exec.Command(server.Program("pgbench"), append(args, d.url)...).CombinedOutput()
		if err != nil {
			b.Fatalf("pgbench: %v\n%s", err, out)
		}
		return out
	}
	rate := func(d *database) float64 {
		out := pgbench(d, "--builtin", "simple-update", "--client", "4", "--time", "2", "--no-vacuum")
		tps, err := strconv.ParseFloat(string(regexp.MustCompile(`tps = ([\d.]+)`).FindSubmatch(out)[1]), 64)
		must(b, err)
		return tps
	}
	pgbench(plain, "--initialize", "--scale", "5")
	pgbench(watched, "--initialize", "--scale", "5")
	in := watched.instance(cache.Config{Backend: openRedis(b, testserver.Redis(b).URL())}, sqlwatch.Options{})
	for _, key := range []string{"aid", "bid", "abalance"} {
		in.Rows("pgbench_accounts", key)
	}
	in.start()

	var ratios []float64
	var total float64
	for b.Loop() {
		without := rate(plain)
		ratios, total = append(ratios, rate(watched)/without), total+without
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/float64(len(ratios)), "plain-tps")
	b.ReportMetric(ratios[0], "least-ratio")
	b.ReportMetric(ratios[len(ratios)/2], "median-ratio")
}

// One caller updates a Busy column through the watcher's handle, and through a plain handle of an unwatched database.
// A third database has a trigger that does nothing, which is the least that any can cost.
func BenchmarkBusy(b *testing.B) {
	for _, disk := range []string{"fsync=on", "fsync=off"} {
		b.Run(disk, func(b *testing.B) { benchmarkBusy(b, testserver.Postgres(b, disk)) })
	}
}

func benchmarkBusy(b *testing.B, server *testserver.PostgresServer) {
	plain, watched, empty := newPostgres(b, server), newPostgres(b, server), newPostgres(b, server)
	for _, d := range []*database{plain, watched, empty} {
		d.createItems()
		d.exec("ALTER TABLE items ADD seen bigint")
	}
	empty.exec("CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
		"CREATE TRIGGER nothing AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION nothing()")
	c, err := cache.New(cache.Config{Service: "app", Backend: openRedis(b, testserver.Redis(b).URL())})
	must(b, err)
	defer c.Close()
	w, err := sqlwatch.Open(c, watched.driver, watched.url, sqlwatch.Options{Busy: []string{"items.seen"}})
	must(b, err)
	defer w.Close()
	w.WatchAll()
	must(b, w.Install(b.Context()))
	must(b, w.Start(b.Context()))

	handles := []*sql.DB{plain.DB, w.DB(), empty.DB}
	times := make([][]time.Duration, len(handles))
	for n := 0; b.Loop(); n++ {
		for _, i := range rand.Perm(len(handles)) {
			start := time.Now()
			_, err := handles[i].Exec("UPDATE items SET seen = $1 WHERE id = 1", n)
			times[i] = append(times[i], time.Since(start))
			must(b, err)
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0)*1e6, "plain-µs")
	b.ReportMetric(median(0)/median(1), "rate")
	b.ReportMetric(median(0)/median(2), "empty-trigger-rate")
}

// Each row is a transaction of its own. Over one table they are folded; spread over many, each is sent to Redis.
func BenchmarkBacklog(b *testing.B) {
	const rows = 1_000_000
	for _, tables := range []int{1, 100} {
		b.Run(fmt.Sprint("tables=", tables), func(b *testing.B) {
			d, url := newPostgres(b, testserver.Postgres(b, "fsync=on", "shared_buffers=256MB")), testserver.Redis(b).URL()
			must(b, d.plainInstance().Install(b.Context()))
			var took time.Duration
			var heap uint64
			for b.Loop() {
				d.exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP
					SET LOCAL synchronous_commit = off;
					INSERT INTO %s (table_name, column_names, row_values) VALUES ('t' || i %% %d, 'id', i);
					COMMIT;
				END LOOP; END $$`, rows, outbox, tables))
				in := d.instance(cache.Config{Backend: openRedis(b, url)}, sqlwatch.Options{})
				runtime.GC()
				start := time.Now()
				started := make(chan error, 1)
				go func() { started <- in.Start(b.Context()) }()
				for stats := in.Stats(); stats.Relayed < rows || stats.Backlog > 0; stats = in.Stats() {
					var memory runtime.MemStats
					runtime.ReadMemStats(&memory)
					heap = max(heap, memory.HeapAlloc)
					time.Sleep(20 * time.Millisecond)
				}
				d.awaitEmptyOutbox()
				took += time.Since(start)
				must(b, <-started)
				must(b, in.Close())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(rows*b.N)/took.Seconds(), "rows/s")
			b.ReportMetric(float64(heap)/(1<<20), "peak-heap-MiB")
		})
	}
}

func BenchmarkIdle(b *testing.B) {
	for _, size := range []int{1, 50} {
		b.Run(fmt.Sprint("instances=", size), func(b *testing.B) {
			d := newPostgres(b, testserver.Postgres(b, "shared_preload_libraries=pg_stat_statements"))
			d.createItems()
			startFleet(b, d, testserver.Redis(b).URL(), size, sqlwatch.Options{})
			admin := d.asSuperuser()
			admin.exec("CREATE EXTENSION pg_stat_statements", "SELECT pg_sleep(2)", "SELECT pg_stat_statements_reset()")
			for b.Loop() {
				time.Sleep(time.Second)
			}
			var statements float64
			must(b, admin.QueryRow("SELECT sum(calls)::float8 FROM pg_stat_statements").Scan(&statements))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(statements/b.Elapsed().Seconds(), "statements/s")
		})
	}
}
