// Package sqlcache makes a *sql.DB whose SELECTs are answered from the cache, with no other change to a program.
//
// A result is an entry like any other. It is kept in both tiers, one instance runs the query for all, and it is
// dropped when a row changes that the query could have read. A write through the handle returns once the cache has it.
// Another writer's change arrives a moment later, so a read that is made in order to write belongs in a transaction.
//
// These go to the database: transactions, locks, queries that read the clock or call a volatile function,
// connections with session state, and anything under [cache.Bypass]. So does a statement whose hits save less
// than its fills cost. The status page says which those are, and why.
package sqlcache

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/sqlcache/internal/result"
	"github.com/lamina/lamina/sqlwatch"
)

// Options configure a handle. All are optional.
type Options struct {
	// Name is the handle's segment in keys, and its entity in statistics and for [cache.Cache.SetMode].
	// The default is "sql".
	Name string

	// TTL is how long a result is kept if nothing changes. The default is an hour.
	TTL time.Duration

	// MaxResultBytes limits the size of a result that is stored. A larger one is streamed from the database.
	// The default, and the most, is the cache's MaxValueBytes.
	MaxResultBytes int

	// AlwaysCheck is [cache.Spec.AlwaysCheck]: each hit asks the backend, and so sees every write that has
	// returned through a watcher's handle on any instance.
	AlwaysCheck bool

	// HideIDs is [cache.Spec.HideIDs]. Without it, whoever can list the backend's keys can test a guess
	// at a query's arguments.
	HideIDs bool

	// DB is the handle that queries go to, if that is not the watcher's DB: one that was made from the
	// connector of [sqlwatch.Watcher.Track].
	DB *sql.DB
}

// Open returns a handle like w.DB, whose SELECTs are cached too. It does no I/O.
//
// The handle borrows its connections from w.DB, and a hit needs none. SetMaxOpenConns, SetMaxIdleConns,
// SetConnMaxLifetime and SetConnMaxIdleTime on the handle apply to those connections, and the limit never holds a hit
// up. The handle's Stats count callers, hits among them: those of the connections are in w.DB's Stats. Closing the
// handle leaves w.DB open.
func Open(c *cache.Cache, w *sqlwatch.Watcher, opts Options) (*sql.DB, error) {
	opts.Name = cmp.Or(opts.Name, "sql")
	h, err := newHandle(c, w, opts)
	if err != nil {
		return nil, fmt.Errorf("sqlcache: handle %q: %w", opts.Name, err)
	}
	h.db = sql.OpenDB(h)
	h.settings.init(h.db, h.pool.db)
	return h.db, nil
}

// A handle is the connector of the *sql.DB that Open returns.
type handle struct {
	db         *sql.DB
	table      *engine.Table[id, result.Result]
	maxBytes   int
	pool       pool
	settings   settingsLink
	statements statements
	open       openStatements
	opened     time.Time
	started    atomic.Bool // the watcher is known to have
	unlist     func()      // takes the statements off the status page
}

func newHandle(c *cache.Cache, w *sqlwatch.Watcher, o Options) (*handle, error) {
	switch {
	case c == nil:
		return nil, errors.New("the Cache is nil")
	case w == nil:
		return nil, errors.New("the Watcher is nil")
	case o.DB == nil && w.DB() == nil:
		return nil, errors.New("the Watcher has no handle; make it with sqlwatch.Open, or set field DB")
	case o.MaxResultBytes < 0:
		return nil, fmt.Errorf("field MaxResultBytes is %d; it may not be negative", o.MaxResultBytes)
	}
	core := instance.Of(c)
	db := cmp.Or(o.DB, w.DB())
	table, err := engine.Define(core, engine.Definition[id, result.Result]{
		Coder: coder{fmt.Sprintf("%T", db.Driver())},
		Policy: instance.Policy{
			Kind: "entity", Name: o.Name, Codec: "raw", TTL: cmp.Or(o.TTL, time.Hour), Jitter: 0.1,
			AlwaysCheck: o.AlwaysCheck, HideIDs: o.HideIDs, Shared: true,
		},
		Diff: func(stored, loaded result.Result) (string, bool) { return "(rows)", !result.SameRows(stored, loaded) },
	})
	if err != nil {
		return nil, err
	}
	h := &handle{table: table, maxBytes: min(cmp.Or(o.MaxResultBytes, core.MaxValueBytes), core.MaxValueBytes)}
	h.opened = time.Now()
	h.pool.db = db
	h.pool.altered = make(map[trackedConn]bool)
	h.open.byText = make(map[string]openStatement)
	h.statements.init()
	h.unlist = core.Metrics.AddStatements(func() []metrics.Statement { return h.statements.list(o.Name) })
	return h, nil
}

func (h *handle) Connect(context.Context) (driver.Conn, error) { return &conn{h: h}, nil }

func (h *handle) Driver() driver.Driver { return h.pool.db.Driver() }

func (h *handle) Close() error {
	h.unlist()
	return nil
}

// A coder stores a result as it is. Each driver has its own Go types for a column, so its name is in the shape.
type coder struct{ driver string }

func (coder) AppendUpTo(dst []byte, r result.Result, _ int) ([]byte, error) {
	return append(dst, r...), nil
}

func (coder) Decode(data []byte) (result.Result, error) { return result.Parse(data) }

func (coder) Copy(r result.Result) result.Result { return r }

func (coder) Size(r result.Result) int { return len(r) }

func (c coder) Shape() string { return result.Shape + " " + c.driver }

func (c coder) Fields() []string { return []string{c.Shape()} }
