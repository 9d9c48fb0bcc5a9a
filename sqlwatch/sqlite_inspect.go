package sqlwatch

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A sqliteTable is what the catalogue says of a table.
type sqliteTable struct {
	name       string
	unfit      error  // why it cannot be watched
	kinds      []kind // of the watched columns
	uniqueKeys []sqliteKey
	triggers   map[string]string // their SQL, by name
}

// A sqliteKey is a unique key.
type sqliteKey struct {
	conditions []string // select the row that has the key of NEW
	computed   bool     // it has an expression, so conditions is incomplete
}

func (q *sqlite) installed(s session) (all bool, err error) {
	err = s.scan("SELECT count(*) = 3 FROM sqlite_master WHERE name IN ($1, $2, $3)", []any{q.names.outbox, q.names.state, q.names.checks}, &all)
	return all, err
}

func (q *sqlite) hasReplicas(session) (bool, error) { return false, nil }

// inspect takes the schema's version for the fingerprint: nothing else shows a trigger that was dropped and made again.
func (q *sqlite) inspect(s session, rows []*Rows) ([]finding, error) {
	var version string
	if err := s.scan("SELECT schema_version FROM pragma_schema_version", nil, &version); err != nil {
		return nil, err
	}
	findings := make([]finding, len(rows))
	for i, r := range rows {
		t, err := q.describe(s, r)
		if err != nil {
			return nil, err
		}
		if t.unfit != nil {
			findings[i].unfit = t.unfit
			continue
		}
		findings[i] = finding{kinds: t.kinds, fingerprint: version, triggered: !slices.ContainsFunc(q.triggers(r, t), func(want sqliteTrigger) bool {
			return !slices.Equal(strings.Fields(t.triggers[want.name]), strings.Fields(want.sql))
		})}
	}
	return findings, nil
}

// describe reads what the catalogue says of r's table and columns.
func (q *sqlite) describe(s session, r *Rows) (*sqliteTable, error) {
	t := &sqliteTable{name: r.table[len(r.table)-1], triggers: make(map[string]string)}
	var sort, encoding string
	var withoutRowid bool
	err := s.scan("SELECT type, wr, encoding FROM pragma_table_list($1), pragma_encoding WHERE schema = 'main'", []any{t.name}, &sort, &withoutRowid, &encoding)
	switch {
	case err != nil:
		return nil, err
	case len(r.table) > 1 && !strings.EqualFold(r.table[0], "main"):
		t.unfit = errors.New("only tables of the main database can be watched")
	case sort == "":
		t.unfit = fmt.Errorf("table %s does not exist", r.table.quoted())
	case sort != "table":
		t.unfit = fmt.Errorf("%s is a view or a virtual table; watch the tables that it reads", r.table.quoted())
	case encoding != "UTF-8":
		t.unfit = fmt.Errorf("the database's encoding is %s, and must be UTF-8", encoding)
	}
	for i := 0; err == nil && t.unfit == nil && i < len(r.columns); i++ {
		err = t.addColumn(s, r.columns[i])
	}
	if err != nil || t.unfit != nil {
		return t, err
	}
	if !withoutRowid {
		t.uniqueKeys = append(t.uniqueKeys, sqliteKey{conditions: []string{"_rowid_ = NEW._rowid_"}})
	}
	var name, text string
	return t, errors.Join(t.addIndexes(s), s.each("SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = $1 COLLATE NOCASE",
		[]any{t.name}, []any{&name, &text}, func() { t.triggers[name] = text }))
}

// addColumn adds to t.kinds, or sets t.unfit.
func (t *sqliteTable) addColumn(s session, name string) error {
	var exists, loose bool
	var declared string
	err := s.scan("SELECT true, upper(type) FROM pragma_table_xinfo($1) WHERE name = $2 COLLATE NOCASE", []any{t.name, name}, &exists, &declared)
	if err != nil || !exists {
		t.unfit = fmt.Errorf("column %q does not exist", name)
		return err
	}
	// No pragma gives a column's collation, but a compound query takes that of its first part.
	s.rewrite = nil
	err = s.scan(fmt.Sprintf("SELECT count(*) = 1 FROM (SELECT %[1]s FROM %[2]s WHERE false UNION SELECT 'a' UNION SELECT 'A') "+
		"UNION SELECT count(*) = 1 FROM (SELECT %[1]s FROM %[2]s WHERE false UNION SELECT 'a' UNION SELECT 'a ') ORDER BY 1",
		quoteName(name), quoteName(t.name)), nil, &loose)

	const safe = "type INTEGER, BOOLEAN, TEXT or BLOB"
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declared, word) })
	}
	switch { // in the order of SQLite's rules for affinity
	case has("INT", "BOOL"):
		t.kinds = append(t.kinds, kindSQLiteInteger)
	case has("CHAR", "CLOB", "TEXT") && loose:
		t.unfit = errUnsafeColumn(name, "has a collation that ignores case or spaces", safe)
	case has("CHAR", "CLOB", "TEXT"):
		t.kinds = append(t.kinds, kindText)
	case has("BLOB"):
		t.kinds = append(t.kinds, kindSQLiteBlob)
	default:
		t.unfit = errUnsafeColumn(name, fmt.Sprintf("has type %q", declared), safe)
	}
	return err
}

var partialIndex = regexp.MustCompile(`(?is)\)\s*WHERE\b(.*)`)

// addIndexes adds the unique indexes to t.uniqueKeys. A partial index keeps its condition, without which it cannot be searched.
func (t *sqliteTable) addIndexes(s session) error {
	var index, last, definition, column, collation string
	var partial bool
	return s.each(`
		SELECT list.name, list.partial, coalesce((SELECT sql FROM sqlite_master WHERE name = list.name), ''), coalesce(info.name, ''), info.coll
		FROM pragma_index_list($1) AS list, pragma_index_xinfo(list.name) AS info
		WHERE list."unique" AND info.key ORDER BY list.name, info.seqno`,
		[]any{t.name}, []any{&index, &partial, &definition, &column, &collation}, func() {
			if index != last {
				last, t.uniqueKeys = index, append(t.uniqueKeys, sqliteKey{})
				if where := partialIndex.FindStringSubmatch(definition); partial && where != nil {
					t.uniqueKeys[len(t.uniqueKeys)-1].conditions = []string{"(" + where[1] + "\n)"}
				}
			}
			key := &t.uniqueKeys[len(t.uniqueKeys)-1]
			key.computed = key.computed || column == ""
			key.conditions = append(key.conditions, fmt.Sprintf("%[1]s = NEW.%[1]s COLLATE %s", quoteName(column), quoteName(collation)))
		})
}
