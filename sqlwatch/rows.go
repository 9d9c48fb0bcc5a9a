package sqlwatch

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

const maxColumns = 32 // as in an index of PostgreSQL

// Watch declares tables whose changes invalidate the results of queries. Install finds each one's watched keys: the
// columns of its primary, unique and foreign keys, the first column of each index, and Options.Owner.
// Declare all tables before Schema, Install and Start, which report any error in them.
//
// Names are spelled as in the database's catalogue, without quotes: PostgreSQL has an unquoted name in
// lower case. A table may be "schema.table". A schema or table whose name holds a dot goes in double quotes.
func (w *Watcher) Watch(tables ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, table := range tables {
		name, err := dialect.ParseTable(table)
		if err != nil {
			w.mistakes = append(w.mistakes, fmt.Errorf("sqlwatch: Watch(%q): %w", table, err))
			continue
		}
		w.wants.Watch = append(w.wants.Watch, name)
	}
}

// WatchAll is [Watcher.Watch] for every table on the search path that can be watched, other than an extension's and
// any watcher's own. A table that is created later is unwatched until the next Install, and the log says so.
func (w *Watcher) WatchAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wants.All = true
}

// declared returns all that has been declared, or what is wrong with it.
func (w *Watcher) declared() (*dialect.Wants, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return new(w.wants), errors.Join(w.mistakes...)
}

// Rows select a table's rows by the values of some of its columns. [Watcher.Rows] declares them, and
// [Rows.Tags] makes an entry depend on the rows that have given values.
type Rows struct {
	w        *Watcher
	declared dialect.Rows
	warnings rate.Sometimes
}

// Rows declares that entries read the rows of table that have certain values in columns. With no columns, they read
// the whole table. Names are spelled, and errors reported, as for [Watcher.Watch].
func (w *Watcher) Rows(table string, columns ...string) *Rows {
	call := "Rows(" + strconv.Quote(table)
	name, err := dialect.ParseTable(table)
	for i, column := range columns {
		call += ", " + strconv.Quote(column)
		if column == "" || strings.ContainsRune(column, 0) {
			err = fmt.Errorf("%q is not the name of a column", column)
		} else if slices.Index(columns, column) < i {
			err = fmt.Errorf("column %q is named twice", column)
		}
	}
	call += ")"
	if len(columns) > maxColumns {
		err = fmt.Errorf("there are %d columns; the limit is %d", len(columns), maxColumns)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if known := w.rows[call]; known != nil {
		return known
	}
	r := &Rows{w: w, declared: dialect.Rows{Call: call, Table: name, Columns: slices.Clone(columns)}}
	r.warnings.Interval = time.Minute
	w.rows[call] = r
	if err != nil {
		w.mistakes = append(w.mistakes, fmt.Errorf("sqlwatch: %s: %w", call, err))
	} else {
		w.wants.Rows = append(w.wants.Rows, r.declared)
	}
	return r
}

// Tags returns the tags of an entry that reads the rows with these values, one for each column.
// Return all of them from the entity's Spec.Tags, or give them to cache.Tag.
//
// A value is of a Go type that suits its column, a string that parses as the column's type, nil for NULL, a pointer to
// one of those, or a [database/sql/driver.Valuer]. With any other, the entry depends on every row of the table.
// Before [Watcher.Start], and while the table's trigger does not work, it is not cached. The log says so in both cases.
func (r *Rows) Tags(values ...any) []string {
	tagging := r.w.relay.Tagging()
	var kinds []catalog.Kind
	var watched bool
	if tagging != nil {
		kinds, watched = tagging.Kinds[r.declared.Call]
	}
	if !watched {
		r.warn("a result is not cached", errors.New("the rows are not watched: declare them, and then Install and Start"))
		return []string{rowtag.Unwatched}
	}
	table := r.declared.Table.Label()
	text, err := r.encode(kinds, values)
	if err != nil {
		r.warn("a result depends on every row of a table", err)
		return []string{rowtag.Table(table), rowtag.AnyChange(table), tagging.Tag}
	}
	columns := strings.Join(r.declared.Columns, rowtag.ColumnSeparator)
	return []string{rowtag.Table(table), r.w.relay.Namer.Rows(table, columns, text), tagging.Tag}
}

func (r *Rows) warn(effect string, cause error) {
	r.warnings.Do(func() { r.w.log.Warn("sqlwatch: "+effect, "rows", r.declared.Call, "error", cause) })
}

// encode spells values as the relay spells those in the outbox.
func (r *Rows) encode(kinds []catalog.Kind, values []any) (string, error) {
	if len(values) != len(kinds) {
		return "", fmt.Errorf("the number of values given to Tags is %d, and must be %d", len(values), len(kinds))
	}
	fields := make([]string, len(values))
	for i, value := range values {
		field, err := kinds[i].Encode(value)
		if err != nil {
			return "", fmt.Errorf("column %q: %w", r.declared.Columns[i], err)
		}
		fields[i] = field
	}
	return strings.Join(fields, rowtag.ValueSeparator), nil
}
