package sqlwatch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/rowtag"
)

const maxColumns = 32 // as in an index of PostgreSQL

// Rows select a table's rows by the values of some of its columns. [Watcher.Rows] declares them, and
// [Rows.Tags] makes an entry depend on the rows that have given values.
type Rows struct {
	call    string // how they were declared, for errors
	err     error  // what is wrong with the declaration
	table   tableName
	columns []string

	kinds atomic.Pointer[[]kind] // of the columns; nil until Start has accepted them
}

// Rows declares that entries read the rows of table that have certain values in columns. With no
// columns, they read the whole table. Declare all Rows before Schema, Install and Start, which report
// any error in them.
//
// Names are spelled as in the database's catalogue, without quotes: PostgreSQL has an unquoted name in
// lower case. table may be "schema.table". A schema or table whose name holds a dot goes in double quotes.
func (w *Watcher) Rows(table string, columns ...string) *Rows {
	r := &Rows{columns: slices.Clone(columns)}
	r.call = "Rows(" + joinMapped(append([]string{table}, columns...), ", ", func(s string) string { return fmt.Sprintf("%q", s) }) + ")"
	r.table, r.err = parseTable(table)
	if len(columns) > maxColumns {
		r.err = fmt.Errorf("there are %d columns; the limit is %d", len(columns), maxColumns)
	}
	for i, column := range columns {
		if column == "" || strings.ContainsRune(column, 0) {
			r.err = fmt.Errorf("%q is not the name of a column", column)
		} else if slices.Index(columns, column) < i {
			r.err = fmt.Errorf("column %q is named twice", column)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, known := range w.rows {
		if known.call == r.call {
			return known
		}
	}
	w.rows = append(w.rows, r)
	return r
}

// declared returns all the watcher's Rows, or what is wrong with their declarations.
func (w *Watcher) declared() ([]*Rows, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var errs []error
	for _, r := range w.rows {
		if r.err != nil {
			errs = append(errs, fmt.Errorf("sqlwatch: %w", r.wrap(r.err)))
		}
	}
	return slices.Clone(w.rows), errors.Join(errs...)
}

// accepted returns the Rows that give tags.
func (w *Watcher) accepted() []*Rows {
	rows, _ := w.declared() // a bad declaration is never accepted
	return slices.DeleteFunc(rows, func(r *Rows) bool { return r.kinds.Load() == nil })
}

// tables returns the names of the accepted Rows' tables.
func (w *Watcher) tables() (names []string) {
	for _, r := range w.accepted() {
		names = append(names, r.table.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Tags returns the tags of an entry that reads the rows with these values, one for each column.
// Return them from the entity's Spec.Tags, or give them to cache.Tag.
//
// A value is of a Go type that suits its column, a string that parses as the column's type, nil for
// NULL, a pointer to one of those, or a [database/sql/driver.Valuer]. For any other value, and before
// [Watcher.Start], the tags fail the read with an error that says why.
func (r *Rows) Tags(values ...any) []string {
	text, err := r.encode(values)
	if err != nil {
		return []string{engine.FailingTag(fmt.Errorf("sqlwatch: %w", r.wrap(err)))}
	}
	table := r.table.String()
	return []string{rowtag.Table(table), rowtag.Rows(table, r.columnList(), text)}
}

// encode writes values as the trigger would.
func (r *Rows) encode(values []any) (string, error) {
	kinds := r.kinds.Load()
	switch {
	case r.err != nil:
		return "", r.err
	case len(values) != len(r.columns):
		return "", fmt.Errorf("the number of values given to Tags is %d, and must be %d", len(values), len(r.columns))
	case kinds == nil:
		return "", errors.New("they are not watched yet: call the Watcher's Start after declaring them, and before reading")
	}
	fields := make([]string, len(values))
	for i, value := range values {
		var err error
		if fields[i], err = (*kinds)[i].encode(value); err != nil {
			return "", fmt.Errorf("column %q: %w", r.columns[i], err)
		}
	}
	return strings.Join(fields, valueSeparator), nil
}

// columnList returns the columns as the outbox has them.
func (r *Rows) columnList() string { return strings.Join(r.columns, rowtag.ColumnSeparator) }

// identity returns the words that tell these Rows from all others, with the purpose of one of their triggers.
func (r *Rows) identity(purpose string) []string {
	return append([]string{purpose, r.table.quoted()}, r.columns...)
}

func (r *Rows) wrap(err error) error { return fmt.Errorf("%s: %w", r.call, err) }
