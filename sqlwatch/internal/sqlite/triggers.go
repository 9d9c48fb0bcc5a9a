package sqlite

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// maxCompared is the most columns that an update's trigger compares. With more, it reports every update.
const maxCompared = 400

// reports says what a table's triggers report. Each has it in a comment, and its body follows from that alone.
type reports struct {
	Keys     [][]string  `json:"keys"`
	Busy     []string    `json:"busy,omitempty"`
	Integers []string    `json:"integers,omitempty"` // of the columns in Keys
	Unique   []uniqueKey `json:"unique,omitempty"`
	Table    string      `json:"table"` // a digest of its definition
}

var reportsComment = regexp.MustCompile(`\nBEGIN\s+-- lamina 2 ([^\r\n]*)`)

// A trigger is what the statement of one is made from.
type trigger struct {
	Prefix  dialect.Prefix
	Table   dialect.TableName
	Event   string
	Reports reports

	// These are only for the condition of the trigger on updates.
	Stored, Definition string
	Compared           []string
}

func (t trigger) Name() string        { return t.Prefix.Trigger(t.Event, "changes", t.Table.Quoted()) }
func (t trigger) Keys() [][]string    { return t.Reports.Keys }
func (t trigger) Unique() []uniqueKey { return t.Reports.Unique }

// Operation calls an insert an update, since it may replace a row.
func (t trigger) Operation() string {
	if t.Event == "AFTER DELETE" {
		return "DELETE"
	}
	return "UPDATE"
}

func (t trigger) Sides() []string {
	return map[string][]string{
		"AFTER INSERT": {"NEW."}, "AFTER UPDATE": {"OLD.", "NEW."}, "AFTER DELETE": {"OLD."},
	}[t.Event]
}

func (t trigger) KeyColumns() []string { return t.With(uniqueKey{}) }

// With returns the columns of the watched keys and of a unique one.
func (t trigger) With(key uniqueKey) []string {
	columns := append(slices.Concat(t.Keys()...), key.Columns...)
	slices.Sort(columns)
	return slices.CompactFunc(columns, strings.EqualFold)
}

// Values returns an expression for the keys' values in OLD., NEW. or the table that is being read.
func (t trigger) Values(side string) string {
	var values []string
	for _, column := range slices.Concat(t.Keys()...) {
		values = append(values, templates.Render("value", struct {
			Column  string
			Integer bool
		}{side + sqltext.QuoteName(column), slices.Contains(t.Reports.Integers, column)}))
	}
	return strings.Join(values, "\n    || ")
}

func (t trigger) sql() string {
	if strings.HasPrefix(t.Event, "BEFORE") {
		return templates.Render("before", t)
	}
	return templates.Render("after", t)
}

// triggersOf returns a table's triggers, one for each event.
func (d *Database) triggersOf(t *table, r reports) (triggers []trigger) {
	base := trigger{Prefix: d.prefix, Table: t.Name, Reports: r, Stored: t.Stored.Table, Definition: t.definition}
	for _, c := range t.Columns {
		if !slices.Contains(r.Busy, c.Name) && len(t.Columns) <= maxCompared {
			base.Compared = append(base.Compared, c.Name)
		}
	}
	if t.hasRowid && base.Compared != nil {
		base.Compared = append(base.Compared, "_rowid_")
	}
	events := []string{"AFTER INSERT", "AFTER UPDATE", "AFTER DELETE"}
	if len(r.Keys) > 0 {
		events = append(events, "BEFORE INSERT", "BEFORE UPDATE")
	}
	for _, event := range events {
		base.Event = event
		triggers = append(triggers, base)
	}
	return triggers
}

// installedReports reads the comment of t's trigger on inserts. ok is false if there is none.
func (d *Database) installedReports(t *table) (r reports, ok bool) {
	name := trigger{Prefix: d.prefix, Table: t.Name, Event: "AFTER INSERT"}.Name()
	comment := reportsComment.FindStringSubmatch(t.sqlOf(name))
	ok = comment != nil && json.Unmarshal([]byte(comment[1]), &r) == nil
	return r, ok
}

func (t *table) sqlOf(trigger string) string {
	for _, stored := range t.installed {
		if stored.name == trigger {
			return stored.sql
		}
	}
	return ""
}

// wantedReports returns what t's triggers should report now: want, and those of the installed keys that still exist.
func (d *Database) wantedReports(t *table, want dialect.Trigger) reports {
	installed, _ := d.installedReports(t)
	r := reports{Keys: [][]string{}, Busy: want.Busy, Table: dialect.Digest(t.definition)}
	for _, key := range slices.Concat(installed.Keys, want.Keys) {
		kinds, err := t.Kinds(key...)
		if err != nil || (&dialect.Trigger{Keys: r.Keys}).Has(key...) {
			continue
		}
		r.Keys = append(r.Keys, key)
		for i, kind := range kinds {
			if kind == catalog.SQLiteInteger {
				r.Integers = append(r.Integers, key[i])
			}
		}
	}
	if len(r.Keys) > 0 {
		r.Unique = t.unique
	}
	return r
}

// judgeTriggers says whether t's triggers work. Renaming a column changes their text, which then no longer fits.
func (d *Database) judgeTriggers(t *table) {
	t.NoTrigger = dialect.ErrNoTrigger
	installed, ok := d.installedReports(t)
	if !ok {
		return
	}
	body := func(sql string) []string {
		if start := reportsComment.FindStringIndex(sql); start != nil {
			return strings.Fields(sql[start[0]:])
		}
		return nil
	}
	for _, want := range d.triggersOf(t, installed) {
		if !slices.Equal(body(t.sqlOf(want.Name())), body(want.sql())) {
			return
		}
	}
	wanted := d.wantedReports(t, dialect.Trigger{Busy: installed.Busy})
	for _, key := range wanted.Unique {
		if !slices.ContainsFunc(installed.Unique, func(other uniqueKey) bool { return other.Condition == key.Condition }) {
			return
		}
	}
	t.Trigger = &dialect.Trigger{Keys: installed.Keys, Busy: installed.Busy}
	t.NoTrigger = nil
	outdated := dialect.JSON(wanted) != dialect.JSON(installed)
	t.Untidy = outdated || slices.ContainsFunc(t.installed, storedTrigger.isUnmarked)
	t.SideEffects = t.SideEffects || outdated || len(t.Columns) > maxCompared
}

// isUnmarked reports whether t lacks the comment that says what it reports, as those of build ef88627 do.
func (t storedTrigger) isUnmarked() bool { return !reportsComment.MatchString(t.sql) }
