package faults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/layer/remote"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The workload is four instances of a shop. Two run the next version of every entity, as in a rolling deploy.
// The last has its backend inside a wrapper that passes on no pushes. In a simulation with an even
// seed, it shares its backend with another cache instead.
const (
	instances      = 4
	readersEach    = 2
	hotIDs         = 24
	tagCount       = 6
	readEvery      = 6 * time.Millisecond  // on average, for each reader
	writeEvery     = 60 * time.Millisecond // and for each instance's writer
	shopStaleness  = 400 * time.Millisecond
	shopTimeout    = 400 * time.Millisecond
	shopLocalBytes = 512 << 10 // the cold ids fill it, so the local tier evicts too
)

var (
	tenants = []string{"a", "b"}
	locales = []string{"de", "fr"}
)

// A flaw takes a guard away from outside the cache, to show that the checker notices.
type flaw struct {
	breaks string // the promise; the run ends at its first breach

	detachedReads  bool // a page reads without its loader's context, so it inherits nothing
	hiddenLocale   bool // the locale is in no key, and is declared harmless
	capturedCaller bool // an account's loader reads its caller's context, and not the one that it is given
}

// A shop is the running workload.
type shop struct {
	*history
	flaw
	writes         *ledger
	tenant, locale *keyspace.Dimension
	members        []*member
	stop           func()
	probes         int
	revalidations  atomic.Int64
}

// A member is one instance.
type member struct {
	*shop
	index, version int
	cache          *cache.Cache
	entities       map[string]*cache.Entity[int, Value]
	views          *httpcache.Middleware
	flakes         atomic.Int64            // loads of flakyEntity
	probe          *cache.Entity[int, int] // a value is the index of the instance that loaded it
	undelivered    chan *invalidation
}

// The application's own context values, from which the dimensions are read unless With has set them.
type (
	tenantKey struct{}
	localeKey struct{}
)

func dimensionFrom[Key comparable](name string, key Key) *keyspace.Dimension {
	return keyspace.NewDimension(name, &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
		value, ok := ctx.Value(key).(string)
		return value, ok
	}})
}

// A pooledContext is given to another tenant's request as soon as its call has returned, as frameworks do.
type pooledContext struct {
	context.Context
	asked atomic.Pointer[Origin]
}

func (c *pooledContext) Value(key any) any {
	switch key {
	case tenantKey{}:
		return c.asked.Load().Tenant
	case localeKey{}:
		return c.asked.Load().Locale
	}
	return c.Context.Value(key)
}

// wrapped hides b's Listen, as a wrapper for logging might. Someone else listens, so b goes on
// saying that it watches keys. It passes on what P9 needs.
func wrapped(b backend.Backend) backend.Backend {
	if pusher, ok := b.(backend.Pusher); ok {
		pusher.Listen(mute{})
	}
	if replicated, ok := b.(backend.Replicated); ok {
		return struct{ backend.Replicated }{replicated}
	}
	return struct{ backend.Backend }{b}
}

// openShop starts the workload, with an instance on each backend that the stage opens.
func openShop(t *testing.T, seed uint64, f flaw, st *stage) *shop {
	t.Helper()
	s := &shop{
		history: newHistory(shopStaleness, st.simulated), flaw: f, writes: st.writes,
		tenant: dimensionFrom("tenant", tenantKey{}), locale: dimensionFrom("locale", localeKey{}),
	}
	for i := range instances {
		switch b := st.open(); {
		case i < instances-1:
			s.members = append(s.members, s.newMember(t, i, b))
		case st.simulated && seed%2 == 0:
			s.members = append(s.members, s.newMember(t, i, b))
			other, err := cache.New(cache.Config{Service: "other", Backend: b, Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			t.Cleanup(func() { _ = other.Close() })
		default:
			s.members = append(s.members, s.newMember(t, i, wrapped(b)))
		}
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
		for _, write := range []func(*rand.Rand) error{m.write, m.revisit} {
			repeat(writeEvery, func(r *rand.Rand) {
				if err := write(r); err != nil {
					t.Errorf("an invalidation failed: %v", err)
				}
			})
		}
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
	var unkeyed []string
	if s.hiddenLocale {
		unkeyed = append(unkeyed, "github.com/lamina/lamina/test/faults.localeKey")
	}
	c, err := cache.New(cache.Config{
		UnkeyedContextValues: unkeyed,
		Service:              "shop", Backend: b, MaxStaleness: shopStaleness, BackendTimeout: shopTimeout,
		LocalBytes: shopLocalBytes, Logger: slog.New(slog.DiscardHandler), Verify: s.writes.share(),
	})
	must(t, err)
	s.writes.follow(s.history, c)
	t.Cleanup(func() { _ = c.Close() }) // a failed test may leave a queue
	m := &member{
		shop: s, index: index, version: 1 + index/2, cache: c,
		entities: map[string]*cache.Entity[int, Value]{}, undelivered: make(chan *invalidation, 1<<14),
	}
	m.defineEntities(t)
	m.probe, err = cache.Define(c, cache.Spec[int, int]{
		Name: "probe", TTL: time.Minute, NoVerify: true, Load: func(context.Context, int) (int, error) { return index, nil },
	})
	must(t, err)
	return m
}

func (s *shop) context(tenant, locale string) context.Context {
	ctx := context.WithValue(context.Background(), localeKey{}, locale)
	return s.locale.With(s.tenant.With(ctx, tenant), locale)
}

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// hotID favours low ids, so that readers and writers meet.
func hotID(r *rand.Rand) int { return r.IntN(1 + r.IntN(hotIDs)) }

// read makes one call. Some have a context that is used again, and some a deadline that may be too short for a load.
func (m *member) read(r *rand.Rand) {
	asked := Origin{Entity: pick(r, entityNames), Tenant: pick(r, tenants), Locale: pick(r, locales), ID: hotID(r)}
	kind := r.IntN(20)
	if kind == 0 { // keys that never repeat, to show a leak
		asked.Entity, asked.Tenant, asked.ID = "product", fmt.Sprint("passing-", r.Uint32()), hotIDs+r.IntN(1<<30)
	}
	ctx := m.context(asked.Tenant, asked.Locale)
	if r.IntN(2) == 0 {
		pooled := &pooledContext{Context: context.Background()}
		pooled.asked.Store(new(asked))
		defer pooled.asked.Store(&Origin{Tenant: pick(r, tenants), Locale: pick(r, locales)})
		ctx = pooled
	}
	if r.IntN(4) == 0 {
		ctx, asked.Caller = withCaller(ctx, r)
	}
	if r.IntN(5) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(1+r.Int64N(int64(time.Millisecond)<<r.IntN(7))))
		defer cancel()
	}
	e, start := m.entities[asked.Entity], m.now()
	switch {
	case e != nil && (kind == 1 || kind == 2):
		ids := []int{asked.ID, hotID(r), hotID(r)}
		values, err := e.GetMany(ctx, ids)
		for _, asked.ID = range ids {
			m.noteRead(ctx, asked, start, values[asked.ID], err)
		}
	case e != nil && kind == 3:
		if value, ok, err := e.Peek(ctx, asked.ID); ok || err != nil {
			m.noteRead(ctx, asked, start, value, err)
		}
	default:
		m.readOne(ctx, asked)
	}
}

func (m *member) readOne(ctx context.Context, asked Origin) Value {
	start := m.now()
	value, err := m.get(ctx, asked.Entity, asked.ID)
	m.noteRead(ctx, asked, start, value, err)
	return value
}

// noteRead records a read that has just ended.
func (m *member) noteRead(ctx context.Context, asked Origin, start moment, value Value, err error) {
	deadline, ok := ctx.Deadline()
	asked.Version = m.versionOf(asked.Entity)
	m.addRead(read{
		instance: m.index, asked: asked, start: start, end: m.now(), value: value, err: err,
		overdue: ok && !time.Now().Before(deadline),
	})
}

// write makes one invalidation, and often reads the record at once.
func (m *member) write(r *rand.Rand) error {
	o := Origin{Entity: pick(r, entityNames), Version: m.version, Tenant: pick(r, tenants), Locale: pick(r, locales), ID: hotID(r)}
	if o.Entity == writtenEntity {
		o.ID = o.ID/instances*instances + m.index // Set is for a record's only writer
	}
	ctx := m.context(o.Tenant, o.Locale)
	var err error
	switch n := r.IntN(500); {
	case n < 1:
		err = m.invalidate(target{}, func() error { return m.cache.InvalidateAll(ctx) })
	case n < 4:
		err = m.invalidate(target{entity: o.Entity}, func() error { return m.invalidateEntity(ctx, o.Entity) })
	case n < 7:
		err = m.invalidate(target{tenant: o.Tenant}, func() error { return m.cache.InvalidateScope(ctx, m.tenant, o.Tenant) })
	case n < 40:
		err = m.invalidate(target{tag: tagName(o.ID)}, func() error { return m.cache.InvalidateTags(ctx, tagName(o.ID)) })
	case o.Entity == writtenEntity:
		err = m.invalidate(o.record(), func() error {
			written := o
			written.Began, written.Written = m.now(), true
			return m.entities[o.Entity].Set(ctx, o.ID, Value{written})
		})
	default:
		err = m.invalidate(o.record(), func() error { return m.invalidateRecord(ctx, o.Entity, o.ID) })
	}
	if err == nil && r.IntN(2) == 0 {
		time.Sleep(time.Nanosecond) // in a bubble, the read would otherwise start at the same moment
		m.readOne(ctx, o)
	}
	return err
}

// invalidate makes the call, and records that it has invalidated what.
func (m *member) invalidate(what target, call func() error) error {
	inv := &invalidation{instance: m.index, version: m.version, start: m.now()}
	m.writes.add(what, inv)
	err := call()
	inv.end = m.now()
	switch inv.delivered = inv.end; {
	case errors.Is(err, cache.ErrQueued):
		inv.delivered = never
		defer func() { m.undelivered <- inv }()
	case err != nil:
		return err
	}
	m.addInvalidation(what, inv)
	return nil
}

// noteDeliveries records when queued invalidations have reached the backend. P2 counts from then.
func (m *member) noteDeliveries(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case inv := <-m.undelivered:
			queued := []*invalidation{inv}
			for len(m.undelivered) > 0 {
				queued = append(queued, <-m.undelivered)
			}
			// The replicas need not have them, since this instance goes on running.
			if err := m.cache.Drain(ctx); err == nil || errors.Is(err, remote.ErrNotReplicated) {
				m.locked(func() {
					for _, inv := range queued {
						inv.delivered = m.now()
					}
				})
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
