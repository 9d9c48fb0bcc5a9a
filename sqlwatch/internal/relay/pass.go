package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

const (
	maxBatchRows   = 100_000
	maxCatchUpRows = 5_000
	maxRereads     = 5 // in one pass, because the epoch or the schema has changed
	tagsPerCall    = 1_000

	// maxOutageTags keeps the cache's queue from filling up, and folding into a drop of the whole service.
	maxOutageTags = 5_000
)

var (
	errBackendOut = fmt.Errorf("the cache's backend is out, so changes stay in the outbox: %w", cache.ErrQueued)
	errBehind     = errors.New("the outbox has more changes than one read takes")
	errUnsteady   = errors.New("the database's epoch or schema keeps changing")
)

// A purpose is why a pass is made. Each does all that those before it do.
type purpose uint8

const (
	poll    purpose = iota // relay one batch of what no relay has noted
	catchUp                // and wait for the pushes of what the others have
	recheck                // and check the schema
	resync                 // and take on all that is in the outbox, whoever has relayed it
)

// A reader is the state of the goroutine that makes the passes.
type reader struct {
	turns
	checker
	epochs

	relayed dialect.Cursor // the changes up to here have been invalidated, by this relay or another
	owned   dialect.Cursor // their rows have left the outbox, or are in this relay's queues
	last    *delivery      // the newest in the queues

	pushes chan error // gives the result of a wait for pushes that began after the last read; nil if none did
	healed uint64     // how many of the sight's losses have been made up for

	noted int64 // of the last batch
	heard int64 // what noted was at the last awaitPushes

	outage struct {
		tried     dialect.Cursor // the changes up to here have been invalidated on this instance, or their tables are held
		held      []string       // tables whose invalidation is put off
		droppedAt time.Time      // when the held tables were last invalidated
	}
}

// A sight is the cache's, with a count of its losses. Only a pass that began after the last loss can end it.
type sight struct {
	*generation.Sight
	mu     sync.Mutex // orders the calls of Lose and Saw
	losses atomic.Uint64
}

func (s *sight) lose() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.losses.Add(1)
	s.Lose()
}

func (s *sight) saw(at time.Time, losses uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.losses.Load() == losses {
		s.Saw(at)
	}
}

// pass brings this instance up to date with the database. If the error matches ErrQueued, it has done so, but the
// backend is out.
//
// A writer that loses the sight returns without its catch-up, so the pass that ends a loss does all that one could.
func (r *Relay) pass(why purpose) error {
	began := time.Now()
	losses := r.sight.losses.Load()
	healing := losses != r.healed
	r.checkDue = r.checkDue || why >= recheck || healing
	more, err := r.checkAndRelay(why)
	if failed(err) && !r.checkDue && !errors.Is(err, context.DeadlineExceeded) {
		r.checkDue = true // a check names the cause if that is in the schema, and may mend it
		more, err = r.checkAndRelay(why)
	}
	if failed(err) {
		return err
	}
	if why != poll || healing {
		err = cmp.Or(r.awaitPushes(), err)
		if failed(err) {
			return err
		}
	}
	switch {
	case more && why != poll:
		return errBehind
	case more:
		return err
	}
	r.healed = losses
	if len(r.outage.held) == 0 {
		r.sight.saw(began, losses)
	}
	return err
}

// awaitPushes has this instance see the invalidations of the changes that other relays had taken before the last read.
//
// If only this instance is cut off from the backend, the others go on removing rows that it has not read, its own
// writes' among them. Nothing then says which entries those have changed.
func (r *Relay) awaitPushes() (err error) {
	if r.pushes != nil {
		err = <-r.pushes
	} else {
		err = r.Cache.AwaitPushes(r.running)
	}
	if err != nil && r.noted != r.heard {
		r.Cache.Distrust()
	}
	r.heard = r.noted
	return err
}

// failed reports whether err is more than an invalidation that had to be queued.
func failed(err error) bool { return err != nil && !errors.Is(err, cache.ErrQueued) }

// checkAndRelay reads the outbox, and does so again after each check that a read has made due.
func (r *Relay) checkAndRelay(why purpose) (more bool, err error) {
	span := dialect.Span{Again: why == resync, Limit: maxBatchRows}
	if why == catchUp || why == recheck {
		span.Limit = maxCatchUpRows
	}
	for range maxRereads {
		if r.checkDue {
			if err := r.check(); err != nil {
				return false, err
			}
		}
		for again := true; again; again = more && why == resync && !failed(err) {
			span.After = r.relayed
			if span.Again {
				span.After = r.owned
			}
			more, err = r.relayBatch(span, why)
		}
		if failed(err) || !r.checkDue {
			return more, err
		}
	}
	return false, errUnsteady
}

// relayBatch invalidates the tags of a span's first batch, and queues its delivery. It reports whether there is more.
//
// While the backend is out, it drops new changes from this instance, and from the backend's nodes that are still up.
// It neither notes nor removes their rows, so they are relayed in full when the outage is over.
func (r *Relay) relayBatch(span dialect.Span, why purpose) (more bool, err error) {
	if r.notes.full() || r.repeats.full() || r.removals.full() {
		return false, errors.New("too many relayed changes are waiting to leave the outbox")
	}
	out, queued := r.Cache.BackendOut()
	if out {
		// What other relays have sent may not be pushed to this instance either.
		span = dialect.Span{After: cmp.Or(r.outage.tried, r.relayed), Again: true, Limit: span.Limit}
	} else {
		r.outage.tried = ""
	}
	batch, err := r.readBatch(span)
	if err != nil {
		return false, fmt.Errorf("reading the outbox: %w", err)
	}
	d := newDelivery(batch, r.Namer)
	r.noted = batch.Noted
	r.pushes = nil
	if why != poll && len(d.tags) > 0 && !batch.More { // its round trip then takes no time of its own
		pushes := make(chan error, 1)
		r.work.Go(func() { pushes <- r.Cache.AwaitPushes(r.running) })
		r.pushes = pushes
	}
	if d.rows > 0 {
		r.activeAt = d.readAt
	}
	r.status.found(d.readAt, d.rows, batch.Age, out)

	err = r.invalidate(r.tagsToSend(d, out, queued, why))
	switch {
	case failed(err):
		return false, err
	case out || err != nil:
		r.outage.tried = batch.To
		d.rows = 0
		d.receipt = ""
		r.enqueue(d)
		return batch.More, errBackendOut
	}
	r.status.sent(d.rows)
	r.enqueue(d)
	if span.Again {
		r.owned = batch.To
	}
	if span.Until == "" && (!span.Again || !batch.More) {
		r.relayed = batch.To
		if span.Again {
			r.checkpoints = nil // they are all within r.owned
		} else {
			r.sawEnd(d.readAt, batch.To)
		}
	}
	return batch.More, nil
}

// tagsToSend returns those of d, unless the cache's queue is long. Whole tables then stand for the rows. So that their
// other entries are still of use, polls drop them only as often as MaxStaleness needs.
func (r *Relay) tagsToSend(d *delivery, out bool, queued int, why purpose) []string {
	o := &r.outage
	tags := d.tags
	if out && queued+len(tags) > maxOutageTags {
		tags = nil
		o.held = append(o.held, d.tables...)
		slices.Sort(o.held)
		o.held = slices.Compact(o.held)
	}
	if len(o.held) > 0 && (!out || why != poll || time.Since(o.droppedAt) > r.Cache.MaxStaleness()*9/10) {
		tags = slices.Concat(tags, tableTags(o.held))
		o.held = nil
		o.droppedAt = time.Now()
	}
	return tags
}

// invalidate drops tags, without the cache's own repeat after ReplicaLag, which would die with the process.
// After ErrQueued it goes on, so that all the tags are dropped on this instance at least.
func (r *Relay) invalidate(tags []string) (queued error) {
	for chunk := range slices.Chunk(tags, tagsPerCall) {
		err := r.Cache.Invalidate(chunk)
		if failed(err) {
			return err
		}
		queued = cmp.Or(queued, err)
	}
	return queued
}
