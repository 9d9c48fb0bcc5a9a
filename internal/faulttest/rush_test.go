package faulttest

import (
	"math/rand/v2"
	"sync"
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
		must(t, writer.invalidate(target{entity: cappedEntity}, func() error { return writer.invalidateEntity(ctx, cappedEntity) }))
		for _, m := range s.members {
			startRead(m, slowEntity, 0)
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
