package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// Wants are what one build has declared. They do not change.
type Wants struct {
	Rows  []Rows
	Watch []TableName
	All   bool
	Owner string
	Busy  []BusyColumn
}

// Rows are one declaration of the Watcher's method of that name.
type Rows struct {
	Call    string // how it was written, which tells it from the others
	Table   TableName
	Columns []string
}

// A BusyColumn is one of Options.Busy.
type BusyColumn struct {
	Table  TableName
	Column string
}

// Watches reports whether Watch or WatchAll was called.
func (w *Wants) Watches() bool { return w.All || len(w.Watch) > 0 }

// Names returns the tables that Rows and Watch name, each once.
func (w *Wants) Names() []TableName {
	var names []TableName
	for _, r := range w.Rows {
		names = append(names, r.Table)
	}
	names = append(names, w.Watch...)
	slices.SortFunc(names, func(a, b TableName) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Table, b.Table))
	})
	return slices.Compact(names)
}

// watched returns the tables of Watch and WatchAll that can be watched, by their stored names.
func (w *Wants) watched(s *Schema) map[catalog.Name]*Table {
	tables := make(map[catalog.Name]*Table)
	for _, t := range s.Tables {
		if t.Unfit == nil && (w.All || slices.Contains(w.Watch, t.Name)) {
			tables[t.Stored] = t
		}
	}
	return tables
}

// Triggers returns those that the wants need. s may be nil, unless they have Watch or WatchAll.
func (w *Wants) Triggers(s *Schema) []Trigger {
	if s == nil {
		s = new(Schema)
		for _, name := range w.Names() {
			s.Tables = append(s.Tables, &Table{Name: name})
		}
	}
	var triggers []Trigger
	watched := w.watched(s)
	links := w.links(watched)
	for _, t := range s.Tables {
		trigger := Trigger{Table: t.Name, Keys: [][]string{}}
		for _, r := range w.Rows {
			if r.Table == t.Name {
				trigger.Rows = append(trigger.Rows, r.Columns)
				trigger.add(r.Columns...)
			}
		}
		if watched[t.Stored] == t {
			w.addWatch(&trigger, t, links)
		} else if trigger.Rows == nil {
			continue
		}
		triggers = append(triggers, trigger)
	}
	return triggers
}

func (t *Trigger) add(columns ...string) {
	if !t.Has(columns...) {
		t.Keys = append(t.Keys, columns)
	}
}

// addWatch adds what Watch needs to a table's trigger.
func (w *Wants) addWatch(trigger *Trigger, t *Table, links []link) {
	busy := w.busy(t)
	if trigger.Rows == nil { // an entry with the tags of Rows may hold any column
		trigger.Busy = busy
	}
	for _, c := range t.Columns {
		if (c.Key || c.Name == w.Owner) && c.Unfit == nil && !slices.Contains(busy, c.Name) {
			trigger.add(c.Name)
		}
	}
	for _, l := range links {
		if l.child == t {
			trigger.Parents = append(trigger.Parents, l.Link)
		}
		if l.parent == t {
			trigger.Children = append(trigger.Children, l.Link)
		}
	}
}

// busy returns t's Busy columns that exist, sorted.
func (w *Wants) busy(t *Table) (columns []string) {
	for _, b := range w.Busy {
		if c, err := t.Column(b.Column); err == nil && b.isIn(t) {
			columns = append(columns, c.Name)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

func (b BusyColumn) isIn(t *Table) bool {
	return b.Table == t.Name || b.Table == TableName(t.Stored) || b.Table == TableName{Table: t.Stored.Table}
}

// A link is a Link with its tables.
type link struct {
	Link
	name          string
	child, parent *Table
}

// links returns the foreign keys whose owners can be compared, in the order of their IDs.
func (w *Wants) links(watched map[catalog.Name]*Table) (links []link) {
	owned := func(t *Table) bool {
		_, err := t.Kinds(w.Owner)
		return err == nil && !slices.Contains(w.busy(t), w.Owner)
	}
	for _, child := range watched {
		for _, key := range child.ForeignKeys {
			parent := watched[key.Parent]
			if parent == nil || !owned(child) || !owned(parent) {
				continue
			}
			l := Link{
				Owner: w.Owner, Child: TableName(child.Stored).Quoted(), Columns: key.Columns,
				Parent: TableName(parent.Stored).Quoted(), References: key.References,
			}
			l.ID = Digest(key.Name, JSON(l))
			l.Proof = Digest(key.Version, child.Fingerprint, parent.Fingerprint)
			links = append(links, link{l, key.Name, child, parent})
		}
	}
	slices.SortFunc(links, func(a, b link) int { return cmp.Compare(a.ID, b.ID) })
	return links
}

// reported reports whether the triggers of both tables check the link.
func (l link) reported() bool {
	child, parent := l.child.Trigger, l.parent.Trigger
	return child != nil && parent != nil && l.in(child.Parents) && l.in(parent.Children)
}

// Unverified returns the links that VerifyOwners has yet to accept.
func (w *Wants) Unverified(s *Schema) (links []Link) {
	for _, l := range w.links(w.watched(s)) {
		if l.reported() && s.Verified[l.ID] != l.Proof {
			links = append(links, l.Link)
		}
	}
	return links
}

// Mistakes returns what is wrong with the wants, and that no trigger would mend.
func (w *Wants) Mistakes(s *Schema) error {
	var errs []error
	for _, r := range w.Rows {
		if _, err := r.kinds(s.Table(r.Table)); err != nil {
			errs = append(errs, err)
		}
	}
	for _, name := range w.Watch {
		if err := s.Table(name).Unfit; err != nil {
			errs = append(errs, fmt.Errorf("Watch(%q): %w", name.Label(), err))
		}
	}
	if !w.Watches() {
		return errors.Join(errs...)
	}
	for _, b := range w.Busy {
		err := errors.New("no such table is watched")
		if i := slices.IndexFunc(s.Tables, b.isIn); i >= 0 {
			_, err = s.Tables[i].Column(b.Column)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("field Busy, %q: %w", b.Table.Label()+"."+b.Column, err))
		}
	}
	hasOwner := func(t *Table) bool {
		_, err := t.Column(w.Owner)
		return err == nil
	}
	if w.Owner != "" && !slices.ContainsFunc(s.Tables, hasOwner) {
		errs = append(errs, fmt.Errorf("field Owner: no watched table has a column %q", w.Owner))
	}
	return errors.Join(errs...)
}

func (r Rows) kinds(t *Table) ([]catalog.Kind, error) {
	kinds, err := t.Kinds(r.Columns...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Call, err)
	}
	return kinds, nil
}
