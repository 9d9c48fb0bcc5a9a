package keyreport

import (
	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/keyspace"
)

// Rows are those of a database's table that a key depends on, through a tag of package sqlwatch.
type Rows struct {
	Table   display.Text   `json:"table"`
	Columns []display.Text `json:"columns,omitempty"` // none: any row
	Digest  string         `json:"digest,omitempty"`  // of the columns' values; empty for the tag of the whole table
	Which   string         `json:"which"`             // in words
	State   inspect.State  `json:"state"`
}

func rowsOf(gens []inspect.Generation) (all []Rows) {
	for _, g := range gens {
		k, err := keyspace.Parse(g.Key)
		name, ok := rowtag.Parse(k.Tag.Value)
		if err != nil || !ok {
			continue
		}
		rows := Rows{
			Table: display.Text(name.Table), Digest: name.Digest, Which: inspect.DescribeRows(k.Tag.Value, name), State: g.State,
		}
		for _, column := range name.Columns {
			rows.Columns = append(rows.Columns, display.Text(column))
		}
		all = append(all, rows)
	}
	return all
}
