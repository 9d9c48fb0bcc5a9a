package dialect

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// Advice ends the errors that Install mends.
const Advice = "call the Watcher's Install, or run the SQL of its Schema"

// ErrNoTrigger is the usual reason why a table is not watched.
var ErrNoTrigger = errors.New("a trigger is missing, disabled or out of date: " + Advice)

// A Schema is what the database's catalogue says at one moment. It does not change once Inspect has returned it.
type Schema struct {
	Unfit   error // why the watcher cannot rely on its own tables
	Lacking bool  // InstallTables has work to do

	Tables []*Table // those that Wants name, and those of WatchAll

	// These are set only if Wants have Watch or WatchAll.
	Definitions string            // changes with the views, the functions and the definitions of Tables
	Diverts     bool              // see catalog.Catalog
	Writers     []string          // see catalog.Catalog
	Verified    map[string]string // the Proof with which VerifyOwners accepted each Link, by its ID

	Database string // see catalog.Catalog

	// Stamp and Covered are the dialect's notes, by which the next Inspect tells that nothing has changed.
	Stamp, Covered string
}

// Table returns the table that was asked for under that name.
func (s *Schema) Table(name TableName) *Table {
	return s.Tables[slices.IndexFunc(s.Tables, func(t *Table) bool { return t.Name == name })]
}

// A Table is what the catalogue says of one.
type Table struct {
	Name  TableName
	Unfit error // why it cannot be watched; if this is set, the fields below are not

	Stored      catalog.Name
	Columns     []Column
	Caseless    bool // the case of its columns' names does not count
	ForeignKeys []ForeignKey
	SideEffects bool // an update may change more than the columns that it sets

	Trigger     *Trigger // nil unless it works
	NoTrigger   error    // why not
	Untidy      bool     // Tidy has work to do
	Fingerprint string
}

// A Column is one of a table.
type Column struct {
	Name  string
	Kind  catalog.Kind
	Unfit error // why it cannot be a key
	Key   bool  // it is part of a primary, unique or foreign key, or the first column of an index
}

// Column returns the column with that name.
func (t *Table) Column(name string) (Column, error) {
	for _, c := range t.Columns {
		if c.Name == name || t.Caseless && strings.EqualFold(c.Name, name) {
			return c, nil
		}
	}
	if t.Caseless {
		return Column{}, fmt.Errorf("column %q does not exist", name)
	}
	return Column{}, fmt.Errorf("column %q does not exist; letter case counts", name)
}

// Kinds returns those of some columns, or why they cannot be a key.
func (t *Table) Kinds(columns ...string) ([]catalog.Kind, error) {
	if t.Unfit != nil {
		return nil, t.Unfit
	}
	kinds := make([]catalog.Kind, len(columns))
	for i, name := range columns {
		c, err := t.Column(name)
		if err != nil {
			return nil, err
		}
		if c.Unfit != nil {
			return nil, c.Unfit
		}
		kinds[i] = c.Kind
	}
	return kinds, nil
}

// UnsafeColumn returns the Unfit of a column.
func UnsafeColumn(column, why, safe string) error {
	return fmt.Errorf("column %q %s, so its values cannot be matched safely; watch a column of %s, or the whole table",
		column, why, safe)
}

// A ForeignKey is one that is validated, and cannot be deferred.
type ForeignKey struct {
	Name       string
	Version    string // changes if it is made again
	Columns    []string
	Parent     catalog.Name
	References []string
}

// A Trigger says what one table's trigger reports. Its JSON is stored in the trigger's own text.
type Trigger struct {
	Table TableName `json:"-"`
	// Rows are the columns of each of this build's Rows. Build ef88627 had a trigger for each.
	Rows [][]string `json:"-"`

	Keys [][]string `json:"keys"`
	Busy []string   `json:"busy,omitempty"` // a change to only these is not reported

	// The trigger reports when one of these foreign keys comes to join rows of different owners.
	Parents  []Link `json:"parents,omitempty"`
	Children []Link `json:"children,omitempty"`
}

// Has reports whether the trigger reports the values of these columns. Any trigger reports that a row changed.
func (t *Trigger) Has(columns ...string) bool {
	return len(columns) == 0 || slices.ContainsFunc(t.Keys, func(key []string) bool { return slices.Equal(key, columns) })
}

// Covers reports whether installing want in t's place would gain nothing. t may be nil.
func (t *Trigger) Covers(want Trigger) bool {
	return t != nil && slices.Equal(t.Busy, want.Busy) &&
		!slices.ContainsFunc(want.Keys, func(key []string) bool { return !t.Has(key...) }) &&
		!slices.ContainsFunc(want.Parents, func(l Link) bool { return !l.in(t.Parents) }) &&
		!slices.ContainsFunc(want.Children, func(l Link) bool { return !l.in(t.Children) })
}

// A Link is a foreign key between two watched tables that both have the Owner column.
type Link struct {
	ID         string   `json:"id"` // stands for all the fields but Proof
	Owner      string   `json:"owner"`
	Child      string   `json:"child"` // qualified and quoted
	Columns    []string `json:"columns"`
	Parent     string   `json:"parent"` // qualified and quoted
	References []string `json:"references"`

	// Proof changes whenever rows may have come to cross owners without a trigger's firing.
	Proof string `json:"-"`
}

// ChildKey returns the columns of the child that decide whether the link crosses owners.
func (l Link) ChildKey() []string { return append([]string{l.Owner}, l.Columns...) }

// ParentKey returns those of the parent.
func (l Link) ParentKey() []string { return append([]string{l.Owner}, l.References...) }

func (l Link) in(links []Link) bool {
	return slices.ContainsFunc(links, func(other Link) bool { return other.ID == l.ID })
}
