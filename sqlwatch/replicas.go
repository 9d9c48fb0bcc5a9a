package sqlwatch

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// A replica shows a change when it shows a mark, a rising number, that was written after the change
// committed. No position in the write-ahead log is as exact.
//
// A replica that is down or far behind is away: batches do not wait for it. Instead their tables are
// noted as missed, each with a mark. When the replica shows that mark, the table is dropped whole.

const (
	replicaPatience = 10 * time.Second // after which a replica that is behind is away
	probeTimeout    = 2 * time.Second  // after which a replica is down
	downProbe       = 250 * time.Millisecond
	minProbePause   = 20 * time.Millisecond // for each watcher in the fleet
	maxProbePause   = 160 * time.Millisecond
)

var errReplicaBehind = fmt.Errorf("it is over %v behind, or its search path lacks the watcher's schema", replicaPatience)

type replica struct {
	index  int
	db     *sql.DB
	names  names
	status *status

	shown   atomic.Int64 // the mark that it showed at the last probe
	awaited atomic.Int64 // the mark that a batch last began to wait for
	started atomic.Int64 // when its server started, in microseconds
	away    atomic.Bool
	down    atomic.Bool // the last probe got no answer
}

// probe reads the replica's mark. An error means that the replica is down.
func (r *replica) probe(ctx context.Context, timeout time.Duration) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	const start = "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint"
	var started, mark int64
	err := r.db.QueryRowContext(bounded, start+", coalesce(max(mark), 0) FROM "+r.names.mark).Scan(&started, &mark)
	if sqlState(err) == noPrivilege {
		err = fmt.Errorf("%w; on the primary, run GRANT SELECT ON %s TO the replica's role", err, r.names.mark)
	} else if err != nil {
		// It may be up, and have yet to replay the making of the table.
		err = r.db.QueryRowContext(bounded, start).Scan(&started)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if r.down.Store(err != nil); err != nil {
		r.setAway(err)
		return err
	}
	r.shown.Store(mark)
	r.started.Store(started)
	return nil
}

// admitReplicas is Start's check that each replica can show its mark. One that is down passes.
func (w *Watcher) admitReplicas(ctx context.Context) error {
	if !w.needsRepeat() {
		w.noteUnlistedReplicas(ctx)
	}
	for _, r := range w.replicas {
		err := r.probe(ctx, probeTimeout)
		if err == nil {
			err = w.checkSameDatabase(ctx, r)
		} else if sqlState(err) != noPrivilege {
			continue
		}
		if err != nil {
			return fmt.Errorf("field Replicas[%d]: %w", r.index, err)
		}
	}
	return nil
}

// noteUnlistedReplicas logs that the database has replicas. They may be only for failover, so that is no error.
func (w *Watcher) noteUnlistedReplicas(ctx context.Context) {
	var found bool
	_ = w.dialect.do(ctx, func(s session) (err error) { // a watcher works without this advice
		found, err = w.dialect.hasReplicas(s)
		return err
	})
	if found {
		w.log.Info("sqlwatch: the database has a replica; if loaders read it, set Options.Replicas or the cache's ReplicaLag, or old rows will be cached")
	}
}

// checkSameDatabase returns an error if r lacks the mark's table because it is connected to another database.
func (w *Watcher) checkSameDatabase(ctx context.Context, r *replica) error {
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var theirs, ours string
	// This finds no row if r has the table, and no answer if r has gone down.
	_ = r.db.QueryRowContext(bounded, "SELECT current_database() WHERE to_regclass($1) IS NULL", r.names.mark).Scan(&theirs)
	if theirs == "" {
		return nil
	}
	if err := w.dialect.do(ctx, func(s session) error { return s.scan("SELECT current_database()", nil, &ours) }); err != nil || theirs == ours {
		return err
	}
	return fmt.Errorf("it is connected to the database %q, and the primary to %q", theirs, ours)
}

// setAway takes the reason, or nil when the replica is back.
func (r *replica) setAway(why error) {
	r.away.Store(why != nil)
	r.status.report(fmt.Sprintf("Replicas[%d] may serve old rows; when it catches up, the tables that changed meanwhile are invalidated whole", r.index), why)
}

func (r *replica) waitFailed(err error) error {
	return fmt.Errorf("waiting for Replicas[%d] to catch up: %w", r.index, err)
}

// awaitMark reports whether the replica came to show mark before ctx ended. It does not wait for one that is down.
func (w *Watcher) awaitMark(ctx context.Context, r *replica, mark int64) bool {
	pause := min(minProbePause*time.Duration(w.fleet.Load()), maxProbePause)
	for wait := time.Duration(0); r.shown.Load() < mark; wait = pause {
		if !sleep(ctx, wait) || r.probe(ctx, probeTimeout) != nil {
			return false
		}
	}
	return true
}

// writeMark raises the mark. Since it follows the clock, it also rises across a failover that loses commits.
func (w *Watcher) writeMark(ctx context.Context) (mark int64, err error) {
	err = w.dialect.do(ctx, func(s session) error {
		// Without this the commit would reach the replicas only when the log is next flushed.
		if err := s.exec("SET LOCAL synchronous_commit = local"); err != nil {
			return err
		}
		return s.scan("INSERT INTO "+w.names.mark+" AS last (mark) VALUES ((extract(epoch FROM clock_timestamp()) * 1e6)::bigint) "+
			"ON CONFLICT (id) DO UPDATE SET mark = greatest(last.mark + 1, excluded.mark) RETURNING mark", nil, &mark)
	})
	return mark, err
}

// awaitReplicas returns nil when each replica shows b's changes, or has them noted as missed.
func (w *Watcher) awaitReplicas(b *batch) error {
	if len(b.changed) == 0 {
		return nil
	}
	for _, r := range w.replicas {
		ctx, cancel := context.WithTimeout(w.running, replicaPatience)
		shown := false
		if !r.away.Load() {
			r.awaited.Store(b.mark)
			shown = w.awaitMark(ctx, r, b.mark)
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			r.setAway(errReplicaBehind)
		}
		cancel()
		if shown {
			continue
		}
		err := w.dialect.do(w.running, func(s session) (err error) {
			for _, table := range b.changed {
				err = errors.Join(err, s.exec("INSERT INTO "+w.names.missed+" AS known VALUES ($1, $2, $3, $3) "+
					"ON CONFLICT (replica, table_name) DO UPDATE SET last_mark = greatest(known.last_mark, excluded.last_mark)",
					int64(r.index), table, b.mark))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// lastMissed returns the newest mark that each replica has missed, by its index.
func (w *Watcher) lastMissed(ctx context.Context) (map[int]int64, error) {
	marks := make(map[int]int64)
	var index int
	var mark int64
	return marks, w.dialect.do(ctx, func(s session) error {
		return s.each("SELECT replica, max(last_mark) FROM "+w.names.missed+" GROUP BY replica", nil, []any{&index, &mark},
			func() { marks[index] = mark })
	})
}

// dropMissed turns the missed changes that r now shows into changes in the outbox, and reports whether there were any.
// A table keeps two marks, so that one which changes all the time is still dropped behind a replica that stays late.
func (w *Watcher) dropMissed(ctx context.Context, r *replica) (dropped bool, err error) {
	err = w.dialect.do(ctx, func(s session) error {
		return s.scan(fmt.Sprintf(`
			WITH done AS (DELETE FROM %[1]s WHERE replica = $1 AND last_mark <= $2 RETURNING table_name),
			begun AS (UPDATE %[1]s SET first_mark = last_mark WHERE replica = $1 AND first_mark <= $2 AND last_mark > $2 RETURNING table_name),
			added AS (INSERT INTO %[2]s (table_name, column_names) SELECT table_name, '%[3]s' FROM (TABLE done UNION TABLE begun) AS tables RETURNING 1)
			SELECT count(*) > 0 FROM added`, w.names.missed, w.names.outbox, caughtUp), []any{int64(r.index), r.shown.Load()}, &dropped)
	})
	return dropped, err
}

// replicaLoop notices when a replica has restarted, or is back after any watcher found it away.
func (w *Watcher) replicaLoop() {
	for pause := time.Duration(0); sleep(w.running, pause); pause = checkEvery * time.Duration(w.fleet.Load()) {
		missed, err := w.lastMissed(w.running)
		if err != nil {
			continue // the relay reports a database that is out of reach
		}
		for _, r := range w.replicas {
			if r.probe(w.running, probeTimeout) != nil || w.noticeRestart(r) != nil {
				continue
			}
			back := r.shown.Load() >= r.awaited.Load() // a batch that gave up on it may not have noted its tables yet
			if _, behind := missed[r.index]; behind {
				back, _ = w.dropMissed(w.running, r) // after an error, the next round tries again
			}
			if back {
				r.setAway(nil)
			}
		}
	}
}

// noticeRestart drops every table if r has restarted. It then replays its log from an earlier point,
// and may for a while show older rows than it did before.
func (w *Watcher) noticeRestart(r *replica) error {
	started := fmt.Sprint(r.started.Load())
	return w.dialect.do(w.running, func(s session) error {
		known, err := w.fingerprints(s)
		for _, table := range w.tables() {
			id := fmt.Sprintf("replica %d of %s", r.index, table)
			if last, seen := known[id]; last != started {
				if seen {
					err = errors.Join(err, w.outbox.addTable(s, table))
				}
				err = errors.Join(err, w.setFingerprint(s, id, started))
			}
		}
		return err
	})
}

// awaitReturned is for Sync. It waits until each replica that is up shows what it has missed, and puts that in the outbox.
func (w *Watcher) awaitReturned(ctx context.Context) error {
	missed, err := w.lastMissed(ctx)
	if err != nil {
		return err
	}
	for _, r := range w.replicas {
		mark, behind := missed[r.index]
		if !behind || r.down.Load() && r.probe(ctx, downProbe) != nil {
			continue
		}
		if !w.awaitMark(ctx, r, mark) {
			if ctx.Err() != nil {
				return r.waitFailed(ctx.Err())
			}
			continue
		}
		if _, err := w.dropMissed(ctx, r); err != nil {
			return err
		}
		r.setAway(nil)
	}
	return ctx.Err()
}
