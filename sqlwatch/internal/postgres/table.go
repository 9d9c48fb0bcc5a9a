package postgres

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A table is one row of the statement "tables".
type table struct {
	catalog.Name
	Naming      string     // changes when a partitioned table is renamed; its function knows it by name
	Relations   []relation // the table, and then its partitions or children
	Columns     []column
	ForeignKeys []dialect.ForeignKey
}

type relation struct {
	ID, File             int64
	Kind                 string
	Partition, Detaching bool
	Others               bool               // it has a user's triggers or rules
	Triggers             map[string]trigger // the watcher's, by name
}

type trigger struct {
	Enabled string
	Type    int
	Version string // of it and its function
	Owner   string // of its function
	Shared  bool   // the table's owner may execute its function
	Ours    bool   // its function is in the watcher's schema, runs as its owner, and is not bound to another table
	Reports string // a dialect.Trigger as JSON; empty in those of build ef88627
	Reaches map[string]bool
}

// The values of pg_trigger.tgtype.
const (
	afterEachRow  = 29
	afterTruncate = 32
)

// fires reports whether it always does, also for a session that applies replication.
func (t trigger) fires(when int) bool { return t.Enabled == "A" && t.Type == when && t.Ours }

type column struct {
	Name         string
	Number       int
	Type, Output string
	Labels       string // of an enum; renaming one changes rows with no trigger
	Generated    string
	Loose, Key   bool
}

var kinds = map[string]catalog.Kind{
	"int2out": catalog.Integer, "int4out": catalog.Integer, "int8out": catalog.Integer,
	"textout": catalog.Text, "varcharout": catalog.Text, "enum_out": catalog.Text,
	"boolout": catalog.Bool, "uuid_out": catalog.UUID, "byteaout": catalog.Bytea,
}

func (n names) rowTrigger(t dialect.TableName) string      { return n.P.Trigger("changes", t.Quoted()) }
func (n names) truncateTrigger(t dialect.TableName) string { return n.P.Trigger("emptied", t.Quoted()) }

// unfit returns why the table cannot be watched.
func (t *table) unfit(name string) error {
	if len(t.Relations) == 0 {
		return fmt.Errorf("table %s does not exist, or is not in the search path; letter case counts", name)
	}
	if dialect.OwnTables.MatchString(t.Table) {
		return fmt.Errorf("%s is a watcher's own table", name)
	}
	for i, r := range t.Relations {
		if r.Kind != "r" && r.Kind != "p" {
			return fmt.Errorf("%s, or a partition of it, is a view or a foreign table; watch the tables that it reads", name)
		}
		if i > 0 && !r.Partition {
			return fmt.Errorf("other tables inherit from %s, and its triggers would miss their rows", name)
		}
	}
	return nil
}

func (t *table) judge(name dialect.TableName, n names, o *own) *dialect.Table {
	described := &dialect.Table{Name: name, Unfit: t.unfit(name.Quoted())}
	if described.Unfit != nil {
		return described
	}
	described.Stored = t.Name
	described.ForeignKeys = t.ForeignKeys
	described.Trigger, described.NoTrigger = t.trigger(name, n)

	root := t.Relations[0]
	described.Untidy = root.Kind == "p" && !root.Triggers[n.rowTrigger(name)].Shared
	for _, other := range root.Triggers {
		described.Untidy = described.Untidy || other.Reports == ""
	}

	var facts strings.Builder
	fmt.Fprintln(&facts, o.version(), t.Naming, root.Triggers[n.truncateTrigger(name)].Version, described.Trigger != nil)
	for _, r := range t.Relations { // the truncation of one partition shows in its file
		fmt.Fprintln(&facts, r.ID, r.File, r.Detaching, r.Triggers[n.rowTrigger(name)].Version)
		described.SideEffects = described.SideEffects || r.Others
	}
	for _, c := range t.Columns {
		fmt.Fprintln(&facts, c.Name, c.Number, c.Output, c.Type, c.Labels, c.Loose)
		described.Columns = append(described.Columns, c.judge(o.Encoding))
		described.SideEffects = described.SideEffects || c.Generated != ""
	}
	described.Fingerprint = dialect.Digest(facts.String())
	return described
}

// trigger returns what the table's trigger reports, or why it does not work.
func (t *table) trigger(name dialect.TableName, n names) (*dialect.Trigger, error) {
	root := t.Relations[0].Triggers
	rows := root[n.rowTrigger(name)]
	reports := new(dialect.Trigger)
	if json.Unmarshal([]byte(rows.Reports), reports) != nil || !root[n.truncateTrigger(name)].fires(afterTruncate) {
		return nil, dialect.ErrNoTrigger
	}
	for _, r := range t.Relations {
		if !r.Triggers[n.rowTrigger(name)].fires(afterEachRow) {
			return nil, dialect.ErrNoTrigger
		}
	}
	needed := []string{"outbox"}
	if len(reports.Parents)+len(reports.Children) > 0 {
		needed = append(needed, "crossed")
	}
	for _, own := range needed {
		if !rows.Reaches[string(n.P)+own] {
			return nil, fmt.Errorf("its trigger runs as %s, who cannot write to %s; run GRANT USAGE ON SCHEMA %s TO %[1]s; "+
				"GRANT INSERT ON %[2]s TO %[1]s; ALTER TABLE %[2]s DISABLE ROW LEVEL SECURITY",
				rows.Owner, n.table(own), sqltext.QuoteName(n.Home))
		}
	}
	return reports, nil
}

func (c column) judge(encoding string) dialect.Column {
	described := dialect.Column{Name: c.Name, Kind: kinds[c.Output], Key: c.Key}
	var why string
	switch {
	case described.Kind == 0:
		why = "has type " + c.Type
	case c.Loose:
		why = "has a nondeterministic collation"
	case c.Generated == "v":
		why = "is virtual"
	case described.Kind == catalog.Text && encoding != "UTF8" && encoding != "SQL_ASCII":
		why = "is text in the encoding " + encoding
	default:
		return described
	}
	described.Unfit = dialect.UnsafeColumn(c.Name, why, "an integer type, boolean, text, varchar, uuid, bytea or an enum")
	return described
}
