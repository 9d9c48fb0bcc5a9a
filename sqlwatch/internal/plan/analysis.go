// Package plan finds which rows a statement's result depends on, by asking the database for its plan.
//
// An [Analyzer] turns a statement into an [Analysis], once. [Analysis.Capture] then turns each call's
// arguments into tags. Coarser is always safe: whatever is not understood makes the result depend on a
// whole table, or keeps it from being stored.
//
// For PostgreSQL the steps are, a file each: prepare.go gets the plan, tree.go reads it, definitions.go
// finds the views and functions behind it, functions.go and clock.go judge those, scans.go finds the columns read,
// conditions.go the values that a scan is fixed to, joins.go what scans take from each other, and
// steps.go chooses for each scan. sqlite.go does all of that for SQLite, by whole tables.
package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A Conn is the caller's connection, on which nothing else is running.
type Conn interface {
	// Exec runs one or more statements that take no arguments.
	Exec(ctx context.Context, sql string) error
	// Query returns the rows of a query, with each value as text.
	Query(ctx context.Context, sql string, args ...any) ([][]string, error)
}

// A Session is the connection that is about to run a statement.
type Session struct {
	Conn Conn
	// InTx is set inside a transaction, which must have neither failed nor written.
	InTx bool
	// Key is the same for connections on which a statement means the same: they have one database, role and
	// search path, and no temporary objects.
	Key string
	// Standby tells one standby from another, each of which may lag. It is empty on the primary.
	Standby string
}

// An Analysis says what a statement depends on and what it does. It is never changed, and holds no
// argument's value.
type Analysis struct {
	// Refusal says why no result may be stored, and Remedy what would help. Both are empty if one may be.
	Refusal, Remedy string

	Reads []Read   // one for each different way in which a table is read
	Uses  []string // the views, and the functions that are not the database's own

	Writes         bool // it may change rows
	Locks          bool // it takes locks on rows, or advisory ones
	Clock          bool // it reads the time
	ParsesTimes    bool // it may make a time of a text that is not known, and that could be "now"
	Volatile       bool // it calls the like of random
	ChangesSession bool // it may change a setting

	// Settings are those that it reads, with "role" for current_user and its like. A result may be stored
	// only if its key covers them, which is for the caller to judge.
	Settings []string

	// Behind says that it is for a standby which may still have older definitions, so no result may be stored.
	Behind bool

	schemaTag  string
	answers    *answers // its analyzer's
	steps      []step   // in the order in which they can be resolved
	paramTypes []string // as SQL names them
	takesTimes bool     // an argument may be read as a time
	temporary  bool     // it may not hold for the next call, and is not remembered
}

// A Read is one way in which a statement reads a table.
type Read struct {
	Table   string
	Key     []string // the result depends on the rows with certain values in one of these; none for the whole table
	Via     string   // one of the constants below, or empty
	Columns []string // those that can affect the result; on SQLite, perhaps more
}

// How a table is reached, if not by the statement's own values.
const (
	ViaOwner      = "owner"       // by a foreign key whose rows share their owner
	ViaJoin       = "join"        // by the values of a few rows of another table
	ViaForeignKey = "foreign key" // whole, but an insert cannot affect the result
)

// String returns the table and the key, as in "feeds by user_id (owner)".
func (r Read) String() string {
	text := r.Table
	if len(r.Key) > 0 {
		text += " by " + strings.Join(r.Key, " or ")
	}
	if r.Via != "" {
		text += " (" + r.Via + ")"
	}
	return text
}

// String lists the tables and their keys, or gives the refusal.
func (a *Analysis) String() string {
	if a.Refusal != "" {
		return "not stored: " + a.Refusal
	}
	if len(a.Reads) == 0 {
		return "no table"
	}
	reads := make([]string, len(a.Reads))
	for i, r := range a.Reads {
		reads[i] = r.String()
	}
	return strings.Join(reads, ", ")
}

// Repeatable reports whether running the statement with args has no effect, and gives a result that only
// a change to rows or to the schema can alter.
func (a *Analysis) Repeatable(args []any) bool {
	hasEffects := a.Writes || a.Locks || a.ChangesSession
	if a.Refusal != "" || hasEffects || a.Clock || a.ParsesTimes || a.Volatile || len(a.Settings) > 0 {
		return false
	}
	return !a.takesTimes || !slices.ContainsFunc(args, argumentNamesClock)
}

// SameSchema reports whether both analyses were made under the same definitions.
func (a *Analysis) SameSchema(other *Analysis) bool { return a.schemaTag == other.schemaTag }

// refuse keeps the first reason that it is given.
func (a *Analysis) refuse(remedy, format string, names ...any) {
	if a.Refusal == "" {
		a.Refusal = fmt.Sprintf(format, names...)
		a.Remedy = remedy
	}
}

func (a *Analysis) refuseUnwatched(table string) {
	a.refuse("Watch the table and run Install. Only ordinary and partitioned tables can be watched.",
		"it reads %s, which is not watched", table)
}

func (a *Analysis) refuseBusy(table, column string) {
	a.refuse("Name the columns that the query needs, or take this one out of Busy.",
		"it reads %s.%s, which is a Busy column", table, column)
}

// addRead merges r with a Read that differs from it only in its columns.
func (a *Analysis) addRead(r Read) {
	at, found := slices.BinarySearchFunc(a.Reads, r.String(), func(known Read, text string) int {
		return strings.Compare(known.String(), text)
	})
	if !found {
		a.Reads = slices.Insert(a.Reads, at, r)
		return
	}
	a.Reads[at].Columns = sortedSet(slices.Concat(a.Reads[at].Columns, r.Columns))
}

// sortedSet sorts items in place, and drops those that repeat.
func sortedSet(items []string) []string {
	slices.Sort(items)
	return slices.Compact(items)
}

// A set holds names.
type set map[string]bool

func setOf(words string) set {
	s := make(set)
	for word := range strings.FieldsSeq(words) {
		s[word] = true
	}
	return s
}
