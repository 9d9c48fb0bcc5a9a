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
