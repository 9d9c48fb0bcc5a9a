package sqlwatch

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch/internal/track"
	"github.com/lamina/lamina/sqlwatch/internal/wrap"
)

const (
	ownConnections = 4 // the most in the pool that Open makes for the watcher

	// The handle keeps more idle connections than database/sql's two, since a new one is asked for its settings.
	// Like database/sql, it closes none for being idle: what the service has set on one would go with it.
	idleConnections = 8
)

// tracked holds the watcher's tracker where package pgxwatch can find it.
type tracked = track.Holder

// Open opens a database as [sql.Open] does, and returns its watcher. The service makes all its queries
// through [Watcher.DB]. Open does no I/O: declare the tables with [Watcher.WatchAll], and then call
// [Watcher.Install] and [Watcher.Start].
//
// The driver is pgx or lib/pq for PostgreSQL, and modernc's or mattn's for SQLite. One that wraps
// these needs Options.Dialect. The watcher has a pool of its own, of at most four connections.
func Open(c *cache.Cache, driverName, dataSource string, opts Options) (*Watcher, error) {
	own, err := sql.Open(driverName, privateCache.Replace(dataSource))
	if err != nil {
		return nil, fmt.Errorf("sqlwatch: %w", err)
	}
	w, err := open(c, own, dataSource, opts)
	if err != nil {
		return nil, errors.Join(err, own.Close())
	}
	return w, nil
}

func open(c *cache.Cache, own *sql.DB, dataSource string, opts Options) (*Watcher, error) {
	if opts.Dialect == 0 {
		opts.Dialect = dialectOf(own.Driver())
	}
	if opts.Dialect == 0 {
		return nil, fmt.Errorf("sqlwatch: the driver %T is not known to be of PostgreSQL or SQLite; "+
			"if it wraps one that is, set Options.Dialect", own.Driver())
	}
	if opts.Dialect == SQLite && isInMemory(dataSource) {
		return nil, errors.New("sqlwatch: the watcher has connections of its own, which cannot share " +
			"a SQLite database in memory; use a file")
	}
	if opts.Dialect == SQLite && exclusiveLocking.MatchString(dataSource) {
		return nil, errors.New("sqlwatch: the watcher has connections of its own, which would lock the service out " +
			"in SQLite's exclusive locking mode; take that out of the data source")
	}
	if packageOf(own.Driver()) == libPQ && isMalformedURL(dataSource) { // its own error would quote the password
		return nil, errors.New("sqlwatch: the data source is not a valid URL; check its port, " +
			"and percent-encode any punctuation in its password")
	}
	connector, err := wrap.Named(own.Driver(), dataSource)
	if err != nil {
		return nil, fmt.Errorf("sqlwatch: %w", err)
	}
	own.SetMaxOpenConns(ownConnections)
	own.SetMaxIdleConns(ownConnections)
	w, err := New(c, own, opts)
	if err != nil {
		return nil, err
	}
	w.handle = sql.OpenDB(w.Track(connector))
	w.handle.SetMaxIdleConns(idleConnections)
	w.onClose = append(w.onClose, w.handle.Close, own.Close)
	return w, nil
}

const libPQ = "github.com/lib/pq"

// packageOf tells one driver from another, since each can be registered under any name.
func packageOf(d driver.Driver) string { return reflect.Indirect(reflect.ValueOf(d)).Type().PkgPath() }

func dialectOf(d driver.Driver) Dialect {
	path := packageOf(d)
	switch {
	case strings.HasPrefix(path, "github.com/jackc/pgx/"), path == libPQ:
		return Postgres
	case strings.Contains(path, "sqlite"):
		return SQLite
	}
	return 0
}

// privateCache keeps the watcher's connections out of a cache that SQLite shares. There a read of the outbox would fail
// the service's write at once, whatever its busy timeout.
var privateCache = strings.NewReplacer("?cache=shared", "?cache=private", "&cache=shared", "&cache=private")

// exclusiveLocking matches each driver's parameter for that locking mode.
var exclusiveLocking = regexp.MustCompile(`(?i)\?.*locking[^&]*exclusive`)

func isMalformedURL(dataSource string) bool {
	_, err := url.Parse(dataSource)
	return err != nil && (strings.HasPrefix(dataSource, "postgres://") || strings.HasPrefix(dataSource, "postgresql://"))
}

func isInMemory(dataSource string) bool {
	path, parameters, _ := strings.Cut(strings.TrimPrefix(dataSource, "file:"), "?")
	return path == "" || path == ":memory:" || strings.Contains(parameters, "mode=memory")
}

// initTracking makes the tracker of a new watcher.
func (w *Watcher) initTracking() {
	dialect := track.Postgres
	if w.opts.Dialect == SQLite {
		dialect = track.SQLite
	}
	t := track.New(track.Config{
		Core: w.core, Log: w.log, Dialect: dialect, Catalog: w.catalog, Wrote: w.core.Metrics.Wrote,
		PeekCatalog: w.relay.Catalog, Gate: w.gate,
		CatchUp: w.relay.AfterCommit, Wake: w.relay.Wake,
	})
	w.tracked = track.Hold(t)
	remove := w.core.Metrics.AddStatements(t.Statements)
	w.onClose = append(w.onClose, func() error {
		remove()
		return nil
	})
}

// DB returns the service's handle, which [Watcher.Close] closes. It is nil unless [Open] made the watcher.
//
// It behaves as the driver's own, but for two things. A cached loader, HTTP handler or gRPC method that queries it
// depends on every row that the query could have read; if those cannot be told, its result is not stored, and the log
// says why. And a write returns once the cache has it. For the driver's own connection, see [Raw].
//
// Unless you set its pool up otherwise, it keeps up to 8 idle connections.
func (w *Watcher) DB() *sql.DB { return w.handle }

// Track returns a connector that makes a handle like [Watcher.DB], for a service that opens its own: with
// sql.OpenDB(w.Track(connector)). It must lead to the watcher's database, or to a standby of it. Nothing that is
// read from a standby is stored, unless Options.Replicas lists it or the cache has a ReplicaLag.
func (w *Watcher) Track(connector driver.Connector) driver.Connector {
	track.Of(w).Use()
	return wrap.Connector(track.Of(w), connector, w.remedy)
}

// Raw is conn.Raw for a connection of a watcher's handle: f gets the driver's own connection, where conn.Raw
// would give it lamina's wrapper. It works on any other connection too.
//
// What f does cannot be seen. So a load that ctx belongs to is not stored, and Raw returns once
// the cache has whatever f may have committed.
func Raw(ctx context.Context, conn *sql.Conn, f func(driverConn any) error) error {
	return conn.Raw(func(driverConn any) error {
		type wrapper interface {
			WithDriverConn(context.Context, func(any) error) error
		}
		if w, ok := driverConn.(wrapper); ok {
			return w.WithDriverConn(ctx, f)
		}
		return f(driverConn)
	})
}
