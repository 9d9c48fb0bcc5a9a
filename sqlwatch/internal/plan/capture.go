package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

const (
	maxValues    = 1000 // of all of a statement's keys; a table that would need more counts whole
	maxJoinRows  = 64   // of a table whose values are looked up for a join
	maxJoinTries = 2    // of the tables that could give one other its values
	maxQuestions = 16   // the queries that one Capture may send
)

// rows are the rows of a table that have one of some values in one of some watched keys.
type rows []keyValues

type keyValues struct {
	column string
	texts  []string
	null   bool
}

// A capture is one call of Capture.
type capture struct {
	*Analysis
	session Session
	args    []any
	add     AddFunc

	found       []rows            // by step; nil for a whole table
	tags        [][]string        // by step: all that stand for its rows
	pending     []string          // the tags that add has not had yet
	generations map[string]uint64 // by tag, as add gave them; kept only if there is a join
	values      int
	questions   int
}

// An AddFunc makes a result depend on tags. It returns the generation that it has captured for each, which is a number
// that no later state of the tag's rows will have, or else nil.
type AddFunc func(tags []string) (generations []uint64)

// Capture passes to add the tags that the statement's result depends on. Call it before sending the statement,
// with the arguments that the driver will get.
//
// A join's values are looked up in rows whose tags add already has, so it may be called several times. The session is
// used only for that, and for an argument whose value only the database knows. An error means that ctx
// has ended or the connection is broken.
func (a *Analysis) Capture(ctx context.Context, s Session, args []any, add AddFunc) error {
	if a.Refusal != "" {
		return errors.New("plan: a statement that was refused has no tags")
	}
	c := capture{Analysis: a, session: s, args: args, add: add, pending: []string{a.schemaTag}}
	if slices.ContainsFunc(a.steps, func(st step) bool { return len(st.joins) > 0 }) {
		c.generations = make(map[string]uint64)
	}
	for _, st := range a.steps {
		c.tags = append(c.tags, []string{a.schemaTag, st.table.Tag()})
		found, err := c.find(ctx, st)
		if err != nil {
			return err
		}
		c.found = append(c.found, found)
		c.pending = append(c.pending, st.table.Tag())
		switch {
		case found != nil:
		case st.skipInserts:
			c.pending = append(c.pending, st.table.UpdateOrDelete())
		default:
			c.pending = append(c.pending, st.table.AnyChange())
		}
	}
	c.flush()
	return nil
}

func (c *capture) flush() {
	tags := sortedSet(c.pending)
	c.pending = nil
	if len(tags) == 0 {
		return
	}
	for i, generation := range c.add(tags) {
		if c.generations != nil {
			c.generations[tags[i]] = generation
		}
	}
}

// find tags the rows of a step and returns them, or nil if it needs the whole table.
func (c *capture) find(ctx context.Context, st step) (rows, error) {
	// With another number of arguments, the driver rewrites the statement or will refuse it.
	if len(c.args) != len(c.paramTypes) {
		return nil, nil
	}
	for _, j := range st.joins {
		found, err := c.follow(ctx, j)
		if err != nil || c.tag(st.table, found) {
			return found, err
		}
	}
	for _, choice := range st.choices {
		found, err := c.resolve(ctx, choice)
		if err != nil || c.tag(st.table, found) {
			return found, err
		}
	}
	return nil, nil
}

// tag adds the tags of some rows, and reports whether it could.
func (c *capture) tag(t *table, found rows) bool {
	var tags []string
	for _, key := range found {
		values := make([]any, len(key.texts), len(key.texts)+1)
		for i, text := range key.texts {
			values[i] = text
		}
		if key.null {
			values = append(values, nil)
		}
		if c.values+len(tags)+len(values) > maxValues {
			return false
		}
		for _, v := range values {
			tag, err := t.Key(key.column, v)
			if err != nil {
				return false
			}
			tags = append(tags, tag)
		}
	}
	c.values += len(tags)
	c.pending = append(c.pending, tags...)
	step := len(c.tags) - 1
	c.tags[step] = append(c.tags[step], tags...)
	return found != nil
}

// resolve returns the rows that pass a restriction, or nil if some value cannot be had.
func (c *capture) resolve(ctx context.Context, r restriction) (found rows, err error) {
	for _, m := range r.matches {
		key := keyValues{column: m.column, null: m.null}
		for _, v := range m.values {
			texts, ok := v.known(c.args)
			if !ok {
				texts, ok, err = c.evaluate(ctx, v)
			}
			if !ok {
				return nil, err
			}
			key.texts = append(key.texts, texts...)
		}
		found = append(found, key)
	}
	return found, nil
}

// evaluate has the driver send the arguments as it will for the statement, and the database compute the value.
func (c *capture) evaluate(ctx context.Context, v value) (texts []string, ok bool, err error) {
	source := "(SELECT " + v.sql + ")"
	if v.many {
		source = "pg_catalog.unnest(" + v.sql + ")"
	}
	args := make([]any, len(v.arguments))
	for i, index := range v.arguments {
		args[i] = c.args[index]
	}
	query := fmt.Sprintf("SELECT %s FROM %s AS given (v) WHERE v IS NOT NULL", asText("v", v.kind), source)
	texts, ok, err = c.ask(ctx, query, args, maxValues+1)
	return texts, ok && len(texts) <= maxValues, err
}

// follow returns the rows that a join reaches, or nil if its source has too many.
//
// It reads every row of the source that has the right key. One that a filter drops today may pass tomorrow.
func (c *capture) follow(ctx context.Context, j join) (rows, error) {
	source := c.found[j.source]
	if source == nil {
		return nil, nil
	}
	if len(source) == 1 && source[0].column == j.sourceColumn {
		return rows{{column: j.column, texts: source[0].texts}}, nil
	}
	t := c.steps[j.source].table
	var conditions []string
	var args []any
	for _, key := range source {
		name := sqltext.QuoteName(key.column)
		args = append(args, joinArray(key.texts))
		typeName := t.Columns[key.column].Type
		conditions = append(conditions, fmt.Sprintf("%s = ANY ($%d::text::%s[])", name, len(args), typeName))
		if key.null {
			conditions = append(conditions, name+" IS NULL")
		}
	}
	name := sqltext.QuoteName(j.sourceColumn)
	query := fmt.Sprintf("SELECT %s FROM %s.%s WHERE %s IS NOT NULL AND (%s)",
		asText(name, t.Columns[j.sourceColumn].kind()), sqltext.QuoteName(t.name.Schema), sqltext.QuoteName(t.name.Table),
		name, strings.Join(conditions, " OR "))

	// The source's tags come first, so that a change to its rows after this query spoils the load.
	c.flush()
	found, err := c.lookUp(ctx, query, args, c.tags[j.source])
	if found == nil || found.tooMany {
		return nil, err
	}
	return rows{{column: j.column, texts: found.texts}}, nil
}

// lookUp answers the query for a join's values, whose rows have those tags. It returns nil if the query fails.
func (c *capture) lookUp(ctx context.Context, query string, args []any, tags []string) (*answer, error) {
	q, lasting := c.questionOf(query, args, tags)
	if known := c.answers.get(q); lasting && known != nil {
		return known, nil
	}
	texts, ok, err := c.ask(ctx, query, args, maxJoinRows+1)
	if !ok {
		return nil, err
	}
	found := &answer{question: q, tooMany: len(texts) > maxJoinRows}
	if !found.tooMany {
		found.texts = sortedSet(texts)
	}
	if lasting {
		c.answers.put(found)
	}
	return found, nil
}

// asText returns SQL for the text of a value, whatever the session's settings.
func asText(sql string, kind catalog.Kind) string {
	if kind == catalog.Bytea {
		return `pg_catalog.concat('\x', pg_catalog.encode(` + sql + `, 'hex'))`
	}
	return "pg_catalog.concat(" + sql + ")"
}

// ask returns the one column of a query, up to limit rows. ok is false if that fails.
func (c *capture) ask(ctx context.Context, query string, args []any, limit int) (texts []string, ok bool, err error) {
	if c.questions == maxQuestions {
		return nil, false, nil
	}
	c.questions++
	var result [][]string
	run := func() (err error) {
		result, err = c.session.Conn.Query(ctx, fmt.Sprintf("%s LIMIT %d", query, limit), args...)
		return err
	}
	var failure error
	if c.session.InTx {
		failure, err = c.session.aside(ctx, new(string), run)
	} else {
		failure = run()
		err = ctx.Err()
	}
	if err != nil || failure != nil {
		return nil, false, err
	}
	for _, row := range result {
		texts = append(texts, row[0])
	}
	return texts, true, nil
}
