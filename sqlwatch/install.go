package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Schema returns the SQL that makes the outbox, and the triggers of every [Rows], for a migration tool.
// It only adds, so it may be run again, and beside what another build has installed.
//
// For PostgreSQL it does no I/O. For SQLite it reads the tables' unique keys, so the tables must exist.
func (w *Watcher) Schema() (string, error) {
	rows, err := w.declared()
	if err != nil {
		return "", err
	}
	return script(w.dialect.schema(context.Background(), rows))
}

// UninstallSQL returns the SQL that removes the triggers and tables of the watcher's Name, whichever
// build made them. For SQLite it reads the database.
func (w *Watcher) UninstallSQL() (string, error) {
	return script(w.dialect.dropSchema(context.Background()))
}

func script(statements []string, err error) (string, error) {
	if err != nil {
		return "", fmt.Errorf("sqlwatch: %w", err)
	}
	return strings.Join(statements, ";\n\n") + ";\n", nil
}

// Install runs the part of [Watcher.Schema] that the database lacks. It is safe to repeat, and to call
// from many instances at once. If nothing is lacking, it takes no lock and needs no right to change tables.
//
// On PostgreSQL it takes one table at a time. While a long transaction holds that table, it keeps
// trying until ctx ends, and delays other writers for half a second at most.
func (w *Watcher) Install(ctx context.Context) error {
	rows, err := w.declared()
	if err != nil {
		return err
	}
	if err := w.install(ctx, rows); err != nil {
		return fmt.Errorf("sqlwatch: Install: %w", err)
	}
	return nil
}

func (w *Watcher) install(ctx context.Context, rows []*Rows) error {
	installed, findings, err := w.survey(ctx, rows)
	if err != nil {
		return err
	}
	var unfit []error
	var steps [][]*Rows
	if !installed {
		steps = append(steps, nil)
	}
	for i, f := range findings {
		if f.unfit != nil {
			unfit = append(unfit, rows[i].wrap(f.unfit))
		} else if !f.triggered {
			steps = append(steps, rows[i:i+1])
		}
	}
	if len(unfit) > 0 {
		return errors.Join(unfit...)
	}
	for _, step := range steps {
		statements, err := w.dialect.schema(ctx, step)
		if err != nil {
			return err
		}
		if err := w.dialect.migrate(ctx, statements); err != nil {
			return err
		}
	}
	return nil
}

// Uninstall runs [Watcher.UninstallSQL]. Close every watcher of this Name first.
func (w *Watcher) Uninstall(ctx context.Context) error {
	statements, err := w.dialect.dropSchema(ctx)
	if err == nil {
		err = w.dialect.migrate(ctx, statements)
	}
	if err != nil {
		return fmt.Errorf("sqlwatch: Uninstall: %w", err)
	}
	return nil
}

// whileBusy repeats try for as long as it fails for want of a lock, which busy tells from its error.
func whileBusy(ctx context.Context, pause time.Duration, busy func(error) bool, try func() error) error {
	for {
		err := try()
		if err == nil || !busy(err) {
			return err
		}
		if !sleep(ctx, pause) {
			return fmt.Errorf("%w, while another transaction held a lock: %w", ctx.Err(), err)
		}
	}
}
