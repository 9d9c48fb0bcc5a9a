// Package sqlite is the watcher's dialect for SQLite.
//
// It relays outside transactions, since a driver may be set to take the write lock for each one.
package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

//go:embed *.sql
var files embed.FS

var templates = dialect.NewTemplates(files, dialect.QuoteText)

// A Database is a [dialect.Database].
//
// Nothing in a file shows that it is a copy, or an older one. So each watcher begins an epoch when it starts, and
// another if it sees the file go back. Ids follow each other without a gap, and a relay notes a row before it removes
// it. So a row that is neither there nor noted is lost, and that too ends the epoch.
type Database struct {
	db     *sql.DB
	gate   *Gate
	prefix dialect.Prefix
	sql    func(name string) string

	ownTriggers *regexp.Regexp

	mu   sync.Mutex // guards seen
	seen *progress  // at the last Read; nil until this watcher has begun an epoch
}

// progress is what only rises in one file's history.
type progress struct {
	epoch        string // starts with the time at which it began
	version      int64  // of the schema
	oldest, next int64  // of the outbox's ids; they are equal if it is empty
}

// New does no I/O.
func New(db *sql.DB, prefix dialect.Prefix, gate *Gate) *Database {
	return &Database{
		db: db, gate: gate, prefix: prefix, sql: templates.Bind(prefix),
		ownTriggers: regexp.MustCompile(prefix.TriggerPattern()),
	}
}

const (
	busyPause   = 5 * time.Millisecond
	longestWait = time.Second // for a lock; well under the busy timeout of the readers that it keeps out
)

// isBusy goes by SQLite's own message, since each driver has its own type of error.
func isBusy(err error) bool { return strings.Contains(err.Error(), "is locked") }

// do runs f, again if need be: the connections may have no busy timeout.
func (d *Database) do(ctx context.Context, f func(dialect.Session) error) error {
	ctx, cancel := context.WithTimeout(ctx, dialect.Timeout)
	defer cancel()
	return dialect.WhileBusy(ctx, busyPause, isBusy, func() error { return f(dialect.Session{Ctx: ctx, Conn: d.db}) })
}

// write is do for an f that writes.
//
// Without WAL, a write that waits for a reader keeps new readers out, and that reader may be waiting for one of those.
// So most tries wait for no lock. Now and then one does, each time for longer, lest readers that overlap starve it.
func (d *Database) write(ctx context.Context, f func(dialect.Session) error) error {
	since := time.Now()
	wait := gateHold
	return d.do(ctx, func(s dialect.Session) error {
		if time.Since(since) <= gatePatience {
			return d.gate.between(s.Ctx, func() error { return d.withBusyTimeout(s.Ctx, 0, f) })
		}
		err := d.gate.between(s.Ctx, func() error { return d.withBusyTimeout(s.Ctx, wait, f) })
		since = time.Now()
		wait = min(4*wait, longestWait)
		return err
	})
}

// withBusyTimeout runs f on one connection, which then gets its own timeout back, since it may be the service's.
func (d *Database) withBusyTimeout(ctx context.Context, timeout time.Duration, f func(dialect.Session) error) error {
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	pragmas := dialect.Session{Ctx: context.WithoutCancel(ctx), Conn: conn} // they take no lock
	var own int64
	if err := pragmas.Scan("PRAGMA busy_timeout", nil, &own); err != nil {
		return err
	}
	if err := pragmas.Exec(fmt.Sprint("PRAGMA busy_timeout = ", timeout.Milliseconds())); err != nil {
		return err
	}
	err = f(dialect.Session{Ctx: ctx, Conn: conn})
	return cmp.Or(err, pragmas.Exec(fmt.Sprint("PRAGMA busy_timeout = ", own)))
}

// cutID reads the id that starts a text. A cursor is an id and an epoch, and a receipt is two ids and an epoch.
func cutID(text string) (id int64, rest string) {
	number, rest, _ := strings.Cut(text, " ")
	id, _ = strconv.ParseInt(number, 10, 64) // the empty cursor has 0
	return id, rest
}

// Read implements [dialect.Outbox].
func (d *Database) Read(ctx context.Context, span dialect.Span) (*dialect.Batch, error) {
	after, epoch := cutID(string(span.After))
	until, _ := cutID(string(span.Until))
	until = cmp.Or(until, math.MaxInt64)
	var b *dialect.Batch
	var now progress
	var ids []int64 // of each row
	var id, relayedBelow int64
	err := d.do(ctx, func(s dialect.Session) error {
		b = new(dialect.Batch)
		ids = nil
		var row dialect.Row
		var number float64
		dest := []any{&id, &number, &row.Table, &row.Change, &row.Values}
		return s.Each(d.sql("read"), []any{after, until, span.Again, span.Limit}, dest, func() error {
			if id == 0 {
				relayedBelow = int64(number)
				now.epoch = row.Table
				_, err := fmt.Sscan(row.Change+" "+*row.Values, &now.version, &now.oldest, &now.next)
				return err
			}
			if len(b.Rows) == 0 {
				b.Age = max(0, time.Duration(number*float64(time.Second)))
			}
			ids = append(ids, id)
			row.Relayed = id < relayedBelow
			b.Rows = append(b.Rows, row)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	firstID, backend, ours := parseEpoch(now.epoch)
	b.Head = dialect.Head{Epoch: now.epoch, Backend: backend, Revision: fmt.Sprint(now.version)}
	b.Ended = !ours || relayedBelow > now.next || !d.advance(now)
	switch {
	case b.Ended:
		return &dialect.Batch{Head: b.Head}, nil
	case epoch != now.epoch && epoch != "":
		return d.Read(ctx, dialect.Span{Again: span.Again, Limit: span.Limit})
	}
	below := max(after, min(until, now.next))
	if len(b.Rows) == span.Limit {
		b.More = id+1 < below
		below = id + 1
	}
	if !hasAll(ids, max(after, relayedBelow, firstID), below) {
		b.Ended = true
		err := d.write(ctx, func(s dialect.Session) error { return s.Exec(d.sql("forget fingerprints")) })
		return &dialect.Batch{Head: b.Head, Lost: true}, err
	}
	b.Noted = relayedBelow
	b.To = dialect.Cursor(fmt.Sprint(below, " ", now.epoch))
	if len(ids) > 0 {
		b.Receipt = dialect.Receipt(fmt.Sprint(ids[0], " ", id, " ", now.epoch))
	}
	return b, nil
}

// parseEpoch returns the id of an epoch's first change, and its backend. ok is false for one of build ef88627.
func parseEpoch(epoch string) (firstID int64, backend string, ok bool) {
	_, rest, ok := strings.Cut(epoch, "+")
	firstID, backend = cutID(rest)
	return firstID, backend, ok
}

// hasAll reports whether sorted ids include each from first, and below end.
func hasAll(ids []int64, first, end int64) bool {
	i, _ := slices.BinarySearch(ids, first)
	j, _ := slices.BinarySearch(ids, end)
	return int64(j-i) >= end-first || first >= end
}

// advance reports whether the file has gone on from where it was.
func (d *Database) advance(now progress) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.seen
	if last == nil || now.epoch < last.epoch || now.version < last.version ||
		now.oldest < last.oldest || now.next < last.next {
		return false
	}
	*d.seen = now
	return true
}

// BeginEpoch implements [dialect.Outbox].
func (d *Database) BeginEpoch(ctx context.Context, last dialect.Head, backend string) error {
	err := d.write(ctx, func(s dialect.Session) error {
		now := fmt.Sprintf("%020d", time.Now().UnixNano())
		return s.Exec(d.sql("begin epoch"), last.Epoch, now, cmp.Or(backend, last.Backend))
	})
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.seen = new(progress)
	return nil
}

// NoteRelayed implements [dialect.Outbox].
func (d *Database) NoteRelayed(ctx context.Context, to dialect.Cursor) error {
	below, epoch := cutID(string(to))
	return d.write(ctx, func(s dialect.Session) error { return d.note(s, epoch, below) })
}

// note records that the ids below a number have been relayed, once it is sure that none of them is used again.
func (d *Database) note(s dialect.Session, epoch string, below int64) error {
	for _, name := range []string{"add sequence", "advance sequence"} {
		if err := s.Exec(d.sql(name)); err != nil {
			return err
		}
	}
	return s.Exec(d.sql("note relayed"), epoch, below)
}

// Remove implements [dialect.Outbox]. Receipts that follow each other take one statement.
func (d *Database) Remove(ctx context.Context, receipts []dialect.Receipt) error {
	type run struct {
		epoch       string
		first, last int64
	}
	var runs []run
	for _, receipt := range receipts {
		first, rest := cutID(string(receipt))
		last, epoch := cutID(rest)
		if n := len(runs) - 1; n >= 0 && runs[n].epoch == epoch && runs[n].last+1 == first {
			runs[n].last = last
		} else {
			runs = append(runs, run{epoch, first, last})
		}
	}
	return d.write(ctx, func(s dialect.Session) error {
		for _, r := range runs {
			if err := d.note(s, r.epoch, r.last+1); err != nil {
				return err
			}
			if err := s.Exec(d.sql("remove"), r.epoch, r.first, r.last); err != nil {
				return err
			}
		}
		return nil
	})
}

// Record implements [dialect.Database]. The schema's version is the revision, so that needs no note.
func (d *Database) Record(ctx context.Context, prints []dialect.Fingerprint) (changed []string, err error) {
	err = d.write(ctx, func(s dialect.Session) error {
		known := make(map[string]string)
		var id, value string
		err := s.Each(d.sql("fingerprints"), nil, []any{&id, &value}, func() error {
			known[id] = value
			return nil
		})
		if err != nil {
			return err
		}
		for _, p := range prints {
			last, seen := known[p.ID]
			if last == p.Value || p.Table == "" {
				continue
			}
			if err := s.Exec(d.sql("add table"), p.Table); err != nil {
				return err
			}
			if err := s.Exec(d.sql("set fingerprint"), p.ID, p.Value); err != nil {
				return err
			}
			if seen {
				changed = append(changed, p.Table)
			}
		}
		return nil
	})
	return changed, err
}
