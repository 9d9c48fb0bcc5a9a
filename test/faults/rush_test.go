package faults

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// rush has all the instances want the same entries at once, while the backend is healthy. The
// steady workload is too thin for that, and it is where instances can come to wait for each other.
func (s *shop) rush(t *testing.T, r *rand.Rand) {
	const writes, writeEvery = 24, slowLoad / 3
	variant := Origin{Tenant: pick(r, tenants), Locale: pick(r, locales)}
	ctx := s.context(variant.Tenant, variant.Locale)
	var readers sync.WaitGroup
	defer readers.Wait()
	startRead := func(m *member, entity string, id int) {
		asked := variant
		asked.Entity, asked.ID = entity, id
		readers.Go(func() { m.readOne(ctx, asked) })
	}
	for range writes {
		// The report shows product 0, so each of its loads is invalidated before it ends.
		writer := pick(r, s.members)
		must(t, writer.invalidate(target{entity: "product", tenant: variant.Tenant, record: true}, func() error {
			return writer.invalidateRecord(ctx, "product", 0)
		}))
		// The other report is invalidated itself, so each of its loads has a lease of another name.
		writer.invalidateOne(ctx, t, Origin{Entity: slowEntity, Tenant: variant.Tenant, ID: hotIDs})
		must(t, writer.invalidate(target{entity: cappedEntity}, func() error { return writer.invalidateEntity(ctx, cappedEntity) }))
		for _, m := range s.members {
			startRead(m, slowEntity, 0)
			startRead(m, slowEntity, hotIDs)
			startRead(m, httpEntity, hotID(r))
			for _, id := range r.Perm(4) {
				startRead(m, cappedEntity, id)
			}
		}
		rest(writeEvery)
	}
	time.Sleep(slowLoad)
}

// crossReads has two instances each load a category that reads another, while the other instance has
// that one waiting for its only turn.
func (s *shop) crossReads(r *rand.Rand) {
	first := 4 * (hotIDs + r.IntN(1<<20))
	var readers sync.WaitGroup
	for i, ids := range [][]int{{first + 1, first + 2}, {first + 3, first}} {
		for place, id := range ids {
			readers.Go(func() {
				time.Sleep(time.Duration(place) * 100 * time.Microsecond)
				asked := Origin{Entity: cappedEntity, Tenant: tenants[0], Locale: locales[0], ID: id}
				s.members[i].readOne(s.context(asked.Tenant, asked.Locale), asked)
			})
		}
	}
	readers.Wait()
}

// revisit has the other instance of its version store a new view. When that has expired, it
// revalidates the view, and invalidates one of its products meanwhile.
func (m *member) revisit(r *rand.Rand) error {
	view := Origin{Entity: httpEntity, Tenant: pick(r, tenants), Locale: locales[0], ID: hotIDs + r.IntN(1<<20)}
	product, ctx := view, m.context(view.Tenant, view.Locale)
	product.Entity = "product"
	m.members[m.index^1].readOne(ctx, view)
	time.Sleep(shopStaleness + time.Millisecond)
	var reader sync.WaitGroup
	reader.Go(func() { m.readOne(ctx, view) })
	time.Sleep(time.Duration(r.Int64N(int64(10 * time.Millisecond))))
	err := m.invalidate(product.record(), func() error { return m.invalidateRecord(ctx, product.Entity, product.ID) })
	reader.Wait()
	time.Sleep(time.Nanosecond) // in a bubble, the read would otherwise start at the same moment
	m.readOne(ctx, view)
	return err
}

// coldRecord returns a record that the steady workload leaves alone, as it does those just after it.
func coldRecord(r *rand.Rand, entity string) Origin {
	return Origin{Entity: entity, Tenant: pick(r, tenants), Locale: pick(r, locales), ID: 2*hotIDs + r.IntN(1<<20)}
}

// stallKey marks the context of a read whose load takes longer by stall.
type stallKey struct{}

const stall = (ampleTime + slowestRead) / 2

// waitForAStalledLoad has one instance hold a lease for longer than a caller on another can wait.
func (s *shop) waitForAStalledLoad(asked Origin) {
	ctx := s.context(asked.Tenant, asked.Locale)
	var holder sync.WaitGroup
	defer holder.Wait()
	holder.Go(func() { s.members[0].readOne(context.WithValue(ctx, stallKey{}, true), asked) })
	time.Sleep(5 * simulatedTrip)
	limited, cancel := context.WithTimeout(ctx, ampleTime)
	defer cancel()
	s.members[1].readOne(limited, asked)
}

// readInAHurry has the instance that gets no pushes read records that were invalidated over
// MaxStaleness ago, with too little time to ask the backend. Some of the loads fail, and since
// that is no outage, the old entries may not stand in.
func (s *shop) readInAHurry(t *testing.T, first Origin) {
	reader, writer, ctx := s.members[instances-1], s.members[0], s.context(first.Tenant, first.Locale)
	forSeveral(first, func(asked Origin) {
		for range 3 { // the loader is flaky
			reader.readOne(ctx, asked)
		}
		time.Sleep(time.Nanosecond) // in a bubble, the load could otherwise have begun at the same moment
		writer.invalidateOne(ctx, t, asked)
		time.Sleep(shopStaleness + time.Millisecond)
		hurried, cancel := context.WithTimeout(ctx, simulatedTrip*3/2)
		defer cancel()
		reader.readOne(hurried, asked)
	})
}

// revalidateWithoutAClaim has an instance find an expired view valid. One of its products is then
// invalidated, the claim fails, and the handler answers 304. The next read may not get that view.
// It reports whether it came to that: the steady workload invalidates some of its views first, and at times all.
func (s *shop) revalidateWithoutAClaim(t *testing.T, first Origin) bool {
	var revalidated atomic.Bool
	ctx := s.context(first.Tenant, first.Locale)
	// Another instance stores them: an own copy would be too old to rest on without the backend.
	forSeveral(first, func(view Origin) { s.members[view.ID%instances^1].readOne(ctx, view) })
	time.Sleep(shopStaleness + time.Millisecond)
	s.disturb(func() {
		forSeveral(first, func(view Origin) {
			m, product := s.members[view.ID%instances], view
			product.Entity = "product"
			start := s.now()
			value := m.readOne(context.WithValue(ctx, beforeFailingKey{}, sync.OnceFunc(func() {
				time.Sleep(3 * simulatedTrip) // until the other lookups are done, which a failure would cut off
				m.invalidateOne(ctx, t, product)
			})), view)
			if len(value) > 0 && value[0].Began < start {
				revalidated.Store(true)
			}
			time.Sleep(time.Nanosecond) // in a bubble, the read would otherwise start at the same moment
			m.readOne(ctx, view)
		})
		s.awaitHealth(t, "lost claims")
	})
	return revalidated.Load()
}

// forSeveral runs f for first and the records just after it, all at once.
func forSeveral(first Origin, f func(Origin)) {
	var all sync.WaitGroup
	for i := range 2 * tagCount {
		o := first
		o.ID += i
		all.Go(func() { f(o) })
	}
	all.Wait()
}

func (m *member) invalidateOne(ctx context.Context, t *testing.T, o Origin) {
	if err := m.invalidate(o.record(), func() error { return m.invalidateRecord(ctx, o.Entity, o.ID) }); err != nil {
		t.Errorf("an invalidation failed: %v", err)
	}
}
