package dialect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// Coverage is how far the installed triggers meet a build's wants.
type Coverage struct {
	Kinds  map[string][]catalog.Kind // of the columns of each Rows that is watched, by its Call
	Tables map[catalog.Name]*catalog.Table

	// Definitions changes with all that the analysis of a query goes by.
	Definitions string

	Err       error    // why some of the tables that were named are not watched
	Broken    []string // their labels
	Unwatched []string // the labels of WatchAll's tables that have no trigger
}

var errOtherBusy = errors.New("its trigger was installed with other Busy columns: " + Advice)

// Coverage compares the wants with a schema.
func (w *Wants) Coverage(s *Schema, namer rowtag.Namer) Coverage {
	c := Coverage{Kinds: make(map[string][]catalog.Kind), Tables: make(map[catalog.Name]*catalog.Table)}
	fail := func(t *Table, err error) {
		c.Err = errors.Join(c.Err, err)
		c.Broken = append(c.Broken, t.Name.Label())
	}
	for _, r := range w.Rows {
		t := s.Table(r.Table)
		kinds, err := r.kinds(t)
		if err != nil {
			fail(t, err)
		} else if err := t.reports(r.Columns, nil); err != nil {
			fail(t, fmt.Errorf("%s: %w", r.Call, err))
		} else {
			c.Kinds[r.Call] = kinds
		}
	}
	watched := w.watched(s)
	for _, t := range s.Tables {
		err := t.reports(nil, w.busy(t))
		switch {
		case err != nil && slices.Contains(w.Watch, t.Name):
			fail(t, fmt.Errorf("Watch(%q): %w", t.Name.Label(), err))
		case watched[t.Stored] != t:
		case err != nil:
			c.Unwatched = append(c.Unwatched, t.Name.Label())
		default:
			c.Tables[t.Stored] = w.describe(t, namer)
		}
	}
	facts := []string{s.Definitions}
	for _, l := range w.links(watched) {
		child := c.Tables[l.child.Stored]
		if child != nil && c.Tables[l.parent.Stored] != nil && l.reported() && s.Verified[l.ID] == l.Proof {
			child.SameOwner = append(child.SameOwner, l.name)
			facts = append(facts, l.ID+l.Proof)
		}
	}
	for _, t := range c.Tables {
		facts = append(facts, fmt.Sprintf("%q %q %q", t.Label, t.Owner, t.Busy))
	}
	slices.Sort(facts)
	c.Definitions = Digest(facts...)
	return c
}

// reports returns nil if t's trigger reports every change with the values of key, other than to the busy columns.
func (t *Table) reports(key, busy []string) error {
	switch {
	case t.Unfit != nil:
		return t.Unfit
	case t.Trigger == nil:
		return t.NoTrigger
	case !t.Trigger.Has(key...):
		return ErrNoTrigger
	case slices.ContainsFunc(t.Trigger.Busy, func(column string) bool { return !slices.Contains(busy, column) }):
		return errOtherBusy
	}
	return nil
}

// describe returns the catalog's entry for a table whose trigger works.
func (w *Wants) describe(t *Table, namer rowtag.Namer) *catalog.Table {
	entry := &catalog.Table{Label: t.Name.Label(), Keys: make(map[string]catalog.Kind), Busy: w.busy(t), Namer: namer}
	for _, c := range t.Columns {
		if c.Unfit == nil && t.Trigger.Has(c.Name) && !slices.Contains(entry.Busy, c.Name) {
			entry.Keys[c.Name] = c.Kind
		}
	}
	if _, ok := entry.Keys[w.Owner]; ok {
		entry.Owner = w.Owner
	}
	if !t.SideEffects {
		entry.Silent = t.Trigger.Busy
	}
	return entry
}
