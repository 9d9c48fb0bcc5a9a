package sqlwatch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/postgres"
	"github.com/lamina/lamina/sqlwatch/internal/relay"
	"github.com/lamina/lamina/sqlwatch/internal/sqlite"
	"github.com/lamina/lamina/sqlwatch/internal/wrap"
)

// A Dialect is a kind of database.
type Dialect uint8

// The dialects.
const (
	Postgres Dialect = iota + 1
	SQLite
)

var dialectNames = map[Dialect]string{Postgres: "Postgres", SQLite: "SQLite"}

// Options configure a [Watcher].
type Options struct {
	// Dialect is the kind of database. [New] needs it, and [Open] finds it from the driver.
	Dialect Dialect

	// Name goes into the names of the outbox and its triggers. The default is the cache's Service, and a
	// Name follows the same rules. A change is relayed once for each Name, so watchers may share a Name
	// only if their caches share a Service and a backend.
	Name string

	// Schema is where the watcher's own tables and functions go on PostgreSQL. It must exist. The default is
	// the schema that has them already, or else the first of the search path.
	Schema string

	// Replicas are the PostgreSQL streaming replicas that loaders use, each at an address of its own. A change
	// is invalidated again when they all show it. All watchers of one Name must list them in the same order.
	Replicas []*sql.DB

	// Owner is a column, such as "tenant_id", whose value rows always share when a foreign key joins them.
	// A join within one owner's rows then depends only on those. Install checks this for each foreign key,
	// and the triggers go on checking it. It is for Watch and WatchAll. On SQLite it has no effect, since queries
	// there depend on whole tables.
	Owner string

	// Busy lists columns, such as "users.last_seen", that change too often to be worth caching. A change to only
	// these invalidates nothing, and a result that reads one is not stored. It is for Watch and WatchAll: a table
	// that has [Rows] reports every change.
	Busy []string
}

// ErrClosed is returned by [Watcher.Start] and [Watcher.Sync] after [Watcher.Close].
var ErrClosed = relay.ErrClosed

const startPatience = 10 * time.Second // for Start's Sync, beyond ReplicaLag

// A Watcher relays a database's changes to one cache. It is safe for concurrent use.
type Watcher struct {
	core     *instance.Core
	log      *slog.Logger
	opts     Options
	db       *sql.DB
	database dialect.Database
	relay    *relay.Relay
	gate     sync.Locker // for the handle's transactions; nil on PostgreSQL
	remedy   wrap.Remedy // for the handle's statements; nil on PostgreSQL
	handle   *sql.DB     // nil unless Open made the watcher
	tracked

	onClose []func() error
	closing sync.Once

	mu       sync.Mutex // guards the fields below
	wants    dialect.Wants
	rows     map[string]*Rows // by their calls
	mistakes []error          // in the declarations
}

// New returns a watcher of db, which is the primary if there are replicas. It does no I/O.
// Close the watcher before the cache and the database.
func New(c *cache.Cache, db *sql.DB, opts Options) (*Watcher, error) {
	switch {
	case c == nil:
		return nil, errors.New("sqlwatch: the Cache is nil")
	case db == nil:
		return nil, errors.New("sqlwatch: the DB is nil")
	}
	core := instance.Of(c)
	opts.Name = cmp.Or(opts.Name, core.Service())
	wants, err := opts.check()
	if err != nil {
		return nil, fmt.Errorf("sqlwatch: %w", err)
	}
	w := &Watcher{
		core: core, log: core.Logger().With("watcher", opts.Name), opts: opts, db: db,
		wants: wants, rows: make(map[string]*Rows),
	}
	prefix := dialect.PrefixFor(opts.Name)
	namer := rowtag.Namer{Digester: core.Host().Digester()}
	if opts.Dialect == SQLite {
		gate := new(sqlite.Gate)
		w.gate = gate
		database := sqlite.New(db, prefix, gate)
		w.database = database
		w.remedy = database.Remedy
	} else {
		w.database = postgres.New(postgres.Config{
			DB: db, Replicas: slices.Clone(opts.Replicas), Prefix: prefix, Schema: opts.Schema, Keyed: namer.Digester != nil,
		})
	}
	w.relay = relay.New(relay.Config{Name: opts.Name, Cache: core.Host(), Database: w.database, Namer: namer, Log: w.log})
	w.initTracking()
	return w, nil
}

// check returns the wants that the options state.
func (o Options) check() (wants dialect.Wants, _ error) {
	switch {
	case dialectNames[o.Dialect] == "":
		return wants, errors.New("field Dialect must be sqlwatch.Postgres or sqlwatch.SQLite")
	case slices.Contains(o.Replicas, nil):
		return wants, fmt.Errorf("field Replicas[%d] is nil", slices.Index(o.Replicas, nil))
	case o.Dialect == SQLite && len(o.Replicas) > 0:
		return wants, errors.New("field Replicas is for PostgreSQL; with SQLite, set the cache's ReplicaLag")
	case o.Dialect == SQLite && o.Schema != "":
		return wants, errors.New("field Schema is for PostgreSQL")
	case strings.ContainsRune(o.Schema, 0):
		return wants, fmt.Errorf("field Schema: %q is not the name of a schema", o.Schema)
	}
	if err := grammar.CheckName(o.Name); err != nil {
		return wants, fmt.Errorf("field Name %w", err)
	}
	if o.Dialect == Postgres { // on SQLite, queries depend on whole tables
		wants.Owner = o.Owner
	}
	for i, name := range o.Busy {
		name = strings.TrimSpace(name)
		dot := strings.LastIndexByte(name, '.')
		table, err := dialect.ParseTable(name[:max(dot, 0)])
		if err != nil || dot == len(name)-1 {
			return wants, fmt.Errorf("field Busy[%d] is %q, and must be table.column or schema.table.column", i, name)
		}
		wants.Busy = append(wants.Busy, dialect.BusyColumn{Table: table, Column: name[dot+1:]})
	}
	return wants, nil
}

// Start checks the tables and triggers of all that is declared, syncs, and then relays until Close.
// ctx bounds only the call. After an error, or after declaring more, it may be called again.
//
// It fails if the database cannot be read, a table that was named cannot be watched, a replica is not one of this
// database, or the cache has another watcher of this Name. A backend or a replica that is down is only logged.
func (w *Watcher) Start(ctx context.Context) error {
	if w.relay.Closed() {
		return ErrClosed
	}
	wants, err := w.declared()
	if err != nil {
		return err
	}
	schema, err := w.inspect(ctx, wants)
	if err != nil {
		return fmt.Errorf("sqlwatch: %w", err)
	}
	if err := w.relay.Start(ctx, wants, schema); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, w.core.Host().ReplicaLag()+startPatience)
	defer cancel()
	if err := w.Sync(bounded); err != nil {
		if ctx.Err() != nil || errors.Is(err, ErrClosed) || errors.Is(err, cache.ErrClosed) {
			return err
		}
		w.log.Warn("sqlwatch: started before all earlier changes were relayed", "error", err)
	}
	return nil
}

// Sync returns nil when reads on this instance see every change that was committed before the call, and every change
// to the schema. It waits for Replicas, unless they are down, and for the cache's ReplicaLag. Calls at the same time
// share their work.
//
// If the cache's backend is out, the error matches [cache.ErrQueued]. As after an invalidation, this
// instance has dropped what was changed, and the others will when the backend is back. But Sync may not have
// waited for the database's replicas, so a read may show the old row until they have caught up.
func (w *Watcher) Sync(ctx context.Context) error { return w.relay.Sync(ctx) }

// catalog returns what is watched now, or nil before Start.
func (w *Watcher) catalog() *catalog.Catalog {
	if tagging := w.relay.Tagging(); tagging != nil {
		return tagging.Catalog
	}
	return nil
}

// Close stops the watcher. It loses nothing: what it has not finished stays in the outbox, for another watcher or the
// next start. After the cache's MaxStaleness, this instance serves nothing that depends on the database.
// It closes neither the cache nor a database that was given to New, and is safe to call again.
func (w *Watcher) Close() (err error) {
	w.closing.Do(func() {
		w.relay.Close()
		for _, f := range w.onClose {
			err = errors.Join(err, f())
		}
	})
	return err
}

// Stats say how a watcher is doing. The cache's metrics report the same figures.
type Stats struct {
	// Lag is the age of the oldest change that the watcher found when it last read the outbox, counted
	// from the statement that made the change. It grows while the watcher cannot relay. It does not
	// count the wait for replicas.
	Lag time.Duration

	// Backlog counts the outbox rows that the watcher knows of: those that it could not relay,
	// and those that it has relayed and not yet removed.
	Backlog int64

	// Relayed counts the outbox rows whose tags this watcher has invalidated. Another may count some of them too.
	Relayed uint64

	// Err joins the present problems, such as a server out of reach, a missing trigger, or a replica
	// that is down or far behind. It is nil if there are none.
	Err error
}

// Stats returns the watcher's figures. It does no I/O.
func (w *Watcher) Stats() Stats {
	f := w.relay.Figures()
	return Stats{Lag: f.Lag, Backlog: f.Backlog, Relayed: f.Relayed, Err: f.Err}
}
