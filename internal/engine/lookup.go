package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// sameEntry is how far apart two readings of one entry's deadline can be: the backend has it in
// milliseconds of wall-clock time.
const sameEntry = 2 * time.Millisecond

// peekLocal returns the local item with that identity, valid or not, or nil. It counts no use of it.
func (c *call[K, V]) peekLocal(who *identity[K]) *item[K, V] {
	it := local.Peek(c.t.Core.Local, &c.t.owner, who.hash)
	if !matches(it, who, c.variant.Values) {
		return nil
	}
	return it
}

// findLocal is peekLocal for an item that the call may have.
func (c *call[K, V]) findLocal(who *identity[K]) *item[K, V] {
	it := c.peekLocal(who)
	if it == nil || !c.mayHave(&it.Basis, it.Content.premises) {
		return nil
	}
	return it
}

// serveLocal serves wants from the local tier. Entries that only lack a recent check share one round trip.
func (c *call[K, V]) serveLocal(s *layer.Session, wants []want[K, V]) {
	core := c.t.Core
	var unsure []int
	var bases []*generation.Basis
	for i := range wants {
		w := &wants[i]
		if w.done {
			continue
		}
		w.old = c.findLocal(&w.who)
		switch {
		case w.old == nil || c.mode == instance.ModeShadow || !c.acceptable(w.old, c.now()):
		case !c.underAlwaysCheck && core.Local.Valid(&w.old.Entry, c.now()):
			if !c.t.rejects(w.old) {
				c.serve(w, w.old, Local, false)
			}
		case s.WorthChecking(&w.old.Basis):
			unsure = append(unsure, i)
			bases = append(bases, &w.old.Basis)
		}
	}
	if len(unsure) > 0 {
		s.Recheck(c.ctx, bases...)
	}
	for _, i := range unsure {
		if w := &wants[i]; s.Judge(&w.old.Basis) == generation.Valid && !c.t.rejects(w.old) {
			c.serve(w, w.old, Local, true)
		}
	}
}

// A search looks for one entry in both tiers.
type search[K comparable, V any] struct {
	who     identity[K]
	session *layer.Session
	records [1]*layer.Record
	old     *item[K, V] // what the local tier held
	fetched *item[K, V] // from the backend; whoever began the search releases it

	stale      atomic.Pointer[item[K, V]] // an entry that is too old to serve, but may stand in for the load
	staleValid bool                       // it is known to be valid
	miss       Miss
	missNote   metrics.Note // says more, for the statistics
	changed    *ambient.Key // whose value keeps the caller from the entry that there is, if that is why it missed
}

func (se *search[K, V]) record() *layer.Record { return se.records[0] }

// beginSearch adds the record of w to s. If the limits on new keys might keep its result from being stored, the
// lookup must leave nothing in the backend, and askedFor says whether StoreOnSecondUse would let it in.
func (c *call[K, V]) beginSearch(
	se *search[K, V], s *layer.Session, w *want[K, V], subject layer.Subject,
) (askedFor bool) {
	t := c.t
	se.who, se.session = w.who, s
	// A flight that has ended since the caller looked has left its result in the local tier.
	se.old = cmp.Or(c.findLocal(&w.who), w.old)
	if se.old == nil && c.purpose != Warming && (t.StoreOnSecondUse || t.newKeys != nil) {
		askedFor = !t.StoreOnSecondUse || !c.req.Peek && t.Core.AskedFor().Put(w.who.hash, 0)
		subject.NotAdmitted = !askedFor || t.newKeys != nil
	}
	se.records[0] = s.Add(subject)
	if se.old != nil {
		s.Hint(se.record(), &se.old.Basis)
	}
	return askedFor
}

// admit comes after a miss, and lets the result be stored if the key is not new or the limits allow it.
func (b *batch[K, V]) admit(f *flight[K, V]) {
	r := f.record()
	if t := r.Treatment(); t.NotAdmitted && (r.Exists() || f.askedFor && b.t.newKeys.Allow()) {
		r.SetTreatment(layer.Treatment{NoLease: t.NoLease})
	}
}

// serveFromTiers reads the entries of one chunk's flights from the backend, and finishes the flights
// that either tier has an acceptable entry for.
func (b *batch[K, V]) serveFromTiers(ctx context.Context, chunk flights[K, V]) {
	s := chunk[0].session
	var claimed flights[K, V]
	found := s.Lookup(ctx, chunk.records())
	for i, f := range chunk {
		it, source := b.newest(&f.search, &found[i])
		acceptable := b.acceptable(it, b.now())
		switch {
		case b.mode == instance.ModeShadow && (!acceptable || !b.terms(it).Uncounted):
			b.countInShadow(f, it, source, acceptable)
			f.stale.Store(nil) // the flight goes on to the loader, and no old entry may stand in for that
		case acceptable:
			if f.missed {
				claimed = append(claimed, f)
			}
			f.finish(takeOutcome, outcome[K, V]{item: it, source: source, spent: s.Spent()})
		default:
			f.staleValid = it != nil
			if it != nil {
				f.stale.Store(it)
			}
			if !f.missed && b.purpose != refreshing {
				b.t.Meter.Misses[f.miss].Add(1)
			}
			f.missed = true
		}
	}
	if len(claimed) > 0 {
		s.Abandon(ctx, claimed.records())
	}
}

// newest returns the later of the valid entries, local and remote, that a search has found. It notes why the
// read misses if that will not do. If there is none, it sets se.stale to a local one that may yet stand in for a load.
func (c *call[K, V]) newest(se *search[K, V], found *layer.Found) (it *item[K, V], from Source) {
	se.miss = metrics.Absent
	se.stale.Store(nil)
	if se.old != nil {
		verdict := se.session.Judge(&se.old.Basis)
		switch {
		case verdict == generation.Invalid || verdict == generation.Doubtful:
			se.miss = metrics.Invalidated
		case c.t.rejects(se.old):
			se.miss = metrics.Damaged
		case verdict == generation.Unconfirmed:
			se.stale.Store(se.old)
		default:
			it, from = se.old, Local
		}
	}
	switch life := found.Life; {
	case found.Finding == layer.Nothing:
	case found.Finding == layer.Invalidated:
		se.miss = metrics.Invalidated
	case found.Finding == layer.Damaged:
		se.miss = metrics.Damaged
	case it != nil && life.Written <= it.Written+sameEntry && life.Fresh <= it.Fresh+sameEntry:
	default:
		if c.fetch(se, found) {
			it, from = se.fetched, Remote
		}
	}
	se.missNote = c.explainMiss(se, it, found)
	switch se.missNote.Reason {
	case metrics.TTLEnded:
		se.miss = metrics.Expired
	case metrics.Declined:
		se.miss = metrics.Absent
	}
	return it, from
}

// fetch makes se.fetched from a valid entry of the backend, and puts it in the local tier.
// It returns false if the call may not have the entry, or the entry is damaged.
func (c *call[K, V]) fetch(se *search[K, V], found *layer.Found) bool {
	t := c.t
	premises, known := bySet, true
	if !slices.Contains(found.Premises, setPremise) {
		premises, known = t.ContextKeys.Restore(found.Premises)
	}
	if !known || !c.mayHave(&found.Basis, premises) {
		return false
	}
	it := c.newItem(&se.who, found.Life, &found.Basis, found.Absent)
	it.Content.premises = premises
	release(t.Core, se.fetched)
	se.fetched = it
	var err error
	if !found.Absent {
		it.Content.value, err = t.decode(found.Payload)
	}
	if err != nil || t.rejects(it) {
		se.miss = metrics.Damaged
		se.record().Reject()
		return false
	}
	t.put(it)
	return true
}

// peek serves what the tiers have, and loads nothing. So it needs no flight.
func (c *call[K, V]) peek(wants []want[K, V]) {
	for len(wants) > 0 {
		c.peekChunk(nextChunk(&wants))
	}
}

func (c *call[K, V]) peekChunk(ch chunk[K, V]) {
	s := c.open(ch.size, ch.spent)
	defer s.Close()
	c.serveLocal(s, ch.wants)
	var records []*layer.Record
	searches := make([]search[K, V], len(ch.wants))
	for i := range ch.wants {
		w := &ch.wants[i]
		if w.done || !c.mayGoOn(w) {
			continue
		}
		if subject, err := c.knownSubject(w.id); err != nil {
			c.fail(w, err)
		} else {
			c.beginSearch(&searches[i], s, w, subject)
			records = append(records, searches[i].record())
		}
	}
	if len(records) == 0 {
		return
	}
	found := s.Lookup(c.ctx, records)
	for i := range searches {
		w, se := &ch.wants[i], &searches[i]
		if se.session == nil {
			continue
		}
		if it, source := c.newest(se, &found[0]); c.acceptable(it, c.now()) {
			c.serve(w, it, source, true)
		} else if c.mayGoOn(w) && !c.many { // a batch goes on to load what it has missed
			c.t.Meter.Misses[se.miss].Add(1)
			c.env.Running().Doubt() // nothing is invalidated when an entry appears
		}
		release(c.t.Core, se.fetched)
		found = found[1:]
	}
}
