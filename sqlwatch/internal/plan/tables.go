package plan

import (
	"context"
	"slices"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// A table is what the watcher and the database say of one table.
type table struct {
	*catalog.Table // nil if it is not watched
	name           catalog.Name
	layout
}

// A layout is what the database says of a table.
type layout struct {
	RowSecurity bool
	Columns     map[string]column
	Distinct    map[string]float64 // how many different values a column has, where there are statistics
	ForeignKeys []foreignKey       // those of one column
}

type column struct {
	Type           string // of a domain, the type beneath it
	Enum           bool
	LooseCollation bool // different texts can be equal
	Readable       bool // by the session's role, outside any view
	Unique         bool
}

type foreignKey struct {
	Name         string
	Column       string
	Parent       catalog.Name
	ParentColumn string
	Enforced     bool // every row's parent exists
}

// kinds are the types whose equal values have equal text, by the names that a plan gives them.
var kinds = map[string]catalog.Kind{
	"smallint": catalog.Integer, "integer": catalog.Integer, "bigint": catalog.Integer,
	"text": catalog.Text, "character varying": catalog.Text,
	"boolean": catalog.Bool, "uuid": catalog.UUID, "bytea": catalog.Bytea,
}

// kind returns 0 for a column whose values cannot be compared by their text.
func (c column) kind() catalog.Kind {
	if c.Enum {
		return catalog.Text
	}
	return kinds[c.Type]
}

// holds reports whether a value of the named type is compared with the column as it stands.
func (c column) holds(typeName string) bool { return typeName == c.Type || kinds[typeName] == c.kind() }

// isKey reports whether changes to the table are reported by the values of a column.
func (t *table) isKey(column string) bool {
	kind, watched := t.Keys[column]
	return watched && kind == t.Columns[column].kind()
}

// readTables returns the table of each relation that the plan scans. Partitions share their root's.
func readTables(ctx context.Context, conn Conn, c *catalog.Catalog, root *node) (map[catalog.Name]*table, error) {
	var scanned []catalog.Name
	for n := range root.all() {
		if n.scansTable() && !slices.Contains(scanned, n.relation) {
			scanned = append(scanned, n.relation)
		}
	}
	if len(scanned) == 0 {
		return nil, nil
	}
	var found []struct {
		Scanned, Root catalog.Name
		layout
	}
	if err := queryJSON(ctx, conn, sqlNamed("tables"), scanned, &found); err != nil {
		return nil, err
	}
	tables := make(map[catalog.Name]*table)
	for _, f := range found {
		if tables[f.Root] == nil {
			tables[f.Root] = &table{Table: c.Tables[f.Root], name: f.Root, layout: f.layout}
		}
		tables[f.Scanned] = tables[f.Root]
	}
	return tables, nil
}
