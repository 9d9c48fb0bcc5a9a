package sqlite

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// ownStatements make the watcher's own tables.
var ownStatements = []string{"outbox table", "state table", "checks table"}

// migrate runs the statements that plan returns, all or none, in the transaction in which it has read the schema.
func (d *Database) migrate(ctx context.Context, plan func(dialect.Session) ([]string, error)) error {
	return dialect.WhileBusy(ctx, busyPause, isBusy, func() error {
		tx, err := d.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
		s := dialect.Session{Ctx: ctx, Conn: tx}
		statements, err := plan(s)
		if err != nil {
			return err
		}
		for _, statement := range statements {
			if err := s.Exec(statement); err != nil {
				return err
			}
		}
		return tx.Commit()
	})
}

func (d *Database) tableStatements() (statements []string) {
	for _, name := range ownStatements {
		statements = append(statements, d.sql(name))
	}
	return statements
}

// planTrigger returns the statements that replace a table's triggers, those of build ef88627 too. A watcher of that
// build then drops the table at each check.
func (d *Database) planTrigger(s dialect.Session, want dialect.Trigger) (statements []string, _ error) {
	all, err := d.triggers(s)
	if err != nil {
		return nil, err
	}
	columns := slices.Concat(want.Keys...)
	t, err := d.table(s, want.Table, columns, all)
	if err != nil {
		return nil, err
	}
	if _, err := t.Kinds(columns...); err != nil {
		return nil, fmt.Errorf("table %s: %w", want.Table.Quoted(), err)
	}
	for _, old := range t.installed {
		if old.isUnmarked() {
			statements = append(statements, templates.Render("drop trigger", old.name))
		}
	}
	// A table that was renamed has taken its triggers along, so they are dropped by name.
	for _, old := range d.triggersOf(t, reports{Keys: [][]string{nil}}) {
		statements = append(statements, templates.Render("drop trigger", old.Name()))
	}
	for _, trigger := range d.triggersOf(t, d.wantedReports(t, want)) {
		statements = append(statements, trigger.sql())
	}
	return statements, nil
}

func (d *Database) planUninstall(s dialect.Session) (statements []string, _ error) {
	all, err := d.triggers(s)
	for _, t := range all {
		if d.isOurs(t) {
			statements = append(statements, templates.Render("drop trigger", t.name))
		}
	}
	for _, table := range []dialect.Prefix{"checks", "state", "outbox"} {
		statements = append(statements, templates.Render("drop table", d.prefix+table))
	}
	return statements, err
}

// InstallTables implements [dialect.Installer].
func (d *Database) InstallTables(ctx context.Context) error {
	return d.migrate(ctx, func(dialect.Session) ([]string, error) { return d.tableStatements(), nil })
}

// Remedy returns the statement that makes the outbox, if err says that a trigger lacks it.
//
// SQLite compiles a table's triggers into each write, and a trigger can neither catch an error nor ask whether a table
// exists. Nor can anything refuse a DROP TABLE. So only the writer itself can keep its write from failing.
func (d *Database) Remedy(err error) string {
	_, missing, _ := strings.Cut(err.Error(), "no such table: main.")
	if table, _, _ := strings.Cut(missing, " "); table != string(d.prefix)+"outbox" {
		return ""
	}
	return d.sql("outbox table")
}

// InstallTrigger implements [dialect.Installer].
func (d *Database) InstallTrigger(ctx context.Context, t dialect.Trigger) error {
	return d.migrate(ctx, func(s dialect.Session) ([]string, error) { return d.planTrigger(s, t) })
}

// Tidy implements [dialect.Installer].
func (d *Database) Tidy(ctx context.Context, t dialect.Trigger) error {
	return d.InstallTrigger(ctx, t)
}

// VerifyOwners implements [dialect.Installer]. Inspect describes no foreign key, so there is none to verify.
func (d *Database) VerifyOwners(context.Context, dialect.Link) error { return nil }

// Uninstall implements [dialect.Installer].
func (d *Database) Uninstall(ctx context.Context) error { return d.migrate(ctx, d.planUninstall) }

// Script implements [dialect.Installer]. It reads the tables' columns and unique keys.
func (d *Database) Script(ctx context.Context, triggers []dialect.Trigger) (statements []string, err error) {
	err = d.do(ctx, func(s dialect.Session) error {
		statements = d.tableStatements()
		for _, t := range triggers {
			more, err := d.planTrigger(s, t)
			if err != nil {
				return err
			}
			statements = append(statements, more...)
		}
		return nil
	})
	return statements, err
}

// UninstallScript implements [dialect.Installer]. It reads the names of the triggers.
func (d *Database) UninstallScript(ctx context.Context) (statements []string, err error) {
	err = d.do(ctx, func(s dialect.Session) (err error) {
		statements, err = d.planUninstall(s)
		return err
	})
	return statements, err
}
