package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

const advice = "call the Watcher's Install, or run the SQL of its Schema"

var errNoTrigger = errors.New("a trigger is missing, disabled or out of date: " + advice)

// problem returns why changes to the rows may go unreported.
func (f finding) problem() error {
	if f.unfit == nil && !f.triggered {
		return errNoTrigger
	}
	return f.unfit
}

// survey reads the catalogue.
func (w *Watcher) survey(ctx context.Context, rows []*Rows) (installed bool, findings []finding, err error) {
	err = w.dialect.do(ctx, func(s session) (err error) {
		if installed, err = w.dialect.installed(s); err == nil {
			findings, err = w.dialect.inspect(s, rows)
		}
		return err
	})
	if err != nil {
		return false, nil, fmt.Errorf("reading the schema, with Dialect %s: %w", w.dialect.name(), err)
	}
	return installed, findings, nil
}

// admit is Start's check. If it passes, rows give tags from now on.
func (w *Watcher) admit(ctx context.Context, rows []*Rows) error {
	installed, findings, err := w.survey(ctx, rows)
	if err != nil {
		return err
	}
	var problems []error
	var tables []string
	for i, f := range findings {
		if err := f.problem(); err != nil {
			problems, tables = append(problems, rows[i].wrap(err)), append(tables, rows[i].table.String())
		}
	}
	if !installed {
		problems = append(problems, w.errNotInstalled())
	}
	if len(problems) > 0 {
		// Other instances may be serving these tables' entries. They drop them too, at their next check.
		_ = w.invalidate(tableTags(tables))
		return errors.Join(problems...)
	}
	if err := w.admitReplicas(ctx); err != nil {
		return err
	}
	// This also shows that the role may use the watcher's tables.
	if err := w.dialect.do(ctx, func(s session) error { return w.compare(s, rows, findings) }); err != nil {
		return err
	}
	for i, r := range rows {
		r.kinds.CompareAndSwap(nil, &findings[i].kinds)
	}
	return nil
}

// check looks for what no trigger reports: a migration, a partition that came or went, a trigger that
// is or was off, and a database that may have lost commits. It reports each as a change to the whole table.
func (w *Watcher) check(ctx context.Context) error {
	rows := w.accepted()
	var problems []error
	var retyped []string
	err := w.dialect.do(ctx, func(s session) error {
		findings, err := w.dialect.inspect(s, rows)
		if err != nil {
			return err
		}
		for i, f := range findings {
			r := rows[i]
			if err := f.problem(); err != nil {
				problems = append(problems, r.wrap(err))
			}
			if f.unfit == nil && !slices.Equal(f.kinds, *r.kinds.Load()) {
				r.kinds.Store(&f.kinds)
				retyped = append(retyped, r.table.String())
			}
		}
		return w.compare(s, rows, findings)
	})
	// A column's type has changed. Until now this instance made tags for the old type, even if another
	// instance had already noticed and dropped the table's entries, so they are dropped again.
	// If the backend is out, the cache's own queue delivers this.
	_ = w.invalidate(tableTags(retyped))
	if err == nil {
		w.status.report("a table is not watched, so its entries are invalidated at every check", errors.Join(problems...))
	}
	return err
}

// checkInstalled stands in for check when the outbox cannot be read. If that is because it is gone, nothing is watched.
func (w *Watcher) checkInstalled(ctx context.Context) error {
	if installed, _, err := w.survey(ctx, nil); installed || err != nil {
		return nil
	}
	return errors.Join(w.errNotInstalled(), w.invalidate(tableTags(w.tables())))
}

func (w *Watcher) errNotInstalled() error {
	return fmt.Errorf("%s, or a table that goes with it, does not exist: %s", w.names.outbox, advice)
}

// compare adds a change to the outbox for each table that has a problem, or a new fingerprint.
func (w *Watcher) compare(s session, rows []*Rows, findings []finding) error {
	known, err := w.fingerprints(s)
	for i := 0; err == nil && i < len(rows); i++ {
		r, f := rows[i], findings[i]
		id := w.names.trigger(r.identity("rows")...)
		last, seen := known[id]
		changed := !seen || last != f.fingerprint
		if seen && changed && f.problem() == nil {
			w.log.Info("sqlwatch: a table was truncated, or it, its partitions or its triggers were altered, so its entries are invalidated", "rows", r.call)
		}
		if changed || f.problem() != nil {
			err = w.outbox.addTable(s, r.table.String())
		}
		if changed && err == nil {
			err = w.setFingerprint(s, id, f.fingerprint)
		}
	}
	return err
}

// fingerprints returns what the last checks saw, by the id of what they checked.
func (w *Watcher) fingerprints(s session) (map[string]string, error) {
	known := make(map[string]string)
	var id, fingerprint string
	return known, s.each("SELECT id, fingerprint FROM "+w.names.checks, nil, []any{&id, &fingerprint}, func() { known[id] = fingerprint })
}

func (w *Watcher) setFingerprint(s session, id, fingerprint string) error {
	return s.exec("INSERT INTO "+w.names.checks+" (id, fingerprint) VALUES ($1, $2) "+
		"ON CONFLICT (id) DO UPDATE SET fingerprint = excluded.fingerprint", id, fingerprint)
}

func errUnsafeColumn(column, why, safe string) error {
	return fmt.Errorf("column %q %s, so its values cannot be matched safely; watch a column of %s, or the whole table", column, why, safe)
}
