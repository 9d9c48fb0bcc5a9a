package track

import (
	"context"
	"fmt"
	"time"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
)

// A refusal says why a result that used a statement is not stored. It holds no argument's value.
type refusal struct{ why, remedy string }

var (
	notStarted = refusal{"the watcher has not started",
		"Call Start before the first read."}
	otherCache = refusal{"its load belongs to another cache than the watcher's",
		"Open the database through a watcher of that cache."}
	otherDatabase = refusal{"its connection leads to another database than the watcher's",
		"Give each database a watcher of its own."}
	unknownStandby = refusal{"it runs on a standby that may lag behind the invalidations",
		"List the standby in Options.Replicas, or set the cache's ReplicaLag."}
	writeInLoad = refusal{"it may write, which a hit would not do",
		"Move the write out of the loader."}
	noQuery = refusal{"it is not a query",
		"Move it out of the loader."}
	severalStatements = refusal{"it is several statements in one string",
		"Send them one at a time."}
	mixedBatch = refusal{"its batch holds more than queries",
		"Send the other statements before the batch."}
	rawConnection = refusal{"what is done with the driver's own connection cannot be seen",
		"Query through the handle."}
	foreignRewriter = refusal{"a QueryRewriter of the service's own changes it",
		"Pass the statement as it is to be sent."}
	foreignTransaction = refusal{"it runs in a transaction that the load did not begin",
		"Read under cache.Bypass there, or begin the transaction in the loader."}
	spentTransaction = refusal{"it runs in a transaction that has written or failed",
		"Move the write out of the loader."}
	foreignSnapshot = refusal{"it shares the snapshot of rows that are open on its connection",
		"Close those rows first."}

	// These pass by themselves, so they have no remedy and are not logged.
	interrupted   = refusal{why: "its analysis was interrupted"}
	schemaChanged = refusal{why: "the schema changed as it began"}
	standbyBehind = refusal{why: "its standby may not have the present schema yet"}
)

func foreignSetting(name string) refusal {
	return refusal{fmt.Sprintf("it depends on session state that the load did not set: %s", name),
		"Set it in the loader, with SET LOCAL or set_config in a transaction."}
}

// refuse keeps the result of the statement's load, if it has one, from being stored.
func (s *Session) refuse(st *Statement, r refusal) {
	if !st.load.Shareable() {
		return
	}
	reason := metrics.UntrackedQuery
	if r == writeInLoad {
		reason = metrics.WroteToDatabase
	}
	st.load.Note(metrics.Note{Reason: reason, Saw: r.why, Remedy: r.remedy})
	st.load.KeepPrivate(reason)
	if r != interrupted && r != schemaChanged && r != standbyBehind {
		s.t.journal.refused(st.text, st.load.Entity(), r)
	}
}

// InMixedBatch says that a query is sent together with statements that may change what it reads.
func (s *Session) InMixedBatch(st *Statement) { s.refuse(st, mixedBatch) }

// Drains reports whether closing rows reads those that are left. SQLite computes a row only when it is asked for.
func (s *Session) Drains() bool { return !s.t.cfg.Dialect.isSQLite() }

// Spent returns how long the session has taken so far to make loads depend on its queries.
func (s *Session) Spent() time.Duration { return s.spent }

// beforeQuery is Before for a statement that begins as a query.
func (s *Session) beforeQuery(ctx context.Context, st *Statement, args []any) error {
	tracked := st.load.Shareable()
	if !tracked && !st.Writes && !st.calls {
		return nil
	}
	st.writes = st.Writes || st.calls // until its analysis says otherwise
	st.changesSession = st.calls

	text, args, ok := positional(ctx, st.text, args)
	if !ok {
		s.refuse(st, foreignRewriter)
		return nil
	}
	if st.setsConfig {
		st.settings = bind(s.t.shapeOf(text).sets, args)
	}
	if st.settings != nil {
		st.writes = false
		st.changesSession = false
		return nil
	}
	if !tracked {
		return s.learnEffects(ctx, st, text, args)
	}
	start := time.Now()
	r, err := s.depend(ctx, st, text, args)
	s.spent += time.Since(start)
	if err != nil {
		r = interrupted
	}
	if r != (refusal{}) {
		s.refuse(st, r)
	}
	return err
}

// An analysis outside a load spares only a catch-up each time, so it never pays for a text that does not come back.
const (
	learnedPerSecond = 2
	learnedBurst     = 100
)

// learnEffects finds out whether a query outside a load writes, if that is cheap.
func (s *Session) learnEffects(ctx context.Context, st *Statement, text string, args []any) (err error) {
	if s.t.cfg.Catalog() == nil || s.unknown != nil || !st.ran.Swap(true) {
		return nil
	}
	idle := s.tx == nil && !s.maybeTx
	if idle {
		err = s.settle(ctx, st.load)
	}
	if err != nil || !s.asOpened() {
		return err
	}
	analysis := s.t.analyzer.Known(s.planSession(), text)
	if analysis == nil && idle && s.t.learning.Allow() {
		analysis, err = s.t.analyzer.Analyze(ctx, s.planSession(), text, args)
	}
	if analysis != nil {
		st.takeEffects(analysis)
	}
	return err
}

func (st *Statement) takeEffects(a *plan.Analysis) {
	st.writes = a.Writes
	st.changesSession = a.ChangesSession || a.Writes && st.calls
}

func (s *Session) planSession() plan.Session {
	return plan.Session{Conn: s.conn, InTx: s.tx != nil, Key: s.key(), Standby: s.standby}
}

// depend makes the statement's load depend on all that the query could read, or says why it cannot.
func (s *Session) depend(ctx context.Context, st *Statement, text string, args []any) (refusal, error) {
	if !st.load.Of(s.t.cfg.Core) {
		return otherCache, nil
	}
	analysis, r, err := s.analyze(ctx, st.load, text, args)
	if analysis != nil {
		st.takeEffects(analysis)
	}
	if err != nil || r != (refusal{}) {
		return r, err
	}
	if st.judged != nil && !st.judged.SameSchema(analysis) {
		return schemaChanged, nil
	}
	s.t.journal.analyzed(st.text, analysis)

	// A snapshot may be older than a capture, so under one the tags count from the start of the load.
	late := s.running > 0 || s.tx != nil && s.tx.snapshot
	return refusal{}, analysis.Capture(ctx, s.planSession(), args, func(tags []string) []uint64 {
		if late {
			st.load.Tag(tags)
			return nil
		}
		return st.load.Capture(ctx, tags)
	})
}

// analyze returns the analysis of a query of that load, if it can be had, and what keeps it from being stored.
func (s *Session) analyze(
	ctx context.Context, load *instance.Run, text string, args []any,
) (*plan.Analysis, refusal, error) {
	if r := s.checkConnection(load); r != (refusal{}) {
		return nil, r, nil
	}
	if err := s.settle(ctx, load); err != nil {
		return nil, refusal{}, err
	}
	if name := s.notOwned(s.changed); name != "" {
		return nil, foreignSetting(name), nil
	}
	analysis, err := s.t.analyzer.Analyze(ctx, s.planSession(), text, args)
	switch {
	case err != nil:
		return nil, refusal{}, err
	case analysis.Behind:
		return analysis, standbyBehind, nil
	case analysis.Writes && analysis.Refusal == "":
		return analysis, writeInLoad, nil
	case analysis.Refusal != "":
		return analysis, refusal{analysis.Refusal, analysis.Remedy}, nil
	}
	if name := s.notOwned(analysis.Settings); name != "" {
		return analysis, foreignSetting(name), nil
	}
	return analysis, refusal{}, nil
}

// checkConnection returns what keeps any query of that load from being stored on this connection.
func (s *Session) checkConnection(load *instance.Run) refusal {
	known := s.t.cfg.Catalog()
	switch {
	case known == nil:
		return notStarted
	case s.unknown != nil:
		return refusal{why: fmt.Sprintf("its connection's settings could not be read: %v", s.unknown)}
	case s.maybeTx || s.tx != nil && s.tx.load != load:
		return foreignTransaction
	case s.tx != nil && (s.tx.wrote || s.tx.failed):
		return spentTransaction
	case s.running > 0 && s.firstRunning != load:
		return foreignSnapshot
	case s.database != known.Database:
		return otherDatabase
	}
	if _, listed := known.Standbys[s.standby]; s.standby != "" && !listed && known.LagEnds.IsZero() {
		return unknownStandby
	}
	return refusal{}
}
