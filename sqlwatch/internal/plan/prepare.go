package plan

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

const (
	// paramShift is added to the number of each parameter. Before PostgreSQL 17, a plan numbers the results of its
	// subqueries from $0, and they could not be told from arguments.
	paramShift = 64
	maxParams  = 1<<16 - 1 - paramShift

	cleanUpTimeout = 5 * time.Second
)

// A generic is the plan of a statement for any arguments.
type generic struct {
	root       *node
	version    int // as server_version_num
	paramTypes []string
}

// analyzePostgres keeps to one transaction, so that a pooler keeps it on one server connection.
func analyzePostgres(ctx context.Context, r *request) error {
	name := "lamina_" + strings.ToLower(rand.Text())
	var undo string
	failure, err := r.session.aside(ctx, &undo, func() error {
		g, err := r.explain(ctx, name, &undo)
		if err != nil || r.Refusal != "" {
			return err
		}
		return r.interpret(ctx, g)
	})
	if failure != nil {
		r.fail(failure)
	}
	return err
}

// aside runs f in a transaction or a savepoint that is then rolled back, and returns f's error as failure.
// If f makes something that outlives a rollback, it puts the statement that removes it in undo.
func (s Session) aside(ctx context.Context, undo *string, f func() error) (failure, err error) {
	begin, end := "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SAVEPOINT lamina_plan", "ROLLBACK"
	if s.InTx {
		begin, end = "SAVEPOINT lamina_plan", "RELEASE SAVEPOINT lamina_plan"
	}
	if err := s.Conn.Exec(ctx, begin); err != nil {
		return nil, err
	}
	failure = f()
	cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	err = s.Conn.Exec(cleanUp, "ROLLBACK TO SAVEPOINT lamina_plan; "+*undo+end)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return failure, err
}

// fail refuses a statement that the database would not plan. The database's message is left out, since it may quote
// a literal. The statement's own error usually says the same.
func (r *request) fail(cause error) {
	state := dialect.SQLState(cause)
	if state != "" {
		r.refuse("", "the database could not plan it: SQLSTATE %s", state)
	}
	r.refuse("", "the database could not plan it")
	r.guessEffects()

	// Errors of these classes are in the statement, or in its rights. Others, such as a timeout, may pass.
	lasting := setOf("0A 22 23 3F 42")[state[:min(2, len(state))]]
	r.temporary = r.temporary || !lasting
}

// explain prepares the statement under a name, and returns its plan.
func (r *request) explain(ctx context.Context, name string, undo *string) (g generic, err error) {
	conn := r.session.Conn
	schemaAge := time.Since(r.schemaSince) // first, so that a pause cannot make the snapshot seem the younger
	facts, err := conn.Query(ctx, sqlNamed("plan settings"))
	if err != nil {
		return g, err
	}
	text, params := r.shifted()
	if facts[0][0] != "on" {
		r.refuse("Turn it on.", "standard_conforming_strings is off")
	}
	if params > maxParams {
		r.refuse("Pass the values in an array.", "it has more than %d parameters", maxParams)
	}
	if r.Refusal != "" {
		r.guessEffects()
		return g, nil
	}
	if _, err := fmt.Sscan(facts[0][1], &g.version); err != nil {
		return g, err
	}
	snapshotAge, err := time.ParseDuration(facts[0][2] + "s")
	if err != nil {
		return g, err
	}
	// A snapshot from before the last change to the schema shows old definitions.
	r.temporary = snapshotAge > schemaAge

	if err := conn.Exec(ctx, "PREPARE "+name+" ("+repeat("boolean", paramShift)+") AS "+text); err != nil {
		return g, err
	}
	*undo = "DEALLOCATE " + name + "; "
	plan, err := conn.Query(ctx, "EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) EXECUTE "+name+
		" ("+repeat("NULL", paramShift+params)+")")
	if err != nil {
		return g, err
	}
	g.root, err = readTree(plan[0][0])
	if err != nil {
		return g, err
	}
	// The queries of the catalogue that follow want their indexes.
	if err := conn.Exec(ctx, "ROLLBACK TO SAVEPOINT lamina_plan; SET LOCAL jit = off"); err != nil {
		return g, err
	}
	if params == 0 {
		return g, nil
	}
	types, err := conn.Query(ctx, sqlNamed("parameter types"), name)
	for _, row := range types[min(paramShift, len(types)):] {
		g.paramTypes = append(g.paramTypes, row[0])
	}
	return g, err
}

// shifted returns the statement with paramShift added to its parameters, and how many it had.
func (r *request) shifted() (text string, params int) {
	text = rewriteParams(r.text, r.tokens, func(t sqltext.Token) string {
		number := paramNumber(t)
		params = max(params, number)
		return "$" + strconv.Itoa(number+paramShift)
	})
	return text, params
}

// rewriteParams returns the part of text that tokens span, with each parameter replaced.
func rewriteParams(text string, tokens sqltext.Tokens, replace func(sqltext.Token) string) string {
	var b strings.Builder
	from := tokens[0].Start
	for _, t := range tokens {
		if t.Kind == sqltext.Param {
			b.WriteString(text[from:t.Start])
			b.WriteString(replace(t))
			from = t.End
		}
	}
	b.WriteString(text[from:tokens[len(tokens)-1].End])
	return b.String()
}

func paramNumber(t sqltext.Token) int {
	number, _ := strconv.ParseInt(t.Text, 10, 32) // it is all digits, and one too large gives the greatest
	return int(number)
}

func repeat(item string, times int) string { return item + strings.Repeat(", "+item, times-1) }

// interpret fills in the analysis from the plan and the database's definitions.
func (r *request) interpret(ctx context.Context, g generic) error {
	r.paramTypes = g.paramTypes
	tables, err := readTables(ctx, r.session.Conn, r.catalog, g.root)
	if err != nil {
		return err
	}
	defs, err := readDefinitions(ctx, r.session.Conn, r.tokens, g)
	if err != nil {
		return err
	}
	r.judgeNodes(g.root, tables)
	r.judgeCalls(defs)
	if r.Refusal != "" {
		return nil
	}
	q := newQuery(g, tables, defs)
	q.judgeTimes(r.Analysis)
	q.findColumns()
	for _, s := range q.scans {
		for _, column := range s.table.Busy {
			if s.columns[column] {
				r.refuseBusy(s.table.Label, column)
			}
		}
		for _, column := range systemColumns {
			if s.columns[column] {
				r.refuse("", "it reads the system column %s, which can change while the row does not", column)
			}
		}
	}
	if r.Refusal != "" {
		return nil
	}
	r.steps = q.chooseSteps()
	for _, s := range r.steps {
		r.addRead(s.read)
	}
	return nil
}

// queryJSON passes a value to a query as JSON, and decodes its one result.
func queryJSON[In, Out any](ctx context.Context, conn Conn, query string, in In, out *Out) error {
	argument, err := json.Marshal(in)
	if err != nil {
		return err
	}
	rows, err := conn.Query(ctx, query, string(argument))
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(rows[0][0]), out)
}
