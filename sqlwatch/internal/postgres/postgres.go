// Package postgres is the watcher's dialect for PostgreSQL.
//
// It keeps nothing in a session, and passes only text, integers and booleans, so that it works with any driver and
// through a pooler's transaction mode.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

//go:embed *.sql
var files embed.FS

var templates = dialect.NewTemplates(files, quoteText)

// quoteText quotes text in a way that does not depend on standard_conforming_strings.
func quoteText(text string) string {
	if strings.Contains(text, `\`) {
		return "E" + dialect.QuoteText(strings.ReplaceAll(text, `\`, `\\`))
	}
	return dialect.QuoteText(text)
}

// DatabaseQuery returns a query that has one text for a database and its standbys.
func DatabaseQuery() string { return templates.Render("database id", nil) }

// ServerQuery returns a query that has one text for each run of a server.
func ServerQuery() string { return templates.Render("server id", nil) }

// Config says which database to watch, and where the watcher's objects are.
type Config struct {
	DB       *sql.DB
	Replicas []*sql.DB
	Prefix   dialect.Prefix
	Schema   string // if it is empty, that of the outbox, or else the first of the search path
	Keyed    bool   // row tags are keyed, so a watcher of build ef88627 cannot share them
}

// A Database is a [dialect.Database] and a [dialect.Server].
type Database struct {
	cfg   Config
	place atomic.Pointer[place] // nil until Inspect has found the watcher's tables

	// readCommitted says that a lone statement has that isolation level. Under SERIALIZABLE, reading the outbox could
	// fail the application's transactions.
	readCommitted atomic.Bool
}

// New does no I/O.
func New(cfg Config) *Database { return &Database{cfg: cfg} }

// names are what the statements' templates call the watcher's objects.
type names struct {
	P    dialect.Prefix
	Home string // their schema; if it is empty, the statements that install look for it
}

func (n names) table(name string) string { return sqltext.QuoteName(n.Home) + "." + string(n.P) + name }

func (n names) Outbox() string   { return n.table("outbox") }
func (n names) Progress() string { return n.table("progress") }
func (n names) Checks() string   { return n.table("checks") }
func (n names) Relays() string   { return n.table("relays") }
func (n names) Missed() string   { return n.table("missed") }
func (n names) Crossed() string  { return n.table("crossed") }
func (n names) Guard() string    { return n.P.Trigger("guard") }
func (names) Deleted() string    { return deleted }

// A place is where the watcher's objects are, and the search path by which it finds the watched tables. It is settled
// once, since the application may give the pool's connections other paths.
type place struct {
	names
	path string
	sql  func(name string) string
}

var errStandby = errors.New(
	"the database is a read replica; give New the primary, and list the replicas in Options.Replicas")

// locate returns the place. It goes by the connection's search path, unless only the default one leads to an outbox.
func (d *Database) locate(ctx context.Context) (*place, error) {
	if p := d.place.Load(); p != nil {
		return p, nil
	}
	p := &place{names: names{P: d.cfg.Prefix}}
	var standby bool
	var first, found string
	err := transact(ctx, d.cfg.DB, func(s dialect.Session) error {
		query := templates.Render("locate", p.names)
		err := s.Scan(query, nil, &standby, &p.path, &first, &found)
		if err != nil || found != "" || d.cfg.Schema != "" && first != "" {
			return err
		}
		if err := s.Exec(templates.Render("default path", nil)); err != nil {
			return err
		}
		var defaultPath, defaultFirst string
		err = s.Scan(query, nil, &standby, &defaultPath, &defaultFirst, &found)
		if found != "" || first == "" {
			p.path = defaultPath
			first = defaultFirst
		}
		return err
	})
	p.Home = cmp.Or(d.cfg.Schema, found, first)
	p.sql = templates.Bind(p.names)
	switch {
	case err != nil:
		return nil, err
	case standby:
		return nil, errStandby
	case p.Home == "":
		return nil, errors.New("no schema of the search path exists; set Options.Schema")
	}
	return p, nil
}

// A session runs statements by their names.
type session struct {
	dialect.Session
	*place
}

// do runs f in a transaction, whose statements each see all that was committed before them.
func (d *Database) do(ctx context.Context, f func(session) error) error {
	ctx, cancel := context.WithTimeout(ctx, dialect.Timeout)
	defer cancel()
	return d.begin(ctx, "settings", f)
}

// begin is do with no limit on its time, and with another first statement, which takes the search path.
func (d *Database) begin(ctx context.Context, first string, f func(session) error) error {
	p, err := d.locate(ctx)
	if err != nil {
		return err
	}
	return transact(ctx, d.cfg.DB, func(s dialect.Session) error {
		if err := s.Exec(p.sql(first), p.path); err != nil {
			return err
		}
		return f(session{s, p})
	})
}

// doOne is do for one statement that names only the watcher's own tables. It usually takes one round trip.
func (d *Database) doOne(ctx context.Context, f func(session) error) error {
	p := d.place.Load()
	if p == nil || !d.readCommitted.Load() {
		return d.do(ctx, f)
	}
	ctx, cancel := context.WithTimeout(ctx, dialect.Timeout)
	defer cancel()
	return f(session{dialect.Session{Ctx: ctx, Conn: d.cfg.DB}, p})
}

func transact(ctx context.Context, db *sql.DB, f func(dialect.Session) error) error {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	if err := f(dialect.Session{Ctx: ctx, Conn: tx}); err != nil {
		_ = tx.Rollback() // err is the cause
		return err
	}
	return tx.Commit()
}

// PostgreSQL's codes for some errors.
const (
	lockNotAvailable = "55P03"
	deadlock         = "40P01"
	queryCanceled    = "57014"
	noPrivilege      = "42501"
	notSupported     = "0A000"
)
