package track

import (
	"context"
	"strings"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
)

// An Explanation says what a load's result would depend on if it ran a statement.
type Explanation struct {
	metrics.Statement
	analysis   *plan.Analysis
	remembered bool // the analysis holds for the next call too
	args       []any
}

// Uses returns the views and functions that the statement uses.
func (e Explanation) Uses() []string {
	if e.analysis == nil {
		return nil
	}
	return e.analysis.Uses
}

// Explain explains a statement without running it.
func (s *Session) Explain(ctx context.Context, text string, args []any) (e Explanation, err error) {
	sent, args, ok := positional(ctx, text, args)
	sh := s.t.shapeOf(text)
	var r refusal
	switch {
	case sh.Several:
		r = severalStatements
	case sh.Verb != "select":
		r = noQuery
	case !ok:
		r = foreignRewriter
	default:
		e.analysis, r, err = s.analyze(ctx, nil, sent, args)
		e.remembered = s.t.analyzer.Known(s.planSession(), sent) != nil
	}
	e.Statement = record{text, e.analysis, r}.statement()
	e.args = args
	return e, err
}

// Started reports whether the watcher has, before which no result is stored.
func (s *Session) Started() bool { return s.t.cfg.PeekCatalog() != nil }

// Judge is Explain for a result that nobody has chosen to cache, which must also be the same each time.
// lasting reports whether a refusal holds for other arguments too. If the definitions change before the
// session's next statement, the result of that is not stored.
func (s *Session) Judge(ctx context.Context, text string, args []any) (_ metrics.Statement, lasting bool, err error) {
	s.t.cfg.Wake(ctx) // a statement that was refused comes here with no read of the cache
	e, err := s.Explain(ctx, text, args)
	a := e.analysis
	s.judged = a
	switch {
	case err != nil || a == nil:
		return e.Statement, err == nil, err
	case e.Refusal != "" && !e.remembered: // as when SQLite was given the wrong arguments
		return e.Statement, false, nil
	case a.Locks:
		e.Refusal = "it takes locks"
	case a.Clock:
		e.Refusal = "it reads the clock"
		e.Remedy = "Pass a rounded time as an argument."
	case a.ParsesTimes:
		e.Refusal = `it makes a time of a text, which reads the clock if that is "now"`
		e.Remedy = "Compare or group the column as it is stored."
	case len(a.Settings) > 0:
		e.Refusal = "it reads the session's " + strings.Join(a.Settings, ", ")
		e.Remedy = ""
	case e.Refusal != "":
	case !a.Repeatable(nil):
		e.Refusal = "it calls a volatile function"
	case !a.Repeatable(e.args):
		e.Refusal = "an argument names the present time"
		return e.Statement, false, nil
	}
	return e.Statement, true, nil
}
