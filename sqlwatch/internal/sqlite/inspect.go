package sqlite

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

var (
	anyWatcher = regexp.MustCompile(`^lamina_.*[0-9a-f]{12}$`)

	errMemory = errors.New("each connection has an in-memory database of its own; use a file, or SetMaxOpenConns(1)")
)

// Inspect implements [dialect.Database]. The schema's version is every table's fingerprint: nothing else shows a
// trigger that was dropped and made again.
//
// SQLite cannot refuse to drop the outbox, and every write then fails. So a running watcher makes it again.
func (d *Database) Inspect(ctx context.Context, wants *dialect.Wants, last *dialect.Schema) (*dialect.Schema, error) {
	var schema *dialect.Schema
	var triggers []storedTrigger
	err := d.do(ctx, func(s dialect.Session) (err error) {
		var version, file, encoding string
		if err := s.Scan(d.sql("stamp"), nil, &version, &file, &encoding); err != nil {
			return err
		}
		switch {
		case file == "" && d.db.Stats().MaxOpenConnections != 1:
			return errMemory
		case encoding != "UTF-8":
			return fmt.Errorf("the database's encoding is %s, and must be UTF-8", encoding)
		case last != nil && last.Stamp == version && last.Unfit == nil:
			schema = last
			return nil
		}
		schema = &dialect.Schema{Stamp: version, Definitions: version, Database: file}
		triggers, err = d.triggers(s)
		if err != nil {
			return err
		}
		return d.describe(s, wants, schema, triggers)
	})
	if err == nil && last != nil && schema.Lacking && slices.ContainsFunc(triggers, d.isOurs) {
		ctx, cancel := context.WithTimeout(ctx, dialect.Timeout)
		defer cancel()
		if err := d.InstallTables(ctx); err != nil {
			return nil, err
		}
		return d.Inspect(ctx, wants, nil)
	}
	return schema, err
}

func (d *Database) describe(
	s dialect.Session, wants *dialect.Wants, schema *dialect.Schema, all []storedTrigger,
) error {
	var own int
	if err := s.Scan(d.sql("own tables"), nil, &own); err != nil {
		return err
	}
	if own < len(ownStatements) {
		schema.Lacking = true
		schema.Unfit = fmt.Errorf("%soutbox, or a table that goes with it, does not exist: %s", d.prefix, dialect.Advice)
	}
	schema.Diverts = slices.ContainsFunc(all, func(t storedTrigger) bool { return !anyWatcher.MatchString(t.name) })
	names := wants.Names()
	if wants.All {
		found, err := s.Texts(d.sql("all tables"))
		if err != nil {
			return err
		}
		for _, table := range found {
			name := dialect.TableName{Table: table}
			if !dialect.OwnTables.MatchString(table) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		var keys []string
		for _, r := range wants.Rows {
			if r.Table == name {
				keys = append(keys, r.Columns...)
			}
		}
		t, err := d.table(s, name, keys, all)
		if err != nil {
			return err
		}
		t.Fingerprint = schema.Stamp
		schema.Tables = append(schema.Tables, &t.Table)
	}
	return nil
}

// A storedTrigger is any trigger of the database.
type storedTrigger struct{ name, table, sql string }

func (d *Database) triggers(s dialect.Session) (all []storedTrigger, err error) {
	var t storedTrigger
	err = s.Each(d.sql("triggers"), nil, []any{&t.name, &t.table, &t.sql}, func() error {
		all = append(all, t)
		return nil
	})
	return all, err
}

// isOurs reports whether any build's watcher of this Name made t.
func (d *Database) isOurs(t storedTrigger) bool { return d.ownTriggers.MatchString(t.name) }

// A table is what the catalogue says of one.
type table struct {
	dialect.Table
	definition string
	hasRowid   bool
	unique     []uniqueKey
	installed  []storedTrigger // the watcher's
}

// A uniqueKey is one that REPLACE deletes rows by.
type uniqueKey struct {
	Condition string   `json:"where,omitempty"` // selects the row that has the key of NEW
	Columns   []string `json:"columns,omitempty"`
	Computed  bool     `json:"computed,omitempty"` // it has an expression, so no Condition can be written
}

// table describes one. It judges the collations only of the given columns.
func (d *Database) table(
	s dialect.Session, name dialect.TableName, keys []string, all []storedTrigger,
) (*table, error) {
	t := &table{Table: dialect.Table{Name: name, Caseless: true, Stored: catalog.Name{Schema: "main"}}}
	var sort string
	var withoutRowid bool
	err := s.Scan(d.sql("table"), []any{name.Table}, &t.Stored.Table, &sort, &withoutRowid, &t.definition)
	switch {
	case err != nil:
		return nil, err
	case name.Schema != "" && !strings.EqualFold(name.Schema, "main"):
		t.Unfit = errors.New("only tables of the main database can be watched")
	case sort == "":
		t.Unfit = fmt.Errorf("table %s does not exist", name.Quoted())
	case sort != "table":
		t.Unfit = fmt.Errorf("%s is a view or a virtual table; watch the tables that it reads", name.Quoted())
	case dialect.OwnTables.MatchString(t.Stored.Table):
		t.Unfit = fmt.Errorf("%s is a watcher's own table", name.Quoted())
	}
	if t.Unfit != nil {
		return t, nil
	}
	t.hasRowid = !withoutRowid
	if err := errors.Join(d.readColumns(s, t, keys), d.readUniqueKeys(s, t)); err != nil {
		return nil, err
	}
	for _, trigger := range all {
		switch {
		case !strings.EqualFold(trigger.table, t.Stored.Table):
		case d.isOurs(trigger):
			t.installed = append(t.installed, trigger)
		case !anyWatcher.MatchString(trigger.name):
			t.SideEffects = true
		}
	}
	d.judgeTriggers(t)
	return t, nil
}

func (d *Database) readColumns(s dialect.Session, t *table, keys []string) error {
	const safe = "type INTEGER, BOOLEAN, TEXT or BLOB"
	var name, declared string
	var generated bool
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declared, word) })
	}
	err := s.Each(d.sql("columns"), []any{t.Stored.Table}, []any{&name, &declared, &generated}, func() error {
		c := dialect.Column{Name: name}
		switch { // in the order of SQLite's rules for affinity
		case has("INT", "BOOL"):
			c.Kind = catalog.SQLiteInteger
		case has("CHAR", "CLOB", "TEXT"):
			c.Kind = catalog.Text
		case has("BLOB"):
			c.Kind = catalog.SQLiteBlob
		default:
			c.Unfit = dialect.UnsafeColumn(name, fmt.Sprintf("has type %q", declared), safe)
		}
		t.Columns = append(t.Columns, c)
		t.SideEffects = t.SideEffects || generated
		return nil
	})
	if err != nil {
		return err
	}
	for i, c := range t.Columns {
		if c.Kind != catalog.Text || !slices.ContainsFunc(keys, func(k string) bool { return strings.EqualFold(k, c.Name) }) {
			continue
		}
		var loose bool
		names := map[string]string{"Table": sqltext.QuoteName(t.Stored.Table), "Column": sqltext.QuoteName(c.Name)}
		if err := s.Scan(templates.Render("collation is loose", names), nil, &loose); err != nil {
			return err
		}
		if loose {
			t.Columns[i].Unfit = dialect.UnsafeColumn(c.Name, "has a collation that ignores case or spaces", safe)
		}
	}
	return nil
}

var partialIndex = regexp.MustCompile(`(?is)\)\s*WHERE\b(.*)`)

// readUniqueKeys keeps the condition of a partial index, without which that cannot be searched.
func (d *Database) readUniqueKeys(s dialect.Session, t *table) error {
	if t.hasRowid {
		t.unique = append(t.unique, uniqueKey{Condition: "_rowid_ = NEW._rowid_"})
	}
	var index, last, definition, column, collation string
	var partial bool
	dest := []any{&index, &partial, &definition, &column, &collation}
	return s.Each(d.sql("unique keys"), []any{t.Stored.Table}, dest, func() error {
		if index != last {
			last = index
			key := uniqueKey{Condition: "true"}
			if where := partialIndex.FindStringSubmatch(definition); partial && where != nil {
				key.Condition = "(" + where[1] + "\n)"
				for _, c := range t.Columns {
					if strings.Contains(strings.ToLower(where[1]), strings.ToLower(c.Name)) {
						key.Columns = append(key.Columns, c.Name)
					}
				}
			}
			t.unique = append(t.unique, key)
		}
		key := &t.unique[len(t.unique)-1]
		key.Computed = key.Computed || column == ""
		key.Columns = append(key.Columns, column)
		key.Condition += fmt.Sprintf(" AND %[1]s = NEW.%[1]s COLLATE %s",
			sqltext.QuoteName(column), sqltext.QuoteName(collation))
		return nil
	})
}
