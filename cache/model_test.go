package cache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
)

const (
	modelNodes = 3
	modelIDs   = 3
)

// A model knows the least revision that each instance may return. All else is drawn from its seed:
// the options, the calls, and how long every round trip and load takes. The seed fixes the options,
// but the scheduler has a say in the rest, so repeat a failure with -count.
type model struct {
	t  *testing.T
	db origin

	mu    sync.Mutex
	rand  *rand.Rand
	last  int
	floor [modelNodes][modelIDs]int
}

func (m *model) draw(n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.rand.IntN(n)
}

func (m *model) dawdle() { time.Sleep(time.Duration(m.draw(1 << m.draw(26)))) } // up to 33 ms

// A dawdler delays requests and replies.
type dawdler struct {
	backend.Pusher
	m *model
}

func (d dawdler) Do(ctx context.Context, ops []backend.Op) {
	d.m.dawdle()
	d.Pusher.Do(ctx, ops)
	d.m.dawdle()
}

func (m *model) spec(name string) revSpec {
	maybe := func(d time.Duration) time.Duration { return d * time.Duration(m.draw(2)) }
	spec := revSpec{
		Name: name, Scope: dims(byTenant), TTL: 50*time.Millisecond + maybe(time.Hour),
		StaleWhileRevalidate: maybe(time.Hour), StaleIfError: maybe(time.Hour), RefreshAhead: maybe(20 * time.Millisecond),
		MaxConcurrentLoads: m.draw(3), StoreOnSecondUse: m.draw(4) == 0, AlwaysCheck: m.draw(4) == 0,
	}
	spec.SoftTimeout = min(spec.StaleIfError, maybe(time.Millisecond))
	return spec
}

func (m *model) loadItem(ctx context.Context, id int) (int, error) {
	defer m.dawdle()
	if m.draw(8) == 0 {
		return 0, errSource
	}
	rev, err := m.db.load(ctx, id)
	m.dawdle()
	cache.Tag(ctx, "sale")
	return rev, err
}

func (m *model) read(ctx context.Context, node int, e *revEntity) {
	m.mu.Lock()
	floor := m.floor[node]
	m.mu.Unlock()
	var err error
	revs := make(map[int]int)
	if id := m.draw(modelIDs + 1); id == modelIDs {
		revs, err = e.GetMany(ctx, idsBelow(modelIDs))
	} else if revs[id], err = e.Get(ctx, id); err != nil {
		clear(revs)
	}
	if err != nil && !errors.Is(err, errSource) {
		m.t.Errorf("instance %d: %v", node, err)
	}
	for id, rev := range revs {
		if rev < floor[id] {
			key, _ := e.Key(ctx, id)
			m.t.Errorf("instance %d read revision %d of %s after %d was announced", node, rev, key, floor[id])
		}
	}
}

// write changes a record, and then raises its floor on the instances that must know at once.
func (m *model) write(ctx context.Context, n *node, e *revEntity, knows func(node int) bool) {
	id := m.draw(modelIDs)
	m.mu.Lock()
	m.last++
	rev := m.last
	m.db.set(id, rev)
	m.mu.Unlock()
	var err error
	if way := m.draw(10); way >= 1 && way <= 4 { // entity, scope, tag or service
		err = invalidations[way].run(ctx, n, e)
	} else {
		err = e.Invalidate(ctx, id)
	}
	if err != nil {
		m.t.Error(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for node := range m.floor {
		if knows(node) {
			m.floor[node][id] = max(m.floor[node][id], rev)
		}
	}
}

func (m *model) run(f *fleet) {
	ctx, itemSpec, pageSpec := tenantContext(m.t), m.spec("item"), m.spec("page")
	itemSpec.Load = m.loadItem
	embedded, deaf, localBytes, batched := m.draw(5) == 0, m.draw(2) == 0, int64(2<<10)<<m.draw(6), m.draw(2) == 0
	m.t.Logf("embedded %t, deaf %t, batched %t, %d bytes\nitem %+v\npage %+v", embedded, deaf, batched, localBytes, itemSpec, pageSpec)
	var users sync.WaitGroup
	var nodes []*node
	for i := range modelNodes {
		n := f.node(func(c *cache.Config) {
			if c.LocalBytes, c.Backend = localBytes, (dawdler{c.Backend.(backend.Pusher), m}); embedded {
				c.Backend = nil
			}
		})
		if nodes = append(nodes, n); deaf {
			n.holdPushes()
		}
		item := defineOn(n, itemSpec)
		if pageSpec.Load = func(ctx context.Context, id int) (int, error) { defer m.dawdle(); return item.Get(ctx, id) }; batched {
			pageSpec.Load, pageSpec.LoadMany = nil, item.GetMany
		}
		page := defineOn(n, pageSpec)
		knows := func(node int) bool { return node == i || !embedded && (!deaf || itemSpec.AlwaysCheck) }
		for _, e := range []*revEntity{item, page, page} {
			users.Go(func() {
				for range 25 {
					if m.dawdle(); m.draw(10) == 0 {
						m.write(ctx, n, item, knows)
					}
					m.read(ctx, i, e)
				}
			})
		}
	}
	users.Wait()
	elapse(time.Minute)
	for _, n := range nodes {
		// The records, the tag, and the service's, the entities', the tenant's and gen:tags.
		wantBetween(m.t, "counters", instance.Of(n.Cache).Status().Generations, 0, 2*modelIDs+6)
	}
}

func TestRandomSchedulesNeverReadAnInvalidatedValue(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200 / raceDivisor) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) { (&model{t: t, rand: rand.New(rand.NewPCG(seed, 0))}).run(f) })
		})
	}
}
