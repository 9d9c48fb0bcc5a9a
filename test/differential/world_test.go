package differential

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
)

// A world is one generated database, and a cache of its reads.
type world struct {
	*generator
	t       *testing.T
	seed    uint64
	plain   *sql.DB // without the watcher
	cached  *sql.DB // of sqlcache
	cache   *cache.Cache
	watcher *sqlwatch.Watcher
	reads   []read
	history []string

	direct   *cache.Entity[int, string] // a read's result, by its index
	snapshot *cache.Entity[int, string] // the same, read under a snapshot
	loads    atomic.Int64               // of direct

	// duringLoad, if it is set, is called by the next load of snapshot once it has taken its snapshot.
	duringLoad atomic.Pointer[func()]
}

// A tally counts checked reads.
type tally struct {
	reads         int
	direct, hits  int // the reads of the entity direct
	handleHits    int // of as many reads through sqlcache
	near, nearHit int // those of them that name the table which has just been written
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newWorld(t *testing.T, seed uint64, driver, source string) *world {
	ctx := t.Context()
	w := &world{generator: newGenerator(seed, strings.HasPrefix(driver, "sqlite")), t: t, seed: seed}
	var err error
	w.plain, err = sql.Open(driver, source)
	must(t, err)
	t.Cleanup(func() { w.plain.Close() })
	for _, statement := range w.schema() {
		if _, err := w.plain.ExecContext(ctx, statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
	opts := sqlwatch.Options{Busy: []string{w.tableWhere(isBusy).name + ".seen"}}
	if !w.sqlite && seed%4 != 0 {
		opts.Owner = "owner"
	}
	if w.IntN(2) == 0 {
		_, err = w.plain.ExecContext(ctx, "ANALYZE")
		must(t, err)
	}

	config := cache.Config{Service: "app", Logger: slog.New(slog.DiscardHandler)}
	if seed%3 != 1 { // only with a backend are the values of joins remembered
		config.Backend = memory.NewStore().Open()
		config.BackendTimeout = time.Minute
	}
	c, err := cache.New(config)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	w.watcher, err = sqlwatch.Open(c, driver, source, opts)
	must(t, err)
	t.Cleanup(func() { w.watcher.Close() })
	w.cache = c
	w.cached, err = sqlcache.Open(c, w.watcher, sqlcache.Options{})
	must(t, err)
	t.Cleanup(func() { w.cached.Close() })
	for _, table := range w.tables {
		w.watcher.Watch(table.name)
	}
	must(t, w.watcher.Install(ctx))
	must(t, w.watcher.Start(ctx))

	w.reads = w.generator.reads()
	w.direct, err = cache.Define(c, cache.Spec[int, string]{Name: "direct", TTL: time.Hour, Load: w.loadDirect})
	must(t, err)
	w.snapshot, err = cache.Define(c, cache.Spec[int, string]{Name: "snapshot", TTL: time.Hour, Load: w.loadInSnapshot})
	must(t, err)
	return w
}

func (w *world) loadDirect(ctx context.Context, i int) (string, error) {
	w.loads.Add(1)
	return w.reads[i].run(ctx, w.watcher.DB())
}

func (w *world) loadInSnapshot(ctx context.Context, i int) (string, error) {
	level := sql.LevelRepeatableRead
	if w.sqlite {
		level = sql.LevelDefault
	}
	tx, err := w.watcher.DB().BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return "", err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := query(ctx, tx, `SELECT v FROM t0 WHERE id = 0`); err != nil {
		return "", err
	}
	if during := w.duringLoad.Swap(nil); during != nil {
		(*during)()
	}
	return query(ctx, tx, w.reads[i].text, w.reads[i].args...)
}

func (r read) run(ctx context.Context, db *sql.DB) (string, error) {
	if r.member == 0 {
		return query(ctx, db, r.text, r.args...)
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, `SET LOCAL ROLE member`); err != nil {
		return "", err
	}
	if _, err := tx.ExecContext(ctx, `SELECT set_config('app.owner', $1, true)`, fmt.Sprint(r.member)); err != nil {
		return "", err
	}
	return query(ctx, tx, r.text, r.args...)
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// query returns a query's rows as text, sorted.
func query(ctx context.Context, db querier, text string, args ...any) (string, error) {
	rows, err := db.QueryContext(ctx, text, args...)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return "", err
	}
	values := make([]any, len(columns))
	targets := make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	var lines []string
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		lines = append(lines, fmt.Sprint(values))
	}
	slices.Sort(lines)
	return strings.Join(lines, ""), rows.Err()
}

// run makes writes, and checks every read after each. Owners may cross in the last third.
func (w *world) run(writes int, sum *tally) {
	w.check(nil, new(tally))
	for i := range writes {
		w.crossing = i >= writes*2/3
		next := w.write()
		switch i {
		case writes / 4:
			next = w.migration()
		case writes - 1:
			next = w.truncate()
		}
		if i%4 == 1 {
			w.applyDuringSnapshot(next)
		} else {
			must(w.t, w.apply(next))
		}
		w.check(next.table, sum)
	}
	sum.handleHits += int(w.cache.Stats().Entities["sql"].Reads.L1)
}

// apply makes a write. Once it returns, no read may show what was there before.
func (w *world) apply(next write) error {
	ctx := w.t.Context()
	db := w.watcher.DB()
	if next.outside {
		db = w.plain
	}
	err := execute(ctx, db, next.statements)
	w.history = append(w.history, fmt.Sprintf("%s (outside: %t, error: %v)", next.statements, next.outside, err))
	if err != nil && !strings.Contains(err.Error(), "constraint") {
		return fmt.Errorf("%s: %w", next.statements, err)
	}
	if next.outside {
		return w.watcher.Sync(ctx)
	}
	return nil
}

func execute(ctx context.Context, db *sql.DB, statements []string) error {
	if only := statements[0]; len(statements) == 1 {
		if strings.HasPrefix(only, "SELECT") || strings.Contains(only, "RETURNING") {
			_, err := query(ctx, db, only)
			return err
		}
		_, err := db.ExecContext(ctx, only)
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// applyDuringSnapshot makes a write between a load's snapshot and its query. What that load returns is old, and the
// next read must not get it.
func (w *world) applyDuringSnapshot(next write) {
	order := w.Perm(len(w.reads))
	at := slices.IndexFunc(order, func(i int) bool {
		return w.reads[i].member == 0 && strings.Contains(w.reads[i].text, next.table.name)
	})
	if at < 0 || strings.HasPrefix(next.statements[0], "TRUNCATE") { // which would wait for the snapshot's lock
		must(w.t, w.apply(next))
		return
	}
	i := order[at]
	taken, written := make(chan struct{}), make(chan struct{})
	during := func() {
		close(taken)
		<-written
	}
	w.duringLoad.Store(&during)
	must(w.t, w.snapshot.Invalidate(w.t.Context(), i))
	loaded := make(chan error, 1)
	go func() {
		_, err := w.snapshot.Get(w.t.Context(), i)
		loaded <- err
	}()
	select {
	case <-taken:
	case err := <-loaded:
		w.t.Fatalf("the load took no snapshot: %v", err)
	}
	err := w.apply(next)
	close(written)
	must(w.t, errors.Join(err, <-loaded))
	got, err := w.snapshot.Get(w.t.Context(), i)
	w.compare("under a snapshot", w.reads[i], w.truth(w.reads[i]), got, err)
}

func (w *world) truth(r read) string {
	want, err := r.run(w.t.Context(), w.plain)
	if err != nil {
		w.t.Fatalf("seed %d: %s: %v", w.seed, r, err)
	}
	return want
}

// check compares every read with the database's answer.
func (w *world) check(written *table, sum *tally) {
	for i, r := range w.reads {
		want := w.truth(r)
		before := w.loads.Load()
		got, err := w.direct.Get(w.t.Context(), i)
		w.compare("in a loader", r, want, got, err)
		hit := 1 - int(w.loads.Load()-before)
		got, err = r.run(w.t.Context(), w.cached)
		w.compare("through sqlcache", r, want, got, err)
		sum.reads += 2
		sum.direct++
		sum.hits += hit
		if written != nil && strings.Contains(r.text, written.name) {
			sum.near++
			sum.nearHit += hit
		}
	}
}

// difference starts the message of a wrong result.
const difference = "the cache differs from the database"

func (w *world) compare(how string, r read, want, got string, err error) {
	if err != nil {
		w.t.Fatalf("seed %d, %s: %s: %v", w.seed, how, r, err)
	}
	if got != want {
		explained, _ := w.watcher.Explain(w.t.Context(), r.text, r.args...)
		w.t.Fatalf("%s, %s, with seed %d\n%s\nwhich depends on %s\n got: %s\nwant: %s\nafter %d writes, lastly:\n%s",
			difference, how, w.seed, r, explained, got, want,
			len(w.history), strings.Join(w.history[max(0, len(w.history)-2):], "\n"))
	}
}
