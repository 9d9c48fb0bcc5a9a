package sqlwatch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/keyspace/grammar"
)

// A Dialect is a kind of database.
type Dialect uint8

// The dialects.
const (
	Postgres Dialect = iota + 1
	SQLite
)

// Options configure a [Watcher]. Only Dialect is required.
type Options struct {
	// Dialect is the kind of database.
	Dialect Dialect

	// Name goes into the names of the outbox and its triggers. The default is the cache's Service, and a
	// Name follows the same rules. A change is relayed once for each Name, so watchers may share a Name
	// only if their caches share a Service and a backend.
	Name string

	// Replicas are the PostgreSQL read replicas that loaders use, each at an address of its own. A change
	// is invalidated again when they all show it. All watchers of one Name must list them in the same order.
	Replicas []*sql.DB
}

// ErrClosed is returned by [Watcher.Start] and [Watcher.Sync] after [Watcher.Close].
var ErrClosed = errors.New("sqlwatch: the watcher is closed")

const (
	startPatience = 10 * time.Second // for Start's Sync, beyond ReplicaLag
	closePatience = time.Second      // for each of Close's two last tasks
)

// A Watcher relays a database's changes to one cache. It is safe for concurrent use.
type Watcher struct {
	core     *engine.Core
	log      *slog.Logger
	name     string
	names    names
	dialect  dialect
	outbox   *outbox
	replicas []*replica
	status   *status

	requests chan chan<- lookResult // from Sync to the relay
	repeats  *queue                 // batches that wait for replicas
	removals *queue                 // batches whose rows can leave the outbox
	fleet    atomic.Int64           // the number of watchers that take turns

	running context.Context // ends at Close
	stop    context.CancelFunc
	work    sync.WaitGroup
	closing sync.Once

	mu          sync.Mutex // guards the fields below
	rows        []*Rows
	relay       *relay // nil until Start
	stopReports func()
}

// New returns a watcher of db, which is the primary if there are replicas. It does no I/O.
// Close the watcher before the cache and the database.
func New(c *cache.Cache, db *sql.DB, opts Options) (*Watcher, error) {
	switch {
	case c == nil:
		return nil, errors.New("sqlwatch: the Cache is nil")
	case db == nil:
		return nil, errors.New("sqlwatch: the DB is nil")
	case slices.Contains(opts.Replicas, nil):
		return nil, fmt.Errorf("sqlwatch: field Replicas[%d] is nil", slices.Index(opts.Replicas, nil))
	case opts.Dialect == SQLite && len(opts.Replicas) > 0:
		return nil, errors.New("sqlwatch: field Replicas is for PostgreSQL; with SQLite, set the cache's ReplicaLag")
	}
	core := engine.Of(c)
	name := cmp.Or(opts.Name, core.Service())
	if err := grammar.CheckName(name); err != nil {
		return nil, fmt.Errorf("sqlwatch: field Name %w", err)
	}
	w := &Watcher{
		core: core, log: core.Logger().With("feed", name), name: name, names: namesFor(name),
		requests: make(chan chan<- lookResult), repeats: newQueue(), removals: newQueue(),
	}
	switch opts.Dialect {
	case Postgres:
		w.dialect = &postgres{db: db, names: w.names}
	case SQLite:
		w.dialect = &sqlite{db: db, names: w.names}
	default:
		return nil, errors.New("sqlwatch: field Dialect must be sqlwatch.Postgres or sqlwatch.SQLite")
	}
	w.outbox = &outbox{dialect: w.dialect, names: w.names}
	w.status = &status{log: w.log, problems: make(map[string]error)}
	for i, db := range opts.Replicas {
		w.replicas = append(w.replicas, &replica{index: i, db: db, names: w.names, status: w.status})
	}
	w.fleet.Store(1)
	w.running, w.stop = context.WithCancel(context.Background())
	return w, nil
}

// Start checks the tables and triggers of every [Rows], syncs, and then relays until Close.
// ctx bounds only the call. After an error, or after declaring more Rows, it may be called again.
//
// It fails if the database cannot be read, a Rows cannot be watched, or a replica is connected to another
// database or lacks its grant. A backend or a replica that is down is only logged.
func (w *Watcher) Start(ctx context.Context) error {
	if w.running.Err() != nil {
		return ErrClosed
	}
	rows, err := w.declared()
	if err != nil {
		return err
	}
	if err := w.admit(ctx, rows); err != nil {
		return fmt.Errorf("sqlwatch: %w", err)
	}
	if err := w.launch(); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, w.core.ReplicaLag()+startPatience)
	defer cancel()
	if err := w.Sync(bounded); err != nil {
		if ctx.Err() != nil || errors.Is(err, ErrClosed) || errors.Is(err, cache.ErrClosed) {
			return err
		}
		w.log.Warn("sqlwatch: started before all earlier changes were relayed", "error", err)
	}
	return nil
}

// launch starts the watcher's goroutines, unless they run.
func (w *Watcher) launch() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.running.Err() != nil:
		return ErrClosed
	case w.relay != nil:
		return nil
	}
	if w.stopReports, err = w.startReports(); err != nil {
		return fmt.Errorf("sqlwatch: %w", err)
	}
	w.relay = newRelay(w)
	w.work.Go(w.relay.run)
	w.work.Go(w.repeatLoop)
	w.work.Go(w.removeLoop)
	if len(w.replicas) > 0 {
		w.work.Go(w.replicaLoop)
	}
	return nil
}

// Close stops the watcher. It loses nothing: what it has not finished stays in the outbox, for another
// watcher or the next start. It closes neither the cache nor the database, and is safe to call again.
func (w *Watcher) Close() error {
	w.closing.Do(func() {
		w.mu.Lock()
		w.stop()
		relay := w.relay
		w.mu.Unlock()
		if relay == nil {
			return
		}
		w.work.Wait()
		w.stopReports()

		// Both tasks only spare the other watchers some work, so their errors do not matter.
		ctx, cancel := context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		_ = w.dialect.leave(ctx, relay.id)
		ctx, cancel = context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		_ = w.remove(ctx, w.removals.all())
	})
	return nil
}

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
