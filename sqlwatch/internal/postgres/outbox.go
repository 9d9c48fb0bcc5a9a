package postgres

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// A position is a set of transactions that have ended: those whose id is less than Below, and is not in Except.
// Transactions commit out of the order of their ids, so one number would not do.
type position struct {
	Below  int64
	Except []int64
}

func (p position) has(id int64) bool { return id < p.Below && !slices.Contains(p.Except, id) }

// withEpoch spells a cursor, whose numbers are Below and then Except, or a receipt, which has the ids of transactions.
// Ids are used again after a crash or a failover, which each begin a new epoch.
func withEpoch(epoch string, ids []int64) string { return epoch + " " + formatIDs(ids) }

func parseCursor(c dialect.Cursor) (epoch string, p position) {
	epoch, list, _ := strings.Cut(string(c), " ")
	if ids := parseIDs(list); len(ids) > 0 {
		p = position{ids[0], ids[1:]}
	}
	return epoch, p
}

func formatIDs(ids []int64) string {
	var text []byte
	for _, id := range ids {
		text = strconv.AppendInt(append(text, ','), id, 10)
	}
	return strings.TrimPrefix(string(text), ",")
}

func array(ids []int64) string { return "{" + formatIDs(ids) + "}" }

func parseIDs(text string) (ids []int64) {
	for field := range strings.SplitSeq(text, ",") {
		if id, err := strconv.ParseInt(field, 10, 64); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// deleted is the Change of a row that stands for those of a table which something other than a relay has deleted.
const deleted = "(deleted)"

// A head is the first row of the statement "read".
type head struct {
	dialect.Head
	Snapshot     string // xmin:xmax:running
	Lower, Upper int64  // the range of ids that was read
	Relayed      position
	Noted        int64
}

// Read implements [dialect.Outbox].
func (d *Database) Read(ctx context.Context, span dialect.Span) (*dialect.Batch, error) {
	epoch, after := parseCursor(span.After)
	until := int64(math.MaxInt64)
	if span.Until != "" {
		_, p := parseCursor(span.Until)
		until = p.Below
	}
	var h head
	var row dialect.Row
	var id int64
	var ids []int64 // of each row
	var age float64
	b := new(dialect.Batch)
	err := d.doOne(ctx, func(s session) error {
		args := []any{after.Below, array(after.Except), until, span.Again, int64(span.Limit)}
		return s.Each(s.sql("read"), args, []any{&id, &age, &row.Table, &row.Change, &row.Values}, func() error {
			if id == 0 {
				return json.Unmarshal([]byte(row.Change), &h)
			}
			b.Rows = append(b.Rows, row)
			b.Age = max(b.Age, time.Duration(age*float64(time.Second)))
			ids = append(ids, id)
			return nil
		})
	})
	switch {
	case err != nil:
		return nil, err
	case h.Ended:
		return &dialect.Batch{Head: h.Head}, nil
	case epoch != h.Epoch && epoch != "":
		return d.Read(ctx, dialect.Span{Again: span.Again, Limit: span.Limit})
	}

	below := max(h.Lower, h.Upper)
	inRange := 0
	for i, id := range ids {
		b.Rows[i].Relayed = h.Relayed.has(id)
		b.Lost = b.Lost || b.Rows[i].Change == deleted && !b.Rows[i].Relayed
		if id >= h.Lower {
			inRange++
		}
	}
	if inRange >= span.Limit {
		last := slices.Max(ids)
		b.More = last+1 < below
		below = last + 1
	}
	running := parseIDs(h.Snapshot[strings.LastIndexByte(h.Snapshot, ':')+1:])
	running = slices.DeleteFunc(running, func(id int64) bool { return id >= below })
	b.Head = h.Head
	b.Noted = h.Noted
	b.To = dialect.Cursor(withEpoch(h.Epoch, append([]int64{below}, running...)))
	b.Receipt = dialect.Receipt(withEpoch(h.Epoch, slices.Compact(ids)))
	return b, nil
}

// BeginEpoch implements [dialect.Outbox].
func (d *Database) BeginEpoch(ctx context.Context, last dialect.Head, backend string) error {
	return d.do(ctx, func(s session) error {
		if err := s.Exec(s.sql("await unreported writes")); err != nil {
			return err
		}
		return s.Exec(s.sql("begin epoch"), last.Epoch, rand.Text(), backend)
	})
}

// NoteRelayed implements [dialect.Outbox]. If it loses a race, other relays only invalidate some changes again.
func (d *Database) NoteRelayed(ctx context.Context, to dialect.Cursor) error {
	epoch, p := parseCursor(to)
	return d.doOne(ctx, func(s session) error { return s.Exec(s.sql("note relayed"), epoch, p.Below, array(p.Except)) })
}

// Remove implements [dialect.Outbox].
func (d *Database) Remove(ctx context.Context, receipts []dialect.Receipt) error {
	byEpoch := make(map[string][]string)
	for _, receipt := range receipts {
		epoch, ids, _ := strings.Cut(string(receipt), " ")
		byEpoch[epoch] = append(byEpoch[epoch], ids)
	}
	return d.do(ctx, func(s session) error {
		if err := s.Exec(s.sql("begin removing")); err != nil {
			return err
		}
		for epoch, lists := range byEpoch {
			if err := s.Exec(s.sql("remove"), epoch, "{"+strings.Join(lists, ",")+"}"); err != nil {
				return err
			}
		}
		return nil
	})
}

// Record implements [dialect.Database].
func (d *Database) Record(ctx context.Context, prints []dialect.Fingerprint) (changed []string, err error) {
	err = d.doOne(ctx, func(s session) (err error) {
		changed, err = s.Texts(s.sql("record"), dialect.JSON(prints))
		return err
	})
	return changed, err
}

// relayMark starts the ids of relays, and tells them from those of build ef88627.
const relayMark = "2 "

// Join implements [dialect.Server].
func (d *Database) Join(ctx context.Context, relay string, lease time.Duration) (fleet dialect.Fleet, err error) {
	var crossed bool
	err = d.doOne(ctx, func(s session) error {
		return s.Scan(s.sql("join"), []any{relayMark + relay, lease.Milliseconds()}, &fleet.Size, &fleet.Earlier, &crossed)
	})
	if err == nil && crossed {
		err = d.takeCrossings(ctx)
	}
	return fleet, err
}

func (d *Database) takeCrossings(ctx context.Context) error {
	return d.doOne(ctx, func(s session) error { return s.Exec(s.sql("take crossings")) })
}

// Leave implements [dialect.Server].
func (d *Database) Leave(ctx context.Context, relay string) error {
	return d.doOne(ctx, func(s session) error { return s.Exec(s.sql("leave"), relayMark+relay) })
}
