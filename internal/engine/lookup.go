package engine

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/tiers"
)

// sameEntry is how far apart two readings of one entry's deadline can be: the backend has it in
// milliseconds of wall-clock time.
const sameEntry = 2 * time.Millisecond

// A batch takes the flights that one round of a call leads through the backend and the loader.
// It belongs to the caller's goroutine until launch, and then to the one that fills it.
type batch[K comparable, V any] struct {
	*call[K, V]
	chunks   []*chunk[K, V]
	launched bool
	hurry    chan struct{} // signalled when a caller joins that cannot wait as long

	first     chunk[K, V] // most batches have no other
	chunkRoom [1]*chunk[K, V]
}

// A chunk is a part of a batch that has one session.
type chunk[K comparable, V any] struct {
	session *tiers.Session  // nil until it is needed
	flights []*flight[K, V] // that are not finished
	size    int
	spent   time.Duration // of the budget, before the session
}

func (b *batch[K, V]) addChunk(wants []*want[K, V]) *chunk[K, V] {
	ch := &b.first
	if b.chunks == nil {
		b.chunks = b.chunkRoom[:0]
	} else {
		ch = new(chunk[K, V])
	}
	ch.size = len(wants)
	for _, w := range wants {
		ch.spent = max(ch.spent, w.spent)
	}
	b.chunks = append(b.chunks, ch)
	return ch
}

func (b *batch[K, V]) session(ch *chunk[K, V]) *tiers.Session {
	if ch.session == nil {
		ch.session = b.open(ch.size, ch.spent)
	}
	return ch.session
}

func recordsOf[K comparable, V any](flights []*flight[K, V]) []*tiers.Record {
	records := make([]*tiers.Record, len(flights))
	for i, f := range flights {
		records[i] = &f.record
	}
	return records
}

// lookUp finishes the chunk's flights that a tier can answer, and readies the others for their load.
func (b *batch[K, V]) lookUp(ch *chunk[K, V]) {
	if len(ch.flights) == 0 {
		return
	}
	if b.serveFromTiers(b.ctx, ch, ch.flights); b.req.Peek || b.ctx.Err() != nil {
		b.giveUp(b.ctx, ch)
	}
	for _, f := range ch.flights {
		if b.admit(f); b.hurry == nil {
			b.hurry = make(chan struct{}, 1)
		}
		var whole bool
		f.id, _, whole = b.t.ids.Own(f.id)
		if f.sharesID = !whole; !b.t.ids.ByText() {
			f.who.id = f.id
		}
		shard := b.t.shard(f.key)
		shard.mu.Lock()
		f.hurry = b.hurry
		shard.mu.Unlock()
	}
}

// serveFromTiers reads the entries of some of the chunk's flights from the backend. It finishes
// the flights that either tier has an acceptable entry for, and takes them out of the chunk.
func (b *batch[K, V]) serveFromTiers(ctx context.Context, ch *chunk[K, V], flights []*flight[K, V]) {
	defer ch.dropFinished()
	var claimed []*flight[K, V]
	for i, found := range ch.session.Lookup(ctx, recordsOf(flights)) {
		f := flights[i]
		it, source := b.newest(ch.session, f, &found)
		if it != nil && b.acceptable(it, b.t.core.Mirror.Now()) {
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
		if !f.missed && !b.probe && !b.background {
			b.t.meter.misses[f.missCause].Add(1)
		}
		f.missed = true
	}
	if len(claimed) > 0 {
		ch.session.Abandon(ctx, recordsOf(claimed))
	}
}

// newest returns the later of the flight's valid entries, local and remote. If there is none, it
// sets f.missCause, and f.stale if the local one may yet stand in for a failed load.
func (b *batch[K, V]) newest(s *tiers.Session, f *flight[K, V], found *tiers.Found) (*item[K, V], Source) {
	t := b.t
	f.missCause = Absent
	f.stale.Store(nil)
	var old *item[K, V]
	if f.old != nil {
		switch verdict := s.Judge(&f.old.Basis); {
		case verdict == generation.Invalid || verdict == generation.Doubtful:
			f.missCause = Invalidated
		case t.rejects(f.old):
			f.missCause = Damaged
		case verdict == generation.Unconfirmed:
			f.stale.Store(f.old)
		default:
			old = f.old
		}
	}
	switch life := found.Life; {
	case found.Finding == tiers.Invalidated:
		f.missCause = Invalidated
	case found.Finding == tiers.Damaged:
		f.missCause = Damaged
	case found.Finding == tiers.Nothing || old != nil && life.Written <= old.Written+sameEntry && life.Fresh <= old.Fresh+sameEntry:
	default:
		it := b.newItem(&f.who, life, &found.Basis, found.Absent)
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

func (ch *chunk[K, V]) dropFinished() {
	ch.flights = slices.DeleteFunc(ch.flights, func(f *flight[K, V]) bool { return f.finished })
}

// giveUp ends the flights that are left in ch, and their leases. Their callers go round again.
func (b *batch[K, V]) giveUp(ctx context.Context, ch *chunk[K, V]) {
	if ch.dropFinished(); len(ch.flights) > 0 {
		flights := ch.flights
		ch.flights = nil
		defer func() {
			for _, f := range flights {
				f.finish(tryAgain, outcome[K, V]{})
			}
		}()
		b.session(ch).Abandon(ctx, recordsOf(flights))
	}
}

// close ends all that is left of the batch.
func (b *batch[K, V]) close(ctx context.Context) {
	for _, ch := range b.chunks {
		if b.giveUp(ctx, ch); ch.session != nil {
			ch.session.Close()
		}
	}
}
