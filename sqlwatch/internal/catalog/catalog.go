// Package catalog says which tables are watched, and which tags stand for their rows.
//
// A [Catalog] never changes. The watcher makes a new one whenever the database or its schema does.
package catalog

import (
	"time"

	"github.com/lamina/lamina/internal/rowtag"
)

// A Catalog is what a watcher knows of its database at one moment.
type Catalog struct {
	// Version differs from that of the last Catalog if a table, view, function or other definition has changed.
	Version uint64

	// Tag goes on every result that depends on this Catalog, whatever it reads. The cache serves such a result only
	// while the watcher sees the database's changes, and has found no change to the definitions.
	Tag string

	// Tables are those of Watch and WatchAll whose triggers work. A partition is found under its root.
	Tables map[Name]*Table

	// Diverts says that a write which reports no rows may yet have changed some, because of a trigger or a rule.
	Diverts bool

	// Writers are the names by which a query with no call in its text can run a function that may write: those of
	// views, of tables with policies, and of functions that can be written as a column.
	Writers []string

	// Database is what postgres.DatabaseQuery gave on PostgreSQL, and the path of the file on SQLite.
	Database string

	// Standbys has what postgres.ServerQuery gave on each of Options.Replicas that has answered, and whether that
	// replica has shown the definitions of this Catalog.
	Standbys map[string]bool

	// LagEnds is when any other standby has them, by the cache's ReplicaLag. It is zero if there is no ReplicaLag.
	LagEnds time.Time
}

// IsAheadOf reports whether a standby may still have older definitions. The primary's name is "".
func (c *Catalog) IsAheadOf(standby string) bool {
	if c == nil || standby == "" {
		return false
	}
	if shown, listed := c.Standbys[standby]; listed {
		return !shown
	}
	return c.LagEnds.IsZero() || time.Now().Before(c.LagEnds)
}

// A Name is a table's, as the database stores it. In SQLite the schema is "main".
type Name struct{ Schema, Table string }

// A Table is a watched table.
type Table struct {
	// Label is the table's name in tags.
	Label string

	// Keys are the watched keys, by column. SQLite has none.
	Keys map[string]Kind

	// Owner is Options.Owner if that is one of Keys, and otherwise empty.
	Owner string

	// Busy are the columns whose changes may go unreported. None is a key.
	Busy []string

	// Silent are the columns of which an update is sure to report nothing, if it sets no other.
	Silent []string

	// SameOwner names the table's foreign key constraints that only ever join rows with equal, non-null owners.
	SameOwner []string

	Namer rowtag.Namer
}

// Tag goes on every result that reads the table, beside one of those below.
func (t *Table) Tag() string { return rowtag.Table(t.Label) }

// AnyChange is the tag of a result that any row can change.
func (t *Table) AnyChange() string { return rowtag.AnyChange(t.Label) }

// UpdateOrDelete is the tag of a result that no insert can change.
func (t *Table) UpdateOrDelete() string { return rowtag.UpdateOrDelete(t.Label) }

// Key returns the tag of the rows that have a value in one of Keys. It takes what [Kind.Encode] takes, which includes
// the database's own text for the value. After an error, use AnyChange.
func (t *Table) Key(column string, value any) (string, error) {
	text, err := t.Keys[column].Encode(value)
	if err != nil {
		return "", err
	}
	return t.Namer.Rows(t.Label, column, text), nil
}
