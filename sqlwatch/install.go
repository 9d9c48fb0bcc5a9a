package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// Schema returns the SQL that makes the outbox, and the triggers of all that is declared, for a migration tool.
// It may be run again, and keeps the keys that another build has installed.
//
// It reads the tables, which must then exist, if the database is SQLite or Watch or WatchAll was called.
// Otherwise it does no I/O.
func (w *Watcher) Schema() (string, error) {
	wants, err := w.declared()
	if err != nil {
		return "", err
	}
	var schema *dialect.Schema
	if wants.Watches() {
		schema, err = w.inspect(context.Background(), wants)
		if err == nil {
			err = wants.Mistakes(schema)
		}
		if err != nil {
			return script(nil, err)
		}
	}
	return script(w.database.Script(context.Background(), wants.Triggers(schema)))
}

// UninstallSQL returns the SQL that removes the triggers and tables of the watcher's Name, whichever
// build made them. For SQLite it reads the database.
func (w *Watcher) UninstallSQL() (string, error) {
	return script(w.database.UninstallScript(context.Background()))
}

func script(statements []string, err error) (string, error) {
	if err != nil {
		return "", fmt.Errorf("sqlwatch: %w", err)
	}
	return strings.Join(statements, ";\n\n") + ";\n", nil
}

// Install runs the part of [Watcher.Schema] that the database lacks, and repairs what it can. It is safe to repeat, and
// to call from many instances at once. If nothing is lacking, it takes no lock and needs no right to change tables.
//
// On PostgreSQL it takes one table at a time. While a long transaction holds that table, it keeps trying until ctx
// ends, and delays other writers for less than a second. With Options.Owner, it reads the tables of each foreign key
// that it has not verified yet.
func (w *Watcher) Install(ctx context.Context) error {
	wants, err := w.declared()
	if err != nil {
		return err
	}
	if err := w.install(ctx, wants); err != nil {
		return fmt.Errorf("sqlwatch: Install: %w", err)
	}
	return nil
}

func (w *Watcher) install(ctx context.Context, wants *dialect.Wants) error {
	schema, err := w.inspect(ctx, wants)
	if err != nil {
		return err
	}
	if err := wants.Mistakes(schema); err != nil {
		return err
	}
	if schema.Lacking {
		if err := w.database.InstallTables(ctx); err != nil {
			return err
		}
	}
	changed := schema.Lacking
	for _, want := range wants.Triggers(schema) {
		table := schema.Table(want.Table)
		if !table.Trigger.Covers(want) {
			changed = true
			if err := w.database.InstallTrigger(ctx, want); err != nil {
				return err
			}
		}
		if table.Untidy {
			changed = true
			if err := w.database.Tidy(ctx, want); err != nil {
				w.log.Info("sqlwatch: earlier triggers stay until the next Install", "table", want.Table.Label(), "error", err)
			}
		}
	}
	if changed {
		schema, err = w.inspect(ctx, wants)
		if err != nil {
			return err
		}
	}
	for _, link := range wants.Unverified(schema) {
		if err := w.database.VerifyOwners(ctx, link); err != nil {
			w.log.Warn("sqlwatch: a foreign key may cross owners, so joins by it depend on more rows",
				"table", link.Child, "columns", link.Columns, "error", err)
		}
	}
	return errors.Join(ctx.Err(), wants.Coverage(schema, w.relay.Namer).Err)
}

func (w *Watcher) inspect(ctx context.Context, wants *dialect.Wants) (*dialect.Schema, error) {
	schema, err := w.database.Inspect(ctx, wants, nil)
	if err != nil {
		return nil, fmt.Errorf("reading the schema, with Dialect %s: %w", dialectNames[w.opts.Dialect], err)
	}
	return schema, nil
}

// Uninstall runs [Watcher.UninstallSQL]. Close every watcher of this Name first.
func (w *Watcher) Uninstall(ctx context.Context) error {
	if err := w.database.Uninstall(ctx); err != nil {
		return fmt.Errorf("sqlwatch: Uninstall: %w", err)
	}
	return nil
}
