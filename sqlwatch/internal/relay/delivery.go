package relay

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// Beyond so many rows of one table in a batch, the table's tag stands for them. The rows that have been relayed before
// are allowed more, since they only wait for replicas: a Sync that reads them again should drop only what changed.
const (
	maxNewTableRows = 5_000
	maxTableRows    = 25_000
)

// A delivery is a batch of the outbox on its way through a relay: its tags, and how far it has come.
type delivery struct {
	rows    int64
	tables  []string
	changed []string // the tables that have more than rows of the kind CaughtUp
	tags    []string

	redefined bool // it stands for a change to the definitions, and has no rows

	epoch   string
	to      dialect.Cursor
	receipt dialect.Receipt // empty if it was read in an outage, and its rows will be read again

	readAt   time.Time     // every change was committed before this
	mark     dialect.Mark  // a replica that shows this mark shows every change; set before it is in Relay.repeats
	awaited  atomic.Bool   // a caller waits for its rows to leave the outbox
	repeated chan struct{} // closed when the tags need no further invalidation
	removed  chan struct{} // closed when the rows have left the outbox
}

// tableChanges are a batch's changes to one table.
type tableChanges struct {
	rows, newRows int
	changed       bool // it has more than rows of the kind CaughtUp
	whole         bool
	updated       bool // it has more than inserts
	keys          map[dialect.Key]bool
}

func newDelivery(batch *dialect.Batch, namer rowtag.Namer) *delivery {
	d := &delivery{
		rows: int64(len(batch.Rows)), epoch: batch.Epoch, to: batch.To, receipt: batch.Receipt,
		readAt: time.Now(), repeated: make(chan struct{}), removed: make(chan struct{}),
	}
	var decoder dialect.Decoder
	tables := make(map[string]*tableChanges)
	for _, row := range batch.Rows {
		t := tables[row.Table]
		if t == nil {
			t = &tableChanges{keys: make(map[dialect.Key]bool)}
			tables[row.Table] = t
		}
		// Build ef88627 may have entries with this row's tag, which it cannot key.
		t.whole = t.whole || row.Values != nil && namer.Digester != nil
		t.add(row, &decoder)
	}
	d.tables = slices.Collect(maps.Keys(tables))
	for table, t := range tables {
		if t.changed {
			d.changed = append(d.changed, table)
		}
		d.tags = t.appendTags(d.tags, table, namer)
	}
	return d
}

func (t *tableChanges) add(row dialect.Row, decoder *dialect.Decoder) {
	t.rows++
	if !row.Relayed {
		t.newRows++
	}
	t.changed = t.changed || row.Change != dialect.CaughtUp || row.Values != nil
	t.whole = t.whole || t.newRows > maxNewTableRows || t.rows > maxTableRows
	if t.whole {
		return
	}
	keys, inserted, ok := decoder.Decode(row)
	t.whole = !ok
	t.updated = t.updated || !inserted
	for _, key := range keys {
		t.keys[key] = true
	}
}

func (t *tableChanges) appendTags(tags []string, table string, namer rowtag.Namer) []string {
	if t.whole {
		return append(tags, rowtag.Table(table))
	}
	tags = append(tags, rowtag.AnyChange(table))
	if t.updated {
		tags = append(tags, rowtag.UpdateOrDelete(table))
	}
	for key := range t.keys {
		tags = append(tags, namer.Rows(table, key.Columns, key.Values))
	}
	return tags
}

func tableTags(tables []string) []string {
	tags := make([]string, len(tables))
	for i, table := range tables {
		tags[i] = rowtag.Table(table)
	}
	return tags
}
