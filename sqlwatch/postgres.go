package sqlwatch

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// postgres keeps nothing in a session, and passes only text and integers, so that it works with any
// driver and through a pooler's transaction mode.
type postgres struct {
	db    *sql.DB
	names names
}

func (p *postgres) name() string { return "Postgres" }

// relaySettings last for one transaction.
//   - A plan made while the outbox was empty would go on scanning all of it.
//   - A relay that freezes must not keep its locks.
//   - A commit that a crash undoes only makes a relay repeat itself.
const relaySettings = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
	set_config('idle_in_transaction_session_timeout', '5s', true), set_config('synchronous_commit', 'off', true)`

func (p *postgres) do(ctx context.Context, f func(session) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return p.transact(ctx, relaySettings, f)
}

// transact names its isolation level: under a default of SERIALIZABLE, reading the outbox could fail the application's transactions.
func (p *postgres) transact(ctx context.Context, settings string, f func(session) error) error {
	tx, err := p.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	s := session{ctx: ctx, conn: tx}
	if err = s.exec(settings); err == nil {
		err = f(s)
	}
	if err != nil {
		_ = tx.Rollback() // err is the cause
		return err
	}
	return tx.Commit()
}

// PostgreSQL's codes for some errors.
const (
	lockNotAvailable = "55P03"
	deadlock         = "40P01"
	noPrivilege      = "42501"
)

// sqlState returns the code of a server's error, or "".
func sqlState(err error) string {
	var failure interface{ SQLState() string }
	if errors.As(err, &failure) {
		return failure.SQLState()
	}
	return ""
}

// lockTimeout is how long a migration may make writers queue behind it. It is under the server's
// default deadlock_timeout, so that the migration gives way before a writer is failed.
const lockTimeout = 500 * time.Millisecond

func (p *postgres) migrate(ctx context.Context, statements []string) error {
	busy := func(err error) bool { return sqlState(err) == lockNotAvailable || sqlState(err) == deadlock }
	return whileBusy(ctx, lockTimeout, busy, func() error {
		return p.transact(ctx, "SELECT pg_advisory_xact_lock(hashtextextended("+quoteText(p.names.outbox)+", 0))", func(s session) error {
			err := s.exec(fmt.Sprintf("SET LOCAL lock_timeout = %d", lockTimeout.Milliseconds()))
			for i := 0; err == nil && i < len(statements); i++ {
				err = s.exec(statements[i])
			}
			return err
		})
	})
}

// head starts a new epoch if the state row is gone, as after a crash or a failover, or was written by
// another run of the server, which may have been another server.
func (p *postgres) head(s session, relay string) (h head, err error) {
	var snapshot, sentExcept string
	read := func() error {
		return s.scan(fmt.Sprintf(`
			SELECT epoch, pg_current_snapshot()::text, sent_below, sent_except, others + 1, earlier
			FROM %s, (SELECT count(*) AS others, count(*) FILTER (WHERE id < $1) AS earlier FROM %s WHERE id <> $1 AND expires > now()) AS fleet
			WHERE server_start = pg_postmaster_start_time()`, p.names.state, p.names.relays),
			[]any{relay}, &h.now.epoch, &snapshot, &h.sent.below, &sentExcept, &h.fleet, &h.earlier)
	}
	if err = read(); err == nil && h.now.epoch == "" {
		err = s.exec("INSERT INTO "+p.names.state+" AS state (epoch) VALUES ($1) ON CONFLICT (id) DO UPDATE "+
			"SET epoch = excluded.epoch, server_start = DEFAULT, sent_below = DEFAULT, sent_except = DEFAULT "+
			"WHERE state.server_start <> excluded.server_start", rand.Text())
		if err == nil {
			err = read()
		}
	}
	if err != nil {
		return head{}, err
	}
	h.sent.epoch = h.now.epoch
	_, rest, _ := strings.Cut(snapshot, ":") // it is xmin:xmax:running
	below, running, _ := strings.Cut(rest, ":")
	var errs [3]error
	h.now.below, errs[0] = strconv.ParseInt(below, 10, 64)
	h.now.except, errs[1] = parseIDs(running)
	h.sent.except, errs[2] = parseIDs(sentExcept)
	return h, errors.Join(errs[:]...)
}

// within leaves out the older transactions that are still running, so that the index skips their rows.
func (p *postgres) within(sp span) (string, []any) {
	ended := slices.DeleteFunc(slices.Clone(sp.from.except), func(id int64) bool { return id >= sp.to.below || slices.Contains(sp.to.except, id) })
	return "(xid >= $1 AND xid < $2 AND xid <> ALL ($3::text::bigint[]) OR xid = ANY ($4::text::bigint[]))",
		[]any{sp.from.below, sp.to.below, "{" + formatIDs(sp.to.except) + "}", "{" + formatIDs(ended) + "}"}
}

func (p *postgres) age(expression string) string {
	return "extract(epoch FROM clock_timestamp() - " + expression + ")::float8"
}

func (p *postgres) lockState() string {
	return "id IN (SELECT id FROM " + p.names.state + " FOR UPDATE SKIP LOCKED)"
}

func (p *postgres) join(ctx context.Context, relay string, lease time.Duration) error {
	return p.do(ctx, func(s session) error {
		return s.exec(fmt.Sprintf(`
			WITH expired AS (DELETE FROM %[1]s WHERE id IN (SELECT id FROM %[1]s WHERE id <> $1 AND expires < now() FOR UPDATE SKIP LOCKED))
			INSERT INTO %[1]s VALUES ($1, now() + $2::bigint * interval '1 ms') ON CONFLICT (id) DO UPDATE SET expires = excluded.expires`,
			p.names.relays), relay, lease.Milliseconds())
	})
}

func (p *postgres) leave(ctx context.Context, relay string) error {
	return p.do(ctx, func(s session) error { return s.exec("DELETE FROM "+p.names.relays+" WHERE id = $1", relay) })
}
