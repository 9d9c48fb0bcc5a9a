package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

const (
	// stall is how long a migration may make writers queue behind it, in milliseconds. It is under the server's default
	// deadlock_timeout, so that the migration gives way before a writer is failed.
	stall      = "600"
	briefStall = "100" // for what can as well be done another time
	noLimit    = "0"
	retryPause = time.Second
)

// A script is what the statements that install are made from.
type script struct {
	names
	dialect.Trigger
	Keyed bool
	Link  dialect.Link // the one that is being written out
}

// For returns s with a Link.
func (s script) For(link dialect.Link) script {
	s.Link = link
	return s
}

// Tag quotes a statement's body, and starts the words that stand for its missing parts. No name holds it.
func (s script) Tag() string {
	all := s.Home + s.Table.Label() + dialect.JSON(s.Trigger)
	tag := "lamina_0"
	for strings.Contains(all, tag) {
		tag += "0"
	}
	return tag
}

func (s script) Function() string      { return s.rowTrigger(s.Table) }
func (s script) Truncate() string      { return s.truncateTrigger(s.Table) }
func (s script) Links() []dialect.Link { return slices.Concat(s.Parents, s.Children) }

// Replaced lists the triggers of build ef88627 for what this one reports.
func (s script) Replaced() string {
	triggers := []string{s.P.Trigger("truncate", s.Table.Quoted())}
	for _, columns := range s.Rows {
		triggers = append(triggers, s.P.Trigger(append([]string{"rows", s.Table.Quoted()}, columns...)...))
	}
	return strings.Join(triggers, ",")
}

// render returns a statement that finds the watcher's schema for itself, if home is empty.
func (d *Database) render(name, home string, t dialect.Trigger) string {
	return templates.Render(name, script{names: names{d.cfg.Prefix, home}, Trigger: t, Keyed: d.cfg.Keyed})
}

// Script implements [dialect.Installer]. It does no I/O.
func (d *Database) Script(_ context.Context, triggers []dialect.Trigger) ([]string, error) {
	statements := []string{d.render("install tables", d.cfg.Schema, dialect.Trigger{})}
	for _, t := range triggers {
		statements = append(statements, d.render("install trigger", d.cfg.Schema, t), d.render("tidy", d.cfg.Schema, t))
	}
	return statements, nil
}

// UninstallScript implements [dialect.Installer]. It does no I/O.
func (d *Database) UninstallScript(context.Context) ([]string, error) {
	return []string{d.render("uninstall", d.cfg.Schema, dialect.Trigger{})}, nil
}

// migrate runs f in a transaction while no other instance does, again and again until it gets its locks.
func (d *Database) migrate(ctx context.Context, f func(session) error) error {
	busy := func(err error) bool {
		state := dialect.SQLState(err)
		return ctx.Err() == nil && (state == lockNotAvailable || state == deadlock || state == queryCanceled)
	}
	return dialect.WhileBusy(ctx, retryPause, busy, func() error { return d.begin(ctx, "begin migration", f) })
}

// within runs a statement with limits on its wait for each lock, and on its whole time.
func (s session) within(eachLock, whole, statement string) error {
	if err := s.Exec(s.sql("limit waits"), eachLock, whole); err != nil {
		return err
	}
	return s.Exec(statement)
}

func lockStatement(table, mode string) string {
	return templates.Render("lock", map[string]string{"Table": table, "Mode": mode})
}

// stopAutovacuum takes the strongest lock on a table and its partitions that holds up no writer.
func (s session) stopAutovacuum(table string) error {
	var patience string
	if err := s.Scan(s.sql("autovacuum patience"), nil, &patience); err != nil {
		return err
	}
	return s.within(patience, noLimit, lockStatement(table, "SHARE UPDATE EXCLUSIVE"))
}

// InstallTables implements [dialect.Installer].
func (d *Database) InstallTables(ctx context.Context) error {
	return d.migrate(ctx, func(s session) error {
		var logged bool
		err := s.Scan(s.sql("outbox is logged"), nil, &logged)
		if err == nil && logged {
			err = s.stopAutovacuum(s.Outbox())
		}
		if err == nil {
			err = s.within(stall, noLimit, d.render("install tables", s.Home, dialect.Trigger{}))
		}
		if dialect.SQLState(err) == noPrivilege {
			return fmt.Errorf("%w; install as the owner of the watcher's tables, after GRANT USAGE, CREATE ON SCHEMA %s "+
				"TO that role", err, sqltext.QuoteName(s.Home))
		}
		return err
	})
}

// InstallTrigger implements [dialect.Installer]. Its lock also waits for the writes that the old trigger reported.
func (d *Database) InstallTrigger(ctx context.Context, t dialect.Trigger) error {
	table := t.Table.Quoted()
	attempts := 0
	return d.migrate(ctx, func(s session) error {
		found, err := s.tables([]dialect.TableName{t.Table})
		if err != nil {
			return err
		}
		if found[0].unfit(table) == nil {
			if installed, _ := found[0].trigger(t.Table, s.names); installed.Covers(t) {
				return nil // another instance was quicker
			}
		}
		attempts++
		err = s.stopAutovacuum(table)
		if err == nil {
			err = d.lockOutWriters(s, table, attempts > 1)
		}
		if err == nil {
			err = s.within(briefStall, noLimit, d.render("install trigger", s.Home, t))
		}
		if dialect.SQLState(err) == noPrivilege {
			return fmt.Errorf("%w; install as the owner of %s and of the function %s, or run ALTER TABLE %[2]s OWNER TO "+
				"this role, and GRANT CREATE ON SCHEMA %[4]s TO it", err, table, s.rowTrigger(t.Table), sqltext.QuoteName(s.Home))
		}
		return err
	})
}

// lockOutWriters locks a table and its partitions, within the time of one stall.
//
// The server locks partitions one after another, and waits for the writers of each. With atOnce, other connections
// first ask for a lock on each partition, which they cannot get. New writers queue behind those, so that all the
// partitions drain together. The session itself goes ahead of the queues, since it holds what they wait for.
func (d *Database) lockOutWriters(s session, table string, atOnce bool) error {
	if atOnce {
		partitions, err := s.Texts(s.sql("partitions"), table)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(s.Ctx)
		var barriers sync.WaitGroup
		defer barriers.Wait()
		defer cancel()
		for _, partition := range partitions {
			barriers.Go(func() {
				_ = transact(ctx, d.cfg.DB, func(other dialect.Session) error { // it is meant to fail
					return session{other, s.place}.within(stall, noLimit, lockStatement(partition, "SHARE"))
				})
			})
		}
	}
	return s.within(noLimit, stall, lockStatement(table, "SHARE ROW EXCLUSIVE"))
}

// Tidy implements [dialect.Installer].
func (d *Database) Tidy(ctx context.Context, t dialect.Trigger) error {
	return d.begin(ctx, "begin migration", func(s session) error {
		if err := s.stopAutovacuum(t.Table.Quoted()); err != nil {
			return err
		}
		return s.within(briefStall, stall, d.render("tidy", s.Home, t))
	})
}

// Uninstall implements [dialect.Installer].
func (d *Database) Uninstall(ctx context.Context) error {
	return d.migrate(ctx, func(s session) error {
		return s.within(stall, noLimit, d.render("uninstall", s.Home, dialect.Trigger{}))
	})
}

// VerifyOwners implements [dialect.Installer]. The triggers check the rows that are written meanwhile.
func (d *Database) VerifyOwners(ctx context.Context, link dialect.Link) error {
	mark := rand.Text()
	if err := d.takeCrossings(ctx); err != nil {
		return err
	}
	if err := d.doOne(ctx, func(s session) error { return s.Exec(s.sql("begin verifying"), link.ID, mark) }); err != nil {
		return err
	}
	return d.begin(ctx, "settings", func(s session) error {
		if err := s.Exec(s.sql("see all rows")); err != nil {
			return err
		}
		var crosses bool
		if err := s.Scan(templates.Render("crosses owners", link), nil, &crosses); err != nil {
			return err
		}
		if crosses {
			return fmt.Errorf("a row and its parent differ in %q, or it is null", link.Owner)
		}
		return s.Exec(s.sql("end verifying"), link.ID, mark, link.Proof)
	})
}
