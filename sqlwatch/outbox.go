package sqlwatch

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/rowtag"
)

const (
	maxBatchRows = 100_000 // outbox rows in one batch, and then the rest of the last transaction
	maxTableRows = 5_000   // of one table in one batch; beyond it the table's tag stands for them
	maxCounted   = 1_000_000
)

// caughtUp is the column_names of a row that drops a table because a replica has caught up. The table
// has not changed again, so that row waits for no replica.
const caughtUp = "(replica)"

// A position is a set of transactions that have ended: those whose id is less than below, and is not in except.
// Transactions commit out of the order of their ids, so one number would not do. In SQLite each outbox
// row counts as a transaction, and they do commit in order.
//
// The zero position holds no transaction.
type position struct {
	epoch  string // ids are used again after a crash or a failover, which each start a new epoch
	below  int64
	except []int64
}

// A span is the transactions that are in to, and not in from. Rows can only leave a span, never join it.
type span struct{ from, to position }

// A head is the state of the outbox at one moment.
type head struct {
	now     position // the transactions that have ended
	sent    position // the transactions whose tags some relay has invalidated once
	fleet   int64    // how many relays take turns
	earlier int64    // how many of them have their turn before this relay's
}

// A batch is what a relay found in a span.
type batch struct {
	span
	rows    int64
	age     time.Duration // of the oldest row
	tables  []string
	changed []string // the tables that have more than rows of the kind caughtUp
	tags    []string
	unsent  bool // it was read in an outage, and its rows will be read again

	read     time.Time     // every change was committed before this
	mark     int64         // a replica that shows this mark shows every change
	repeated chan struct{} // closed when the tags need no further invalidation
	removed  chan struct{} // closed when the rows have left the outbox
}

// An outbox reads and changes the table of that name.
type outbox struct {
	dialect dialect
	names   names
}

// read returns the first batch of the span that choose picks, and whether that span has more.
func (o *outbox) read(ctx context.Context, relay string, choose func(head) span) (h head, b *batch, more bool, err error) {
	b = &batch{repeated: make(chan struct{}), removed: make(chan struct{})}
	err = o.dialect.do(ctx, func(s session) (err error) {
		if h, err = o.dialect.head(s, relay); err != nil {
			return err
		}
		b.span, b.read = choose(h), time.Now()
		if b.from.epoch != h.now.epoch || b.from.below > h.now.below {
			b.from = position{epoch: h.now.epoch}
		}
		if more, err = o.shorten(s, &b.span); err != nil {
			return err
		}
		return o.fill(s, b)
	})
	return h, b, more, err
}

// shorten ends a span after about maxBatchRows, and reports whether that left anything out.
func (o *outbox) shorten(s session, sp *span) (bool, error) {
	last := sp.to.below
	err := s.scan(fmt.Sprintf("SELECT xid FROM %s WHERE xid >= $1 ORDER BY xid LIMIT 1 OFFSET %d", o.names.outbox, maxBatchRows-1),
		[]any{sp.from.below}, &last)
	if err != nil || last+1 >= sp.to.below {
		return false, err
	}
	sp.to.below = last + 1
	sp.to.except = slices.DeleteFunc(slices.Clone(sp.to.except), func(id int64) bool { return id > last })
	return true, nil
}

// fill reads the rows of b's span, and makes their tags.
func (o *outbox) fill(s session, b *batch) error {
	within, args := o.dialect.within(b.span)
	var table string
	var rows, wholes, changes int64
	var age float64
	var folded []string
	tags := make(map[string]bool)
	query := fmt.Sprintf("SELECT table_name, count(*), count(*) - count(row_values), count(*) FILTER (WHERE row_values IS NOT NULL OR column_names <> '%s'), %s "+
		"FROM %s WHERE %s GROUP BY table_name", caughtUp, o.dialect.age("min(written_at)"), o.names.outbox, within)
	err := s.each(query, args, []any{&table, &rows, &wholes, &changes, &age}, func() {
		b.rows, b.age, b.tables = b.rows+rows, max(b.age, seconds(age)), append(b.tables, table)
		if changes > 0 {
			b.changed = append(b.changed, table)
		}
		if rows > maxTableRows || wholes > 0 {
			folded, tags[rowtag.Table(table)] = append(folded, table), true
		}
	})
	if err == nil && len(folded) < len(b.tables) {
		for _, table := range folded {
			args = append(args, table)
			within += fmt.Sprintf(" AND table_name <> $%d", len(args))
		}
		var columns, values string
		err = s.each("SELECT table_name, column_names, row_values FROM "+o.names.outbox+" WHERE "+within, args,
			[]any{&table, &columns, &values}, func() { tags[rowtag.Rows(table, columns, values)] = true })
	}
	b.tags = slices.Collect(maps.Keys(tags))
	return err
}

// unsent counts the rows that no relay has invalidated, up to maxCounted, and returns the age of the oldest.
func (o *outbox) unsent(ctx context.Context, relay string) (rows int64, age time.Duration, err error) {
	var oldest sql.NullFloat64
	err = o.dialect.do(ctx, func(s session) error {
		h, err := o.dialect.head(s, relay)
		if err != nil {
			return err
		}
		within, args := o.dialect.within(span{h.sent, h.now})
		return s.scan(fmt.Sprintf("SELECT count(*), %s FROM (SELECT written_at FROM %s WHERE %s LIMIT %d) AS unsent",
			o.dialect.age("min(written_at)"), o.names.outbox, within, maxCounted), args, &rows, &oldest)
	})
	return rows, seconds(oldest.Float64), err
}

// markSent tells the other relays that everything up to p has been invalidated once. If it fails or
// loses a race, they only invalidate some of that again.
func (o *outbox) markSent(ctx context.Context, p position) error {
	return o.dialect.do(ctx, func(s session) error {
		return s.exec("UPDATE "+o.names.state+" SET sent_below = $1, sent_except = $2 WHERE epoch = $3 AND sent_below <= $1 AND "+
			o.dialect.lockState(), p.below, formatIDs(p.except), p.epoch)
	})
}

// remove deletes the rows of batches.
func (o *outbox) remove(ctx context.Context, batches []*batch) error {
	return o.dialect.do(ctx, func(s session) error {
		h, err := o.dialect.head(s, "")
		for _, b := range batches {
			// In a later epoch, the span's ids may belong to changes that nobody has relayed.
			if err == nil && b.to.epoch == h.now.epoch {
				within, args := o.dialect.within(b.span)
				err = s.exec("DELETE FROM "+o.names.outbox+" WHERE "+within, args...)
			}
		}
		return err
	})
}

// addTable adds a change to the whole of a table.
func (o *outbox) addTable(s session, table string) error {
	return s.exec("INSERT INTO "+o.names.outbox+" (table_name) VALUES ($1)", table)
}

func tableTags(tables []string) []string {
	tags := make([]string, len(tables))
	for i, table := range tables {
		tags[i] = rowtag.Table(table)
	}
	return tags
}

func seconds(s float64) time.Duration { return time.Duration(max(s, 0) * float64(time.Second)) }

func formatIDs(ids []int64) string {
	return joinMapped(ids, ",", func(id int64) string { return strconv.FormatInt(id, 10) })
}

func parseIDs(text string) (ids []int64, err error) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		id, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("a list of transactions: %w", err)
		}
		ids = append(ids, id)
	}
	return ids, nil
}
