package plan

import (
	"container/list"
	"context"
	"embed"
	"sync"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

//go:embed *.sql
var files embed.FS

// sqlNamed returns a statement of those files.
var sqlNamed = dialect.NewTemplates(files, dialect.QuoteText).Bind(nil)

const (
	maxStatementBytes = 1 << 20  // a longer statement is not analysed
	maxAnalyses       = 10_000   // beyond either bound, the analysis that was used longest ago is forgotten
	maxRememberedText = 16 << 20 // the bytes of their statements
)

// An Analyzer analyses the statements of one database, and remembers the results until its schema changes.
// It is safe for concurrent use.
type Analyzer struct {
	current func() *catalog.Catalog
	dialect sqltext.Dialect
	ask     func(ctx context.Context, r *request) error
	answers answers

	mu      sync.Mutex       // guards the fields below
	catalog *catalog.Catalog // the one that all in known rests on
	since   time.Time        // when its version was first seen
	known   map[memoKey]*list.Element
	recent  list.List // of memo, the last used first
	bytes   int
}

type memoKey struct {
	session, text string
	behind        bool // as in Analysis
}

type memo struct {
	key      memoKey
	analysis *Analysis
}

// A request is one analysis in the making.
type request struct {
	*Analysis
	catalog     *catalog.Catalog
	session     Session
	text        string
	tokens      sqltext.Tokens // of one query
	args        []any
	schemaSince time.Time
}

// NewPostgres returns an Analyzer for PostgreSQL. current gives nil until the watcher has started.
func NewPostgres(current func() *catalog.Catalog) *Analyzer {
	return &Analyzer{current: current, dialect: sqltext.Postgres, ask: analyzePostgres}
}

// NewSQLite returns an Analyzer for SQLite.
func NewSQLite(current func() *catalog.Catalog) *Analyzer {
	return &Analyzer{current: current, dialect: sqltext.SQLite, ask: analyzeSQLite}
}

// Known returns the remembered analysis of a statement for such a session, or nil.
func (a *Analyzer) Known(s Session, text string) *Analysis {
	known, _, _ := a.lookUp(s, text)
	return known.analysis
}

// lookUp returns a memo, which may lack its analysis, the catalog that it is for, and when that was first seen.
func (a *Analyzer) lookUp(s Session, text string) (_ memo, _ *catalog.Catalog, since time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	current := a.current()
	if !sameSchema(current, a.catalog) {
		a.catalog = current
		a.since = time.Now()
		a.known = make(map[memoKey]*list.Element)
		a.recent.Init()
		a.bytes = 0
	}
	m := memo{key: memoKey{s.Key, text, current.IsAheadOf(s.Standby)}}
	if element := a.known[m.key]; element != nil {
		a.recent.MoveToFront(element)
		m = element.Value.(memo)
	}
	return m, a.catalog, a.since
}

func sameSchema(a, b *catalog.Catalog) bool {
	return a == b || a != nil && b != nil && a.Version == b.Version && a.Tag == b.Tag
}

// Analyze returns the analysis of a statement. It never runs the statement, and leaves the session as it was.
// The result does not depend on args, which only SQLite's drivers insist on.
//
// An error means that ctx has ended or the connection is broken. Any other failure is a Refusal.
func (a *Analyzer) Analyze(ctx context.Context, s Session, text string, args []any) (*Analysis, error) {
	m, known, since := a.lookUp(s, text)
	if m.analysis != nil {
		return m.analysis, nil
	}
	m.analysis = &Analysis{Behind: m.key.behind, answers: &a.answers}
	r := &request{Analysis: m.analysis, catalog: known, session: s, text: text, args: args, schemaSince: since}
	if r.admit(a.dialect) {
		r.schemaTag = r.catalog.Tag
		if err := a.ask(ctx, r); err != nil {
			return nil, err
		}
	}
	r.Uses = sortedSet(r.Uses)
	r.Settings = sortedSet(r.Settings)
	if !r.temporary {
		a.remember(r.catalog, m)
	}
	return r.Analysis, nil
}

// admit reports whether the text is one query, which can be planned without running anything.
func (r *request) admit(d sqltext.Dialect) bool {
	if len(r.text) > maxStatementBytes {
		r.refuse("Pass its values as arguments.", "it is longer than %d bytes", maxStatementBytes)
		r.Writes = true
		r.temporary = true
		return false
	}
	tokens, err := sqltext.Split(r.text, d)
	s := classify(tokens)
	switch {
	case err != nil:
		r.refuse("", "it cannot be read: %v", err)
	case s.Several:
		r.refuse("Send each query by itself.", "it holds several statements")
	case !s.Query:
		r.refuse("", "it is not a query that only reads")
	case r.catalog == nil:
		r.refuse("Call the watcher's Start first.", "the watcher has not started")
	}
	r.tokens, _ = tokens.Statement()
	if r.Refusal != "" {
		r.guessEffects()
		r.Writes = r.Writes || err != nil
	}
	return r.Refusal == ""
}

// guessEffects assumes the worst that the words allow, of a statement that has no plan.
func (r *request) guessEffects() {
	s := classify(r.tokens)
	r.Writes = s.Writes || s.Calls
	r.ChangesSession = namesIn(r.tokens).calls["set_config"] || makesTemporaryTable(r.tokens)
}

// remember keeps m, unless the schema has changed since its analysis began.
func (a *Analyzer) remember(c *catalog.Catalog, m memo) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c == nil || !sameSchema(c, a.catalog) || a.known[m.key] != nil {
		return
	}
	a.known[m.key] = a.recent.PushFront(m)
	a.bytes += len(m.key.text)
	for len(a.known) > maxAnalyses || a.bytes > maxRememberedText {
		oldest := a.recent.Remove(a.recent.Back()).(memo)
		delete(a.known, oldest.key)
		a.bytes -= len(oldest.key.text)
	}
}
