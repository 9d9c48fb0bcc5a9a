package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// HasReplicas implements [dialect.Server].
func (d *Database) HasReplicas(ctx context.Context) (found bool, err error) {
	err = d.doOne(ctx, func(s session) error { return s.Scan(s.sql("has replicas"), nil, &found) })
	return found, err
}

// Mark implements [dialect.Server].
func (d *Database) Mark(ctx context.Context) (mark dialect.Mark, err error) {
	err = d.doOne(ctx, func(s session) error { return s.Scan(s.sql("mark"), nil, &mark, new(string)) })
	return mark, err
}

// Replicas implements [dialect.Server].
func (d *Database) Replicas() (replicas []dialect.Replica) {
	for i, db := range d.cfg.Replicas {
		replicas = append(replicas, &replica{primary: d, db: db, number: int64(-1 - i)})
	}
	return replicas
}

type replica struct {
	primary *Database
	db      *sql.DB
	number  int64 // in the table of missed changes
}

// replicaSQL has the statements that name none of the watcher's tables.
var replicaSQL = templates.Bind(names{})

func (r *replica) Check(ctx context.Context) error {
	var theirName, theirs, ourName, ours string
	err := dialect.Session{Ctx: ctx, Conn: r.db}.Scan(replicaSQL("database"), nil, &theirName, &theirs)
	if err == nil {
		_, err = r.Probe(ctx)
	}
	if state := dialect.SQLState(err); state == noPrivilege || state == notSupported {
		return fmt.Errorf("%w; set the cache's ReplicaLag instead", err)
	}
	if err != nil {
		return nil //nolint:nilerr // it is down
	}
	err = dialect.Session{Ctx: ctx, Conn: r.primary.cfg.DB}.Scan(replicaSQL("database"), nil, &ourName, &ours)
	switch {
	case err != nil || theirs == ours:
		return err
	case theirName != ourName:
		return fmt.Errorf("it is connected to the database %q, and the primary to %q", theirName, ourName)
	}
	return errors.New("it is no streaming replica of the primary; for any other kind, set the cache's ReplicaLag")
}

func (r *replica) Probe(ctx context.Context) (p dialect.Probe, err error) {
	err = dialect.Session{Ctx: ctx, Conn: r.db}.Scan(replicaSQL("probe"), nil, &p.Shown, &p.Run, &p.Server)
	return p, err
}

func (r *replica) NoteMissed(ctx context.Context, tables []string, mark dialect.Mark) error {
	return r.primary.doOne(ctx, func(s session) error {
		return s.Exec(s.sql("note missed"), r.number, dialect.JSON(tables), int64(mark))
	})
}

func (r *replica) LastMissed(ctx context.Context) (mark dialect.Mark, err error) {
	err = r.primary.doOne(ctx, func(s session) error { return s.Scan(s.sql("last missed"), []any{r.number}, &mark) })
	return mark, err
}

func (r *replica) DropMissed(ctx context.Context, shown dialect.Mark) (dropped bool, err error) {
	err = r.primary.doOne(ctx, func(s session) error {
		return s.Scan(s.sql("drop missed"), []any{r.number, int64(shown), dialect.CaughtUp}, &dropped)
	})
	return dropped, err
}
