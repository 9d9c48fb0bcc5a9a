package faults

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

const maxQueued = 10_000

func TestEveryKindOfInvalidationIsQueuedAndReplayed(t *testing.T) {
	tenant := keyspace.NewDimension("tenant", nil)
	scope := []*keyspace.Dimension{tenant}
	type entity = *cache.Entity[int, int]
	for name, invalidate := range map[string]func(ctx context.Context, c *cache.Cache, e entity) error{
		"record": func(ctx context.Context, _ *cache.Cache, e entity) error { return e.Invalidate(ctx, 1) },
		"Set":    func(ctx context.Context, _ *cache.Cache, e entity) error { return e.Set(ctx, 1, 1) },
		"entity": func(ctx context.Context, _ *cache.Cache, e entity) error { return e.InvalidateAll(ctx) },
		"scope":  func(ctx context.Context, c *cache.Cache, _ entity) error { return c.InvalidateScope(ctx, tenant, "7") },
		"tag":    func(ctx context.Context, c *cache.Cache, _ entity) error { return c.InvalidateTags(ctx, "sale") },
		"all":    func(ctx context.Context, c *cache.Cache, _ entity) error { return c.InvalidateAll(ctx) },
		"worker": func(ctx context.Context, c *cache.Cache, _ entity) error {
			return cache.Invalidate(ctx, c, "product", scope, 1)
		},
		"Defer": func(ctx context.Context, c *cache.Cache, e entity) error {
			ctx, commit := c.Defer(ctx)
			if err := e.Invalidate(ctx, 1); err != nil {
				return fmt.Errorf("before the commit: %s", err.Error())
			}
			return commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				ctx := tenant.With(t.Context(), "7")
				define := func(in *instance) (products, pages entity) {
					products = in.define(cache.Spec[int, int]{Name: "product", Scope: scope, Load: func(ctx context.Context, id int) (int, error) {
						cache.Tag(ctx, "sale")
						return s.src.load(ctx, id)
					}})
					return products, in.define(cache.Spec[int, int]{Name: "page", Scope: scope, Load: products.Get})
				}
				products, pages := define(s.x)
				_, pagesOnY := define(s.y)
				wantValue(ctx, t, pages, 1, 0)
				wantValue(ctx, t, pagesOnY, 1, 0)

				s.wire.silence()
				for revision := 1; revision <= 2; revision++ { // the second drops what was loaded in the outage
					if s.src.write(1); name == "Set" && revision == 2 {
						wantError(t, products.Set(ctx, 1, 2), cache.ErrQueued)
					} else {
						wantError(t, invalidate(ctx, s.x.Cache, products), cache.ErrQueued)
					}
					wantValue(ctx, t, pages, 1, revision)
				}
				wantValue(ctx, t, pagesOnY, 1, 0)
				s.wire.heal()
				elapse(recovery)
				wantValue(ctx, t, pagesOnY, 1, 2)
				wantValue(ctx, t, pages, 1, 2)
			})
		})
	}
}

func TestInvalidationDoesNotWaitOnceTheBreakerIsOpen(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		if took := timed(func() { s.x.change(1, cache.ErrQueued) }); took != 0 {
			t.Errorf("it took %v", took)
		}
	})
}

func TestReplayDeletesTheTagsGenerationFirst(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		wantError(t, s.x.InvalidateTags(t.Context(), "sale"), cache.ErrQueued)
		var trips []string
		s.wire.set(onDeletes(func(ops []backend.Op, pass func()) {
			trips = append(trips, fmt.Sprint(len(ops), " ", ops[0].Key))
			if pass(); len(trips) == 1 {
				failAll(ops, errRefused)
			}
		}))
		s.x.drain()
		if want := []string{"1 shop:gen:tags", "1 shop:gen:tags", "1 shop:gen:tag:sale"}; !slices.Equal(trips, want) {
			t.Errorf("the deletes were %q; want %q", trips, want)
		}
	})
}

func TestDrain(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		must(t, s.x.Drain(t.Context()))
		id := warm(s.x, s.y)
		s.outage()
		must(t, s.x.Drain(t.Context())) // an outage alone is no reason to wait
		s.x.change(id, cache.ErrQueued)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := s.x.Drain(ctx)
		wantError(t, err, cache.ErrQueued)
		wantError(t, err, context.DeadlineExceeded)

		time.AfterFunc(time.Minute, s.wire.heal)
		must(t, s.x.Drain(t.Context()))
		s.y.want(id, 1)
	})
}

func TestCloseReportsALostQueue(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		wantError(t, s.x.items.Invalidate(t.Context(), count(maxQueued)...), cache.ErrQueued)
		drained := make(chan error, 1)
		go func() { drained <- s.x.Drain(t.Context()) }()
		synctest.Wait()

		if took := timed(func() { wantError(t, s.x.Close(), cache.ErrQueued) }); took > 2*budget {
			t.Errorf("Close took %v", took)
		}
		wantError(t, <-drained, cache.ErrQueued)
		wantError(t, s.x.Drain(t.Context()), cache.ErrQueued)
		wantError(t, s.x.items.Invalidate(t.Context(), 1), cache.ErrClosed)
	})
}

func TestCloseDeliversTheQueueIfItCan(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		synctest.Wait()
		s.wire.heal()
		must(t, s.x.Close())
		s.y.want(id, 1)
	})
}

func TestQueueFolds(t *testing.T) {
	tags := make([]string, maxQueued)
	for i := range tags {
		tags[i] = fmt.Sprint("tag-", i)
	}
	for name, c := range map[string]struct {
		fill       func(ctx context.Context, x *instance) error
		queued     int
		otherLoads int // of another entity's record
	}{
		"not at its limit": {func(ctx context.Context, x *instance) error { return x.items.Invalidate(ctx, count(maxQueued-1)...) }, maxQueued, 1},
		"into the entity":  {func(ctx context.Context, x *instance) error { return x.items.Invalidate(ctx, count(2*maxQueued)...) }, 1, 1},
		"into the service": {func(ctx context.Context, x *instance) error { return x.InvalidateTags(ctx, tags...) }, 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				id := warm(s.x, s.y)
				others := s.y.define(cache.Spec[int, int]{Name: "other"})
				pages := s.y.define(cache.Spec[int, int]{Name: "page", Load: s.y.items.Get})
				wantValue(t.Context(), t, others, -1, 0)
				wantValue(t.Context(), t, pages, id, 0)

				s.outage()
				s.x.change(id, cache.ErrQueued)
				wantError(t, c.fill(t.Context(), s.x), cache.ErrQueued)
				elapse(time.Second)
				if queued := s.x.Stats().QueueLength; queued != c.queued {
					t.Errorf("%d are queued; want %d", queued, c.queued)
				}
				s.x.want(id, 1)
				s.x.change(id, cache.ErrQueued) // the wider generation covers it, but not locally
				s.x.want(id, 2)

				s.wire.heal()
				s.x.drain()
				wantValue(t.Context(), t, pages, id, 2)
				s.x.want(id, 2)
				wantValue(t.Context(), t, others, -1, 0)
				if loads := s.src.loadsOf(-1); loads != c.otherLoads {
					t.Errorf("another entity's record was loaded %d times; want %d", loads, c.otherLoads)
				}
			})
		})
	}
}
