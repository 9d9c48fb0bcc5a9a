package inspect

import (
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/metrics"
)

// An Update is the commonest one that this instance has lately made to a table.
type Update struct {
	Columns []string // that it sets; none if no update is known
	Read    bool     // a cached statement reads one of them, so Busy would keep that from being stored
}

// Updates holds the Update of each table, by its name without the schema.
type Updates map[string]Update

// CommonestUpdates sums up the latest updates.
func CommonestUpdates(latest []metrics.Update, known []metrics.Statement) Updates {
	updates := make(Updates)
	counts := make(map[string]int) // by table and columns
	most := make(map[string]int)   // by table
	for _, u := range latest {
		table := bareName(u.Table)
		form := table + "\x00" + strings.Join(u.Columns, "\x00")
		counts[form]++
		if counts[form] > most[table] {
			most[table] = counts[form]
			updates[table] = Update{Columns: u.Columns}
		}
	}
	for _, statement := range known {
		for _, read := range statement.Reads {
			table := bareName(read.Table)
			columns := updates[table].Columns
			if slices.ContainsFunc(columns, func(column string) bool { return slices.Contains(read.Columns, column) }) {
				updates[table] = Update{Columns: columns, Read: true}
			}
		}
	}
	return updates
}

// bareName returns a table's name without its schema, which a statement need not give.
func bareName(table string) string {
	return strings.ToLower(table[strings.LastIndexByte(table, '.')+1:])
}
