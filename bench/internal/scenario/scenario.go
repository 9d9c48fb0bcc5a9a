// Package scenario shows how each cache behaves when things go wrong, by making them go wrong.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

// Kinds are the caches that every scenario runs against.
var Kinds = []contender.Kind{contender.Lamina, contender.Otter, contender.Sturdyc, contender.GoRedis, contender.Aside}

// A Scenario is one row of the behaviour table.
type Scenario struct {
	Title string
	play  func(s *stage) string
}

// All returns the scenarios.
func All() []Scenario {
	return []Scenario{
		{"A slow load races an invalidation; the next read is", slowLoad},
		{"After an invalidation, another instance is", otherInstance},
		{"A deploy renames a field; the new build reads", renamedField},
		{"Loads when 100 callers on two instances miss", stampede},
		{"Redis is frozen; a miss gives", frozenRedis},
	}
}

// Run plays the scenario against one cache and says what happened. patience is how long it waits
// for something that may never come.
func (s Scenario) Run(t testserver.TB, kind contender.Kind, patience time.Duration) string {
	server := testserver.Redis(t)
	return s.play(&stage{TB: t, kind: kind, patience: patience, server: server, opts: contender.Options{Addr: server.Addr()}})
}

const id = 915

type record struct{ Price int64 }

// A stage is one cache library, its Redis, and a source with one record.
type stage struct {
	testserver.TB
	kind     contender.Kind
	patience time.Duration
	server   *testserver.RedisServer
	opts     contender.Options
	price    atomic.Int64
}

func (s *stage) must(err error) {
	if err != nil {
		s.Fatalf("%s: %v", s.kind, err)
	}
}

// instance starts a cache whose loader reads the source, and then calls stall.
func (s *stage) instance(stall func()) (*contender.Client[record], context.Context) {
	c := contender.Open(s, s.kind, s.opts, func(ctx context.Context, _ int64) (record, error) {
		r := record{s.price.Load()}
		stall()
		return r, ctx.Err()
	})
	return c, c.Bind(context.Background(), "42", "en")
}

func (s *stage) fresh(ctx context.Context, c *contender.Client[record]) bool {
	r, err := c.Get(ctx, id)
	s.must(err)
	return r.Price == s.price.Load()
}

// stored waits until a fill is in Redis: sturdyc writes in the background.
func (s *stage) stored() {
	for start := time.Now(); s.kind != contender.Otter && s.server.Do("DBSIZE").Int == 0; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			s.Fatalf("%s stored nothing in Redis", s.kind)
		}
	}
}

func slowLoad(s *stage) string {
	loading, resume, done := make(chan struct{}), make(chan struct{}), make(chan error)
	c, ctx := s.instance(sync.OnceFunc(func() {
		close(loading)
		<-resume
	}))
	go func() {
		_, err := c.Get(ctx, id)
		done <- err
	}()
	select {
	case <-loading:
	case err := <-done:
		s.Fatalf("%s did not load: %v", s.kind, err)
	}
	s.price.Add(1)
	s.must(c.Invalidate(ctx, id))
	close(resume)
	s.must(<-done)
	if s.fresh(ctx, c) {
		return "fresh"
	}
	return "stale"
}

func otherInstance(s *stage) string {
	x, ctx := s.instance(func() {})
	y, _ := s.instance(func() {})
	s.fresh(ctx, x)
	s.stored()
	s.fresh(ctx, y)
	s.price.Add(1)
	s.must(x.Invalidate(ctx, id))
	for start := time.Now(); !s.fresh(ctx, y); time.Sleep(time.Millisecond) {
		if time.Since(start) > s.patience {
			return fmt.Sprintf("still stale after %v", s.patience)
		}
	}
	return "fresh"
}

func renamedField(s *stage) string {
	type renamed struct{ PriceCents int64 }
	s.price.Store(4999)
	old, ctx := s.instance(func() {})
	s.fresh(ctx, old)
	s.stored()
	deployed := contender.Open(s, s.kind, s.opts, func(context.Context, int64) (renamed, error) { return renamed{s.price.Load()}, nil })
	r, err := deployed.Get(ctx, id)
	switch {
	case err != nil:
		return "an error"
	case r.PriceCents == s.price.Load():
		return "the right value"
	}
	return fmt.Sprintf("%d, with no error", r.PriceCents)
}

func stampede(s *stage) string {
	slow := func() { time.Sleep(s.patience / 10) }
	x, ctx := s.instance(slow)
	y, _ := s.instance(slow)
	errs := make([]error, 100)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = []*contender.Client[record]{x, y}[i%2].Get(ctx, id) })
	}
	wg.Wait()
	s.must(errors.Join(errs...))
	return fmt.Sprint(x.Loads() + y.Loads())
}

func frozenRedis(s *stage) string {
	s.opts.Impatient = true
	c, ctx := s.instance(func() {})
	s.fresh(ctx, c)
	s.server.Freeze()
	defer s.server.Thaw()
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	start := time.Now()
	_, err := c.Get(ctx, id+1)
	if err != nil {
		return fmt.Sprintf("an error after %.2f s", time.Since(start).Seconds())
	}
	return fmt.Sprintf("the value after %.2f s", time.Since(start).Seconds())
}
