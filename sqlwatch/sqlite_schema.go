package sqlwatch

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

// AUTOINCREMENT keeps an id from being used again once the outbox is empty.
var sqliteTables = []string{
	`CREATE TABLE IF NOT EXISTS %soutbox (
  xid INTEGER PRIMARY KEY AUTOINCREMENT,
  written_at REAL NOT NULL DEFAULT (julianday('now')),
  table_name TEXT NOT NULL,
  column_names TEXT NOT NULL DEFAULT '',
  row_values TEXT
)`,
	`CREATE TABLE IF NOT EXISTS %sstate (
  id INTEGER PRIMARY KEY, epoch TEXT NOT NULL, sent_below INTEGER NOT NULL DEFAULT 0, sent_except TEXT NOT NULL DEFAULT ''
)`,
	`INSERT OR IGNORE INTO %sstate (id, epoch) VALUES (1, hex(randomblob(16)))`,
	`CREATE TABLE IF NOT EXISTS %schecks (id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL)`,
}

type sqliteTrigger struct{ name, sql string }

func (q *sqlite) schema(ctx context.Context, rows []*Rows) (statements []string, err error) {
	for _, table := range sqliteTables {
		statements = append(statements, fmt.Sprintf(table, q.names.prefix))
	}
	err = q.do(ctx, func(s session) error {
		for _, r := range rows {
			t, err := q.describe(s, r)
			if err != nil {
				return err
			}
			if t.unfit != nil {
				return r.wrap(t.unfit)
			}
			for _, trigger := range q.triggers(r, t) {
				statements = append(statements, "DROP TRIGGER IF EXISTS "+trigger.name, trigger.sql)
			}
		}
		return nil
	})
	return statements, err
}

// triggers returns those that r needs on t.
//
// REPLACE deletes the rows that are in its way without firing their triggers. So before each insert
// and update, a trigger reports the rows that have one of the new row's unique keys.
func (q *sqlite) triggers(r *Rows, t *sqliteTable) []sqliteTrigger {
	table := quoteName(r.table[len(r.table)-1])
	row := func(record string) string {
		return fmt.Sprintf("SELECT %s, %s, %s", quoteText(r.table.String()), quoteText(r.columnList()), sqliteValues(record, r.columns))
	}
	var triggers []sqliteTrigger
	add := func(event, query string) {
		name := q.names.trigger(r.identity(event)...)
		triggers = append(triggers, sqliteTrigger{name, fmt.Sprintf(
			"CREATE TRIGGER %s %s ON %s BEGIN\n  INSERT INTO %s (table_name, column_names, row_values)\n  %s;\nEND", name, event, table, q.names.outbox, query)})
	}
	add("AFTER INSERT", row("NEW."))
	add("AFTER UPDATE", row("OLD.")+"\n  UNION "+row("NEW."))
	add("AFTER DELETE", row("OLD."))
	if len(r.columns) == 0 {
		return triggers
	}
	inTheWay := joinMapped(t.uniqueKeys, "\n  UNION ", func(key sqliteKey) string {
		if key.computed {
			return fmt.Sprintf("SELECT %s, '', NULL", quoteText(r.table.String()))
		}
		return row("") + " FROM " + table + " WHERE " + strings.Join(key.conditions, " AND ")
	})
	add("BEFORE INSERT", inTheWay)
	add("BEFORE UPDATE", inTheWay+"\n  EXCEPT "+row("OLD."))
	return triggers
}

// sqliteValues returns an expression for the values of columns, as the outbox has them.
func sqliteValues(record string, columns []string) string {
	if len(columns) == 0 {
		return "''"
	}
	return joinMapped(columns, " || '"+valueSeparator+"' || ", func(column string) string {
		return fmt.Sprintf("CASE WHEN %[1]s IS NULL THEN '%s' ELSE lower(substr(hex(%[1]s), 1, %[3]d)) END", record+quoteName(column), nullValue, 2*maxValueBytes)
	})
}

func (q *sqlite) dropSchema(ctx context.Context) (statements []string, err error) {
	ours := regexp.MustCompile(q.names.triggerPattern())
	var name string
	err = q.do(ctx, func(s session) error {
		return s.each("SELECT name FROM sqlite_master WHERE type = 'trigger' ORDER BY name", nil, []any{&name}, func() {
			if ours.MatchString(name) {
				statements = append(statements, "DROP TRIGGER IF EXISTS "+name)
			}
		})
	})
	for _, table := range []string{q.names.checks, q.names.state, q.names.outbox} {
		statements = append(statements, "DROP TABLE IF EXISTS "+table)
	}
	return statements, err
}
