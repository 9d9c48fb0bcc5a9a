package engine

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// sameEntry is how far apart two readings of one entry's deadline can be: the backend has it in
// milliseconds of wall-clock time.
const sameEntry = 2 * time.Millisecond

// A chunk is the flights that a call leads for some of its wants. They share a session.
type chunk[K comparable, V any] struct {
	session *layer.Session  // nil until it is needed
	flights []*flight[K, V] // that are not finished
	size    int
	spent   time.Duration // of the budget, before the session
}

// take returns as many of the wants as one round trip can serve, not counting those that are done.
func (ch *chunk[K, V]) take(wants []want[K, V]) []want[K, V] {
	n := 0
	for ; n < len(wants) && ch.size < remote.ChunkSize; n++ {
		if !wants[n].done {
			ch.size, ch.spent = ch.size+1, max(ch.spent, wants[n].spent)
		}
	}
	return wants[:n]
}

func (c *call[K, V]) session(ch *chunk[K, V]) *layer.Session {
	if ch.session == nil {
		ch.session = c.open(ch.size, ch.spent)
	}
	return ch.session
}

func recordsOf[K comparable, V any](flights []*flight[K, V]) []*layer.Record {
	records := make([]*layer.Record, len(flights))
	for i, f := range flights {
		records[i] = f.record
	}
	return records
}

// lookUp finishes the chunk's flights that a tier can answer, and readies the others for their load.
func (c *call[K, V]) lookUp(ch *chunk[K, V]) {
	if len(ch.flights) > 0 {
		c.serveFromTiers(c.ctx, ch, ch.flights)
	}
	if len(ch.flights) > 0 && (c.req.Peek || c.ctx.Err() != nil) {
		ch.close(c.ctx)
	}
	for _, f := range ch.flights {
		c.admit(f)
		var whole bool
		f.id, _, whole = c.t.ids.Own(f.id) // the load may outlive the caller
		if f.sharesID = !whole; !c.t.ids.ByText() {
			f.who.id = f.id
		}
	}
}

// serveFromTiers reads the entries of some of the chunk's flights from the backend. It finishes
// the flights that either tier has an acceptable entry for, and takes them out of the chunk.
func (c *call[K, V]) serveFromTiers(ctx context.Context, ch *chunk[K, V], flights []*flight[K, V]) {
	var claimed []*flight[K, V]
	found := ch.session.Lookup(ctx, recordsOf(flights))
	for i, f := range flights {
		it, source := c.newest(ch.session, f, &found[i])
		c.accountForLookup(f, it, &found[i])
		acceptable := it != nil && c.acceptable(it, c.t.core.Mirror.Now())
		if c.mode == ModeShadow && (!acceptable || !c.terms(it).Uncounted) {
			c.shadowLookup(f, it, source, acceptable)
			continue
		}
		if acceptable {
			if f.missed {
				claimed = append(claimed, f)
			}
			f.finish(takeOutcome, outcome[K, V]{item: it, source: source, spent: ch.session.Spent()})
			continue
		}
		if f.staleOK = it != nil; it != nil {
			f.stale.Store(it)
			f.missCause = Expired
		}
		if !f.missed && !c.probe && !c.background {
			c.t.meter.Misses[f.missCause].Add(1)
		}
		f.missed = true
	}
	if len(claimed) > 0 {
		ch.session.Abandon(ctx, recordsOf(claimed))
	}
	ch.flights = slices.DeleteFunc(ch.flights, isFinished)
}

// newest returns the later of the flight's valid entries, local and remote. If there is none, it
// sets f.missCause, and f.stale if the local one may yet stand in for a failed load.
func (c *call[K, V]) newest(s *layer.Session, f *flight[K, V], found *layer.Found) (*item[K, V], Source) {
	t := c.t
	f.missCause = Absent
	f.stale.Store(nil)
	var old *item[K, V]
	if f.old != nil {
		switch verdict, rejected := t.judgeLocal(f.old, t.core.Mirror.Now(), s); {
		case rejected:
			f.missCause = Damaged
		case verdict == generation.Invalid || verdict == generation.Doubtful:
			f.missCause = Invalidated
		case verdict == generation.Unconfirmed:
			f.stale.Store(f.old)
		default:
			old = f.old
		}
	}
	absent, allowed := c.mayHaveFound(found)
	switch life := found.Life; {
	case found.Finding == layer.Invalidated:
		f.missCause = Invalidated
	case found.Finding == layer.Damaged:
		f.missCause = Damaged
	case found.Finding == layer.Nothing || !allowed || old != nil && life.Written <= old.Written+sameEntry && life.Fresh <= old.Fresh+sameEntry:
	default:
		it := c.newItem(&f.who, life, &found.Basis, found.Absent)
		it.Content.absent = absent
		if f.made[0] != nil {
			t.core.Local.Release(&f.made[0].Entry)
		}
		var err error
		if f.made[0] = it; !found.Absent {
			it.Content.value, err = t.decode(found.Payload)
		}
		if err == nil && !t.rejects(it) {
			t.put(it)
			return it, Remote
		}
		f.missCause = Damaged
		f.record.Reject()
	}
	return old, Local
}

func isFinished[K comparable, V any](f *flight[K, V]) bool { return f.finished }

// giveUp ends some of the chunk's flights, and their leases. Their callers go round again.
func (ch *chunk[K, V]) giveUp(ctx context.Context, flights []*flight[K, V]) {
	for _, f := range flights {
		defer f.finish(tryAgain, outcome[K, V]{})
	}
	if len(flights) > 0 {
		ch.session.Abandon(ctx, recordsOf(flights))
	}
}

// close ends all that is left of the chunk, and empties it.
func (ch *chunk[K, V]) close(ctx context.Context) {
	left := *ch
	*ch = chunk[K, V]{}
	if left.giveUp(ctx, slices.DeleteFunc(left.flights, isFinished)); left.session != nil {
		left.session.Close()
	}
}

func closeAll[K comparable, V any](ctx context.Context, chunks []chunk[K, V]) {
	for i := range chunks {
		chunks[i].close(ctx)
	}
}
