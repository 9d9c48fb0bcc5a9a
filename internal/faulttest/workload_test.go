package faulttest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// The workload is four instances of a shop. Two run the next version of every entity, as in a rolling deploy.
const (
	instances      = 4
	readersEach    = 2
	hotIDs         = 24
	tagCount       = 6
	readEvery      = 6 * time.Millisecond  // on average, for each reader
	writeEvery     = 60 * time.Millisecond // and for each instance's writer
	shopStaleness  = 400 * time.Millisecond
	shopTimeout    = 400 * time.Millisecond
	strictEntity   = "price" // has AlwaysCheck
	writtenEntity  = "setting"
	shopLocalBytes = 512 << 10 // the cold ids fill it, so the local tier evicts too
)

var (
	tenants     = []string{"a", "b"}
	locales     = []string{"de", "fr"}
	entityNames = []string{"product", "page", strictEntity, writtenEntity}
)

// A flaw takes a guard away from outside the cache, to show that the checker notices.
type flaw struct {
	breaks string // the promise; the run ends at its first breach

	detachedReads bool // a page reads without its loader's context, so it inherits nothing
	hiddenLocale  bool // the locale reaches loaders unseen, and is in no key
}

// A shop is the running workload.
type shop struct {
	*history
	flaw
	tenant, locale *keyspace.Dimension
	members        []*member
	stop           func()
	probes         int
}

// A member is one instance.
type member struct {
	*shop
	index, version int
	cache          *cache.Cache
	entities       map[string]*cache.Entity[int, Value]
	probe          *cache.Entity[int, int] // a value is the index of the instance that loaded it
	undelivered    chan *invalidation
}

type localeKey struct{}

// openShop starts the workload, with an instance on each backend that open gives.
func openShop(t *testing.T, seed uint64, f flaw, open func() backend.Backend) *shop {
	t.Helper()
	s := &shop{
		history: newHistory(shopStaleness), flaw: f,
		tenant: keyspace.NewDimension("tenant", nil), locale: keyspace.NewDimension("locale", nil),
	}
	for i := range instances {
		s.members = append(s.members, s.newMember(t, i, open()))
	}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	s.stop = func() { cancel(); workers.Wait() }
	t.Cleanup(s.stop)
	stream := uint64(0)
	repeat := func(every time.Duration, step func(*rand.Rand)) {
		if stream++; *soak > 0 {
			every *= soakSlowdown
		}
		r := rand.New(rand.NewPCG(seed, stream))
		workers.Go(func() {
			for ctx.Err() == nil {
				step(r)
				rest(time.Duration(1 + r.Int64N(int64(2*every))))
			}
		})
	}
	for _, m := range s.members {
		for range readersEach {
			repeat(readEvery, m.read)
		}
		repeat(writeEvery, func(r *rand.Rand) {
			if err := m.write(r); err != nil {
				t.Errorf("an invalidation failed: %v", err)
			}
		})
		workers.Go(func() { m.noteDeliveries(ctx) })
	}
	return s
}

// rest sleeps for d, and far longer if it wakes late. A workload that saturated the process would
// keep every breaker open, and test nothing else.
func rest(d time.Duration) {
	late := timed(func() { time.Sleep(d) }) - d
	time.Sleep(min(20*(late-2*time.Millisecond), 2*time.Second))
}

func (s *shop) newMember(t *testing.T, index int, b backend.Backend) *member {
	c, err := cache.New(cache.Config{
		Service: "shop", Backend: b, MaxStaleness: shopStaleness, BackendTimeout: shopTimeout,
		LocalBytes: shopLocalBytes, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = c.Close() }) // a failed test may leave a queue
	m := &member{
		shop: s, index: index, version: 1 + index/2, cache: c,
		entities: map[string]*cache.Entity[int, Value]{}, undelivered: make(chan *invalidation, 1<<14),
	}
	for _, name := range entityNames {
		spec := cache.Spec[int, Value]{
			Name: name, Version: m.version, TTL: 20 * time.Second, AlwaysCheck: name == strictEntity,
			Scope: []*keyspace.Dimension{s.tenant}, Vary: []*keyspace.Dimension{s.locale},
			Load: func(ctx context.Context, id int) (Value, error) { return m.load(ctx, name, id) },
		}
		switch name {
		case "page": // so that expired entries and background refreshes take part
			spec.TTL, spec.StaleWhileRevalidate = time.Second, 10*time.Second
		case writtenEntity:
			spec.StoreOnSecondUse = true
		case strictEntity:
			spec.LoadMany = func(ctx context.Context, ids []int) (map[int]Value, error) {
				values := map[int]Value{}
				for _, id := range ids {
					values[id] = Value{m.origin(ctx, name, id)}
				}
				return values, nil
			}
		}
		if s.hiddenLocale {
			spec.Vary = nil
		}
		m.entities[name], err = cache.Define(c, spec)
		must(t, err)
	}
	m.probe, err = cache.Define(c, cache.Spec[int, int]{
		Name: "probe", TTL: time.Minute, Load: func(context.Context, int) (int, error) { return index, nil },
	})
	must(t, err)
	return m
}

func (s *shop) context(tenant, locale string) context.Context {
	ctx := context.WithValue(context.Background(), localeKey{}, locale)
	return s.locale.With(s.tenant.With(ctx, tenant), locale)
}

func (m *member) origin(ctx context.Context, entity string, id int) Origin {
	tenant, _ := m.tenant.Value(ctx)
	locale, _ := ctx.Value(localeKey{}).(string)
	return Origin{Entity: entity, Version: m.version, Tenant: tenant, Locale: locale, ID: id, Began: m.now()}
}

func tagName(n int) string { return fmt.Sprint("tag-", n%tagCount) }

// load takes a moment, so that invalidations overlap it. A page shows two products, and some
// show a price, or another page. Products and pages name a tag at the very end.
func (m *member) load(ctx context.Context, entity string, id int) (Value, error) {
	own := m.origin(ctx, entity, id)
	value := Value{own}
	time.Sleep(time.Duration(1+id%4*id%7) * 2 * time.Millisecond)
	if entity == "page" {
		inner := ctx
		if m.detachedReads {
			inner = m.context(own.Tenant, own.Locale)
		}
		parts, err := m.entities["product"].GetMany(inner, []int{id, (id + 7) % hotIDs})
		if err == nil && id%4 == 0 {
			parts[-1], err = m.entities[strictEntity].Get(inner, id)
		} else if err == nil && id%4 == 3 {
			parts[-1], err = m.entities["page"].Get(inner, id-1)
		}
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			value = append(value, part...)
		}
	}
	if entity == "page" || entity == "product" {
		value[0].Tag = tagName(id)
		cache.Tag(ctx, value[0].Tag)
	}
	return value, nil
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// hotID favours low ids, so that readers and writers meet.
func hotID(r *rand.Rand) int { return r.IntN(1 + r.IntN(hotIDs)) }

func (m *member) read(r *rand.Rand) {
	asked := Origin{Entity: pick(r, entityNames), Version: m.version, Tenant: pick(r, tenants), Locale: pick(r, locales), ID: hotID(r)}
	kind := r.IntN(20)
	if kind == 0 { // keys that never repeat, to show a leak
		asked.Entity, asked.Tenant, asked.ID = "product", fmt.Sprint("passing-", r.Uint32()), hotIDs+r.IntN(1<<30)
	}
	ctx, e, start := m.context(asked.Tenant, asked.Locale), m.entities[asked.Entity], m.now()
	switch kind {
	case 1, 2:
		ids := []int{asked.ID, hotID(r), hotID(r)}
		values, err := e.GetMany(ctx, ids)
		for _, asked.ID = range ids {
			m.addRead(read{m.index, asked, start, values[asked.ID], err})
		}
	case 3:
		if value, ok, err := e.Peek(ctx, asked.ID); ok || err != nil {
			m.addRead(read{m.index, asked, start, value, err})
		}
	default:
		value, err := e.Get(ctx, asked.ID)
		m.addRead(read{m.index, asked, start, value, err})
	}
}

// write makes one invalidation, and often reads the record at once.
func (m *member) write(r *rand.Rand) error {
	o := Origin{Entity: pick(r, entityNames), Version: m.version, Tenant: pick(r, tenants), Locale: pick(r, locales), ID: hotID(r)}
	if o.Entity == writtenEntity {
		o.ID = o.ID/instances*instances + m.index // Set is for a record's only writer
	}
	ctx, e := m.context(o.Tenant, o.Locale), m.entities[o.Entity]
	inv := &invalidation{instance: m.index, version: m.version, start: m.now()}
	what := o.record()
	var err error
	switch n := r.IntN(500); {
	case n < 1:
		what, err = target{}, m.cache.InvalidateAll(ctx)
	case n < 4:
		what, err = target{entity: o.Entity}, e.InvalidateAll(ctx)
	case n < 7:
		what, err = target{tenant: o.Tenant}, m.cache.InvalidateScope(ctx, m.tenant, o.Tenant)
	case n < 40:
		what, err = target{tag: tagName(o.ID)}, m.cache.InvalidateTags(ctx, tagName(o.ID))
	case o.Entity == writtenEntity:
		written := o
		written.Began, written.Written = inv.start, true
		err = e.Set(ctx, o.ID, Value{written})
	default:
		err = e.Invalidate(ctx, o.ID)
	}
	inv.end = m.now()
	switch inv.delivered = inv.end; {
	case errors.Is(err, cache.ErrQueued):
		inv.delivered = never
		defer func() { m.undelivered <- inv }()
	case err != nil:
		return err
	}
	m.addInvalidation(what, inv)

	if r.IntN(2) == 0 {
		time.Sleep(time.Nanosecond) // in a bubble, the read would otherwise start at the same moment
		start := m.now()
		value, err := e.Get(ctx, o.ID)
		m.addRead(read{m.index, o, start, value, err})
	}
	return nil
}

// noteDeliveries records when queued invalidations have reached the backend. P2 counts from then.
func (m *member) noteDeliveries(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case inv := <-m.undelivered:
			if m.cache.Drain(ctx) == nil {
				m.locked(func() { inv.delivered = m.now() })
			}
		}
	}
}

// served counts the workload's reads that each tier has answered.
func (s *shop) served() (local, shared uint64) {
	for _, m := range s.members {
		for _, name := range entityNames {
			reads := m.cache.Stats().Entities[name].Reads
			local, shared = local+reads.L1, shared+reads.L2
		}
	}
	return local, shared
}

// awaitHealth waits until one load serves every instance. Then no breaker is open, and no queue holds anything.
func (s *shop) awaitHealth(t *testing.T, after string) {
	t.Helper()
	if s.breaks != "" {
		return // flawed instances may never agree again
	}
	eventually(t, "recovery after "+after, func() bool {
		s.probes++
		for _, m := range s.members {
			loader, err := m.probe.Get(t.Context(), s.probes)
			must(t, err)
			if loader != 0 {
				return false
			}
		}
		return true
	})
}
