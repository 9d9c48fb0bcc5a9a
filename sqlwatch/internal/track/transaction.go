package track

import (
	"context"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/instance"
)

// A transaction is the one that is open on a connection.
type transaction struct {
	load     *instance.Run // that began it; none if no load can vouch for it
	snapshot bool          // its queries may see the database as it was before they were sent
	wrote    bool
	failed   bool

	// On SQLite a savepoint begins a transaction, and releasing it commits.
	savepoint  string
	savepoints int // open ones of that name

	set       map[string]string // what its load has set within it
	unsettles bool              // once it has ended, only the database can tell the connection's settings
}

// BeforeBegin is called before a transaction is begun. The error is that of the connection or the context.
func (s *Session) BeforeBegin(ctx context.Context) error {
	s.enterGate()
	load := instance.RunningLoad(ctx)
	if s.tx != nil || !load.Shareable() {
		return nil
	}
	return s.settle(ctx, load) // what is asked within the transaction holds only until its end
}

// An Isolation is what the beginning of a transaction says of its snapshot.
type Isolation uint8

// The isolations.
const (
	DefaultIsolation Isolation = iota
	ReadCommitted
	Snapshot
)

// Began is called when the driver has begun a transaction.
func (s *Session) Began(ctx context.Context, isolation Isolation) {
	s.begin(instance.RunningLoad(ctx), isolation)
}

func (s *Session) begin(load *instance.Run, isolation Isolation) {
	if s.tx != nil {
		return // PostgreSQL only warns, and goes on with the one that is open
	}
	committed := isolation == ReadCommitted || isolation == DefaultIsolation && s.readsCommitted()
	s.tx = &transaction{load: load, snapshot: !committed || s.t.cfg.Dialect.isSQLite()}
}

// Ended is called when the driver has tried to end the transaction. A commit that fails may have taken effect.
// On SQLite it may also leave the transaction open, and not every driver then rolls that back.
func (s *Session) Ended(ctx context.Context, commit bool, err error) {
	committed := s.end(commit)
	s.maybeTx = err != nil && s.t.cfg.Dialect.isSQLite()
	if s.askIfInTransaction(ctx) || committed {
		s.CatchUp(ctx)
	}
}

// end reports whether a change may have been committed.
func (s *Session) end(commit bool) bool {
	tx := s.tx
	s.tx = nil
	s.maybeTx = false
	s.LeaveGate()
	if tx != nil && tx.unsettles {
		s.Unsettle()
	}
	return commit && (tx == nil || tx.wrote)
}

// InTransaction corrects the session, once it is known whether a transaction is open.
// It reports whether a change may have been committed.
func (s *Session) InTransaction(open bool) (committed bool) {
	s.maybeTx = false
	switch {
	case open && s.tx == nil:
		s.tx = &transaction{wrote: true, unsettles: true}
	case !open && s.tx != nil:
		return s.end(true)
	}
	return false
}

// followTransaction notes what a statement did to the transaction, and reports whether it committed a change.
func (s *Session) followTransaction(st *Statement, err error) (committed bool) {
	if st.control == mayBeginOrEnd {
		s.maybeTx = true
		return true
	}
	if err != nil && s.t.cfg.Dialect.isSQLite() {
		s.maybeTx = s.maybeTx || s.tx != nil // most errors leave it open, even a commit's, and some roll it back
		return false
	}
	switch st.control {
	case commits, aborts:
		return s.end(st.control == commits)
	case commitsAndChains, abortsAndChains:
		committed = s.end(st.control == commitsAndChains)
	}
	if err != nil {
		if s.tx != nil {
			s.tx.failed = true
		}
		return committed
	}
	switch st.control {
	case begins:
		s.begin(st.load, st.isolation)
	case commitsAndChains, abortsAndChains:
		s.begin(st.load, Snapshot)
	case marksSavepoint, releasesSavepoint:
		return s.t.cfg.Dialect.isSQLite() && s.followSavepoint(st)
	default:
		s.changeTransaction(st)
	}
	return committed
}

func (s *Session) changeTransaction(st *Statement) {
	if s.tx == nil {
		return
	}
	switch st.control {
	case abortsInPart:
		s.tx.failed = false
		if s.tx.set != nil || s.tx.unsettles {
			s.Unsettle()
		}
	case setsTransaction:
		s.tx.snapshot = s.tx.snapshot || st.isolation == Snapshot
	case importsSnapshot:
		s.tx.load = nil
	}
}

func (s *Session) followSavepoint(st *Statement) (committed bool) {
	if s.tx == nil && st.control == marksSavepoint {
		s.begin(st.load, Snapshot)
		s.tx.savepoint = st.savepoint
	}
	if s.tx == nil || !strings.EqualFold(s.tx.savepoint, st.savepoint) {
		return false
	}
	if st.control == marksSavepoint {
		s.tx.savepoints++
		return false
	}
	s.tx.savepoints--
	return s.tx.savepoints == 0 && s.end(true)
}

// askIfInTransaction asks the database whether a transaction is open, if that is in doubt. The doubt stays
// until there is an answer. It reports whether a change may have been committed.
func (s *Session) askIfInTransaction(ctx context.Context) (committed bool) {
	if !s.maybeTx || s.running > 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askPatience)
	defer cancel()
	open, err := s.t.cfg.Dialect.inTransaction(ctx, s.conn)
	return err == nil && s.InTransaction(open)
}

const askPatience = 5 * time.Second
