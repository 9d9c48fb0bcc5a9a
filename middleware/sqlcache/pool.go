package sqlcache

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// A trackedConn is a connection of a watcher's handle.
type trackedConn interface {
	driver.ExecerContext
	driver.QueryerContext
	driver.ConnPrepareContext
	driver.ConnBeginTx
	driver.Pinger

	// Convert does to arguments what database/sql would have done for the driver.
	Convert([]driver.NamedValue) ([]driver.NamedValue, error)
	// Started reports whether its watcher has.
	Started() bool
	// Baseline returns a digest of the database, the role and the settings that change results. ok is false if
	// those have changed since the connection was opened, or a transaction is open.
	Baseline(context.Context) (digest string, ok bool)
	// Judge says what a query depends on, or why its result may differ from one run to the next.
	// lasting reports whether that holds whatever the arguments.
	Judge(context.Context, string, []driver.NamedValue) (_ metrics.Statement, lasting bool, err error)
	// Spent returns how long the connection has taken so far to make loads depend on its queries.
	Spent() time.Duration
	// Drains reports whether closing rows reads those that are left.
	Drains() bool
	// Closed may be called at any time.
	Closed() bool
	WithDriverConn(context.Context, func(driverConn any) error) error
}

// A pool lends the connections of a watcher's handle.
type pool struct {
	db *sql.DB

	suspects atomic.Int64           // how many of the next connections to ping first
	baseline atomic.Pointer[string] // of the connection that was last given back unaltered

	// A program with one connection may set that up, or begin a transaction on it, through the pool. So while any
	// has been given back altered, a query has to see its connection before it may take a cached result.
	anyAltered atomic.Bool
	mu         sync.Mutex // guards altered
	altered    map[trackedConn]bool
}

// A loan is a connection that has been taken from the pool.
type loan struct {
	trackedConn
	lent   *sql.Conn
	broken bool
}

var errNotTracked = errors.New("sqlcache: field DB is not a watcher's handle; make it from the connector of Track")

// suspectAll is called when a connection has died. The idle ones have probably died with it, and database/sql,
// which makes its last try on a new connection, would get one of those.
func (p *pool) suspectAll() { p.suspects.Store(int64(p.db.Stats().Idle)) }

func (p *pool) borrow(ctx context.Context) (*loan, error) {
	for {
		l, err := p.take(ctx)
		if err != nil || p.suspects.Load() <= 0 {
			return l, err
		}
		p.suspects.Add(-1)
		if l.Ping(ctx) == nil {
			return l, nil
		}
		l.broken = true
		p.giveBack(l)
	}
}

func (p *pool) take(ctx context.Context) (*loan, error) {
	lent, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	l := &loan{lent: lent}
	// The connection is used after Raw has returned. Nothing else touches it until lent is closed.
	err = lent.Raw(func(driverConn any) error {
		tracked, ok := driverConn.(trackedConn)
		if !ok {
			return errNotTracked
		}
		l.trackedConn = tracked
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, lent.Close())
	}
	return l, nil
}

// giveBack reports whether the connection is as it was opened.
func (p *pool) giveBack(l *loan) (unaltered bool) {
	if l.broken {
		_ = l.lent.Raw(func(any) error { return driver.ErrBadConn }) // which closes it
		return false
	}
	defer l.lent.Close()
	baseline, unaltered := l.Baseline(context.Background())
	if known := p.baseline.Load(); unaltered && (known == nil || *known != baseline) {
		p.baseline.Store(new(baseline))
	}
	if unaltered && !p.anyAltered.Load() {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.altered[l.trackedConn] = !unaltered
	maps.DeleteFunc(p.altered, func(c trackedConn, altered bool) bool { return !altered || c.Closed() })
	p.anyAltered.Store(len(p.altered) > 0)
	return unaltered
}
