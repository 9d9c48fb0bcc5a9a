package track

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
)

// Uncounted is the number of rows of a statement that does not say how many it changed.
const Uncounted = -1

// ErrNoAnswer stands for the error of a statement whose outcome is not known.
var ErrNoAnswer = errors.New("no answer")

// A Session follows one connection. It is for one goroutine at a time, as the connection is.
type Session struct {
	t    *Tracker
	conn plan.Conn
	settings
	spent  time.Duration
	judged *plan.Analysis // by Judge, since the last statement

	tx      *transaction // nil outside one
	altered bool         // a definition may have changed since the last CatchUp
	maybeTx bool         // whether one is open is in doubt
	inGate  bool         // it holds Config.Gate

	// On SQLite, a statement shares the snapshot of any that has not ended.
	running      int           // statements
	firstRunning *instance.Run // the load of the first of them
}

// NewSession returns the session of a connection that has just been opened. If the connection cannot
// say how it is set up, nothing that is read from it is stored.
func (t *Tracker) NewSession(ctx context.Context, conn plan.Conn) *Session {
	s := &Session{t: t, conn: conn}
	if t.cfg.Gate != nil {
		s.waitForLocks(ctx)
	}
	s.readBaseline(ctx)
	return s
}

// A Statement is one that is about to run, or is running.
type Statement struct {
	*shape
	load   *instance.Run
	judged *plan.Analysis // what Judge went by, if it was asked

	calls          bool // its words, or the views that it names, may call a function with effects
	writes         bool
	counts         bool // if it affects no row, it has changed nothing
	changesSession bool // in a way that only the database can tell
	settings       []setting
}

// IsRead reports whether the statement changes nothing, in the database or in its connection.
func (st *Statement) IsRead() bool {
	return st.Verb == "select" && !st.writes && !st.changesSession && st.settings == nil
}

// NeedsAfter reports whether [Session.After] has to wait until the statement's rows are closed.
func (s *Session) NeedsAfter(st *Statement) bool { return !st.IsRead() || s.t.cfg.Dialect.isSQLite() }

var (
	rowVerbs = []string{"insert", "update", "delete", "merge", "replace", "copy"}

	// quietVerbs change neither a row nor a setting.
	quietVerbs = []string{"show", "listen", "unlisten", "notify", "lock", "deallocate", "close", "vacuum", "analyze"}

	// sessionVerbs change no row.
	sessionVerbs = []string{"reset", "discard", "pragma", "attach", "detach", "load"}
)

// Before is called ahead of each statement, while the connection is idle. If the statement belongs to a load,
// that comes to depend on it. args are as the driver will get them.
//
// The error is the context's, if that ended while the connection was in use. After is then not called.
func (s *Session) Before(ctx context.Context, text string, args []any) (Statement, error) {
	st := Statement{shape: s.t.shapeOf(text), load: instance.RunningLoad(ctx), judged: s.judged}
	s.judged = nil
	st.calls = st.Calls || st.namesWriter(s.t.cfg.PeekCatalog())
	var err error
	verb := st.Verb
	switch {
	case st.Several:
		st.writes = true
		st.changesSession = true
		s.refuse(&st, severalStatements)
	case verb == "select":
		if st.load == nil {
			s.t.cfg.Core.NoteStrayRead()
		}
		err = s.beforeQuery(ctx, &st, args)
	case slices.Contains(rowVerbs, verb):
		s.beforeWrite(&st)
	case st.control == begins:
		err = s.BeforeBegin(ctx)
	case st.control != noControl:
	case verb == "set":
		st.settings = bind(st.sets, nil)
		st.changesSession = st.settings == nil
	case slices.Contains(quietVerbs, verb):
		s.refuse(&st, noQuery)
	default:
		st.writes = !slices.Contains(sessionVerbs, verb)
		st.changesSession = true
		s.refuse(&st, noQuery)
	}
	if err != nil && ctx.Err() != nil {
		s.LeaveGate()
		return st, ctx.Err()
	}
	if s.t.cfg.Dialect.isSQLite() {
		if s.running == 0 {
			s.firstRunning = st.load
		}
		s.running++
	}
	return st, nil
}

// beforeWrite is Before for a statement that changes rows.
func (s *Session) beforeWrite(st *Statement) {
	s.refuse(st, writeInLoad)
	st.writes = true
	st.changesSession = st.setsConfig
	known := s.t.cfg.Catalog()
	if known == nil || st.calls {
		return
	}
	st.counts = !known.Diverts && st.Verb != "copy" // lib/pq counts a COPY only if it is asked to
	st.writes = len(st.Sets) == 0 || !s.asOpened() || !onlyBusy(known, st.Table, st.Sets)
}

// onlyBusy reports whether an update of the columns invalidates nothing, whichever table the name stands for.
func onlyBusy(known *catalog.Catalog, table, columns []string) bool {
	found := false
	for name, t := range known.Tables {
		if name.Table != table[len(table)-1] {
			continue
		}
		if slices.ContainsFunc(columns, func(c string) bool { return !slices.Contains(t.Silent, c) }) {
			return false
		}
		found = true
	}
	return found
}

// After is called once for each Before, when the statement has ended and its rows are closed. rows is the
// number that it changed, or Uncounted. If it has committed a change, After returns when the cache has that.
func (s *Session) After(ctx context.Context, st *Statement, rows int64, err error) {
	committed := s.Note(st, rows, err)
	if s.askIfInTransaction(ctx) || committed {
		s.CatchUp(ctx)
	}
}

// CatchUp returns when the cache has all that was committed before the call.
func (s *Session) CatchUp(ctx context.Context) {
	s.t.cfg.CatchUp(ctx, s.altered)
	s.altered = s.altered && s.tx != nil
}

// Note is After for a statement of a batch. It reports whether to call CatchUp at the batch's end.
func (s *Session) Note(st *Statement, rows int64, err error) (committed bool) {
	if s.t.cfg.Dialect.isSQLite() {
		defer s.LeaveGate()
		s.running--
	}
	if errors.Is(err, driver.ErrSkip) {
		return false // it was not sent
	}
	s.altered = s.altered || st.alters
	switch {
	case st.changesSession, st.settings != nil && err != nil:
		s.Unsettle()
	default:
		s.set(st.load, st.settings)
	}
	if s.followTransaction(st, err) {
		return true
	}
	unchanged := st.counts && (err == nil && rows == 0 || wasRejected(err))
	if !st.writes || unchanged {
		return false
	}
	if len(st.Sets) > 0 && len(st.text) <= maxRememberedText { // the names keep the whole text in memory
		s.t.cfg.Wrote(metrics.Update{Table: st.Table[len(st.Table)-1], Columns: st.Sets})
	}
	if s.tx != nil {
		s.tx.wrote = true
	}
	return s.tx == nil || s.maybeTx
}

// wasRejected reports whether PostgreSQL itself failed the statement. After any other error it may have committed.
func wasRejected(err error) bool {
	const shutdown, connection = "57P", "08"
	state := dialect.SQLState(err)
	return len(state) == 5 && state[:3] != shutdown && state[:2] != connection
}

var unseen = &shape{text: "(the driver's own connection)"}

// Unseen stands for Before and After, once something has used the connection behind the session's back.
func (s *Session) Unseen(ctx context.Context) {
	s.refuse(&Statement{shape: unseen, load: instance.RunningLoad(ctx)}, rawConnection)
	s.Unsettle()
	if s.tx != nil {
		s.tx.wrote = true
	}
	s.maybeTx = true
	s.askIfInTransaction(ctx)
	s.CatchUp(ctx)
}

// PrepareFailed is called when the database has refused to prepare a statement.
func (s *Session) PrepareFailed() {
	if s.tx != nil && !s.t.cfg.Dialect.isSQLite() {
		s.tx.failed = true
	}
}
