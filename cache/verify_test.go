package cache_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
)

// pastGrace is longer than the grace period, and than the pause between two checks of one key.
const pastGrace = 4 * time.Second

func verifyAll(cfg *cache.Config) { cfg.Verify = 1 }

// inBubbles runs test on a fake clock, with a backend and without.
func inBubbles(t *testing.T, test func(*testing.T, *fleet)) {
	t.Run("backend", func(t *testing.T) { inBubble(t, test) })
	t.Run("embedded", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, &fleet{t: t}) }) })
}

func (n *node) wantVerified(entity string, want cache.Verified) {
	n.t.Helper()
	wantEqual(n.t, "Verified", n.stats(entity).Verified, want)
}

func TestAForgottenInvalidationIsFoundNamedAndMended(t *testing.T) {
	type price struct{ Note string }
	type product struct {
		Name   string
		Prices map[string]price
	}
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := byTenant.With(t.Context(), "private-tenant"), f.node(verifyAll), new(origin)
		at := func(rev int) product {
			return product{"kettle", map[string]price{"private-key": {fmt.Sprint("private-value-", rev)}}}
		}
		products := defineOn(n, cache.Spec[string, product]{Name: "product", Scope: dims(byTenant), Load: func(ctx context.Context, _ string) (product, error) {
			if tenant, _ := byTenant.Value(ctx); tenant != "private-tenant" {
				t.Errorf("the loader got the tenant %q", tenant)
			}
			rev, err := src.load(ctx, 1)
			return at(rev), err
		}})
		wantGet(ctx, t, products, "private-id", at(0))
		wantGet(ctx, t, products, "private-id", at(0))
		elapse(pastGrace)
		n.wantVerified("product", cache.Verified{Same: 1})

		src.set(1, 1)
		wantGet(ctx, t, products, "private-id", at(0))
		elapse(pastGrace)
		n.wantVerified("product", cache.Verified{Same: 1, Different: 1})
		wantGet(ctx, t, products, "private-id", at(1))
		if log := n.logs.String(); !strings.Contains(log, "entity=product") || !strings.Contains(log, "Prices") ||
			!strings.Contains(log, "Note") || strings.Contains(log, "private") {
			t.Errorf("the log should name the entity and the field, and nothing else:\n%s", log)
		}
	})
}

func TestMendingReachesOtherInstancesAndParents(t *testing.T) {
	ctx, f, src := t.Context(), onRedis(t), new(origin)
	checker := f.node(verifyAll)
	checked, items := defineOn(checker, revSpec{Load: src.load}), f.node()
	pages := defineOn(items, revSpec{Name: "page", Load: through(defineOn(items, revSpec{Load: src.load}))})
	wantGet(ctx, t, pages, 1, 0)
	src.set(1, 1)
	wantGet(ctx, t, checked, 1, 0) // from the backend
	for deadline := time.Now().Add(hangLimit); ; time.Sleep(20 * time.Millisecond) {
		if rev, _ := pages.Get(ctx, 1); rev == 1 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the page was never mended: %+v", checker.stats("item").Verified)
		}
	}
	src.wantLoads(t, 3) // the first, the check, and the one after the mending
}

func TestAWriteThatIsInvalidatedInTimeIsNoDifference(t *testing.T) {
	spec := func(src *origin) revSpec { return revSpec{Scope: dims(byTenant), Load: src.tagged("sale")} }
	for name, invalidate := range map[string]func(context.Context, *node, *revEntity) error{
		"record": func(ctx context.Context, _ *node, e *revEntity) error { return e.Invalidate(ctx, 1) },
		"set":    func(ctx context.Context, _ *node, e *revEntity) error { return e.Set(ctx, 1, 1) },
		"entity": func(ctx context.Context, _ *node, e *revEntity) error { return e.InvalidateAll(ctx) },
		"tag":    func(ctx context.Context, n *node, _ *revEntity) error { return n.InvalidateTags(ctx, "sale") },
		"scope":  func(ctx context.Context, n *node, _ *revEntity) error { return n.InvalidateScope(ctx, byTenant, "42") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, f *fleet) {
				ctx, n, src := byTenant.With(t.Context(), "42"), f.node(verifyAll), new(origin)
				items := defineOn(n, spec(src))
				writer, written := n, items
				if f.store != nil { // only the backend can tell the checker
					writer = f.node()
					written = defineOn(writer, spec(src))
				}
				wantGet(ctx, t, items, 1, 0)
				src.set(1, 1)
				wantGet(ctx, t, items, 1, 0)
				elapse(2 * time.Second)
				if src.wantLoads(t, 2); f.store != nil {
					n.holdPushes()
				}
				noErr(t, invalidate(ctx, writer, written))
				elapse(pastGrace)
				n.wantVerified("item", cache.Verified{Skipped: 1})
			})
		})
	}
}

func TestAnInvalidationThatThisInstanceHasQueuedIsNoDifference(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, src := t.Context(), new(origin)
		n := f.node(verifyAll, func(cfg *cache.Config) { cfg.BackendTimeout = 100 * time.Millisecond })
		items := defineOn(n, revSpec{Load: src.load})
		wantGet(ctx, t, items, 1, 0)
		src.set(1, 1)
		wantGet(ctx, t, items, 1, 0)
		elapse(time.Second)
		for range 100 {
			n.failOps(opOn(backend.Delete, ""), backend.ErrRefused)
		}
		wantIs(t, items.Invalidate(ctx, 1), cache.ErrQueued)
		elapse(pastGrace)
		wantEqual(t, "queued", n.Stats().QueueLength, 1)
		n.wantVerified("item", cache.Verified{Skipped: 1})
	})
}

func TestTheGracePeriodAllowsForReplicaLag(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, src := t.Context(), new(origin)
		n := f.node(verifyAll, func(cfg *cache.Config) { cfg.ReplicaLag = time.Minute })
		items := defineOn(n, revSpec{Load: src.load})
		wantGet(ctx, t, items, 1, 0)
		src.set(1, 1)
		wantGet(ctx, t, items, 1, 0)
		elapse(time.Minute)
		n.wantVerified("item", cache.Verified{})
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Different: 1})
	})
}

func TestNothingDiffersWhileAFeedIsBehind(t *testing.T) {
	for _, watcher := range []metrics.Watcher{{Lag: time.Minute}, {Err: errSource}} {
		inBubble(t, func(t *testing.T, f *fleet) {
			ctx, n, src := t.Context(), f.node(verifyAll), new(origin)
			if _, err := instance.Of(n.Cache).Metrics.AddWatcher("outbox", func() metrics.Watcher { return watcher }); err != nil {
				t.Fatal(err)
			}
			items := defineOn(n, revSpec{Load: src.load})
			wantGet(ctx, t, items, 1, 0)
			src.set(1, 1)
			wantGet(ctx, t, items, 1, 0)
			elapse(pastGrace)
			n.wantVerified("item", cache.Verified{Skipped: 1})
		})
	}
}

func TestVerificationCoversAbsences(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		const inserted, deleted, neverThere = 1, 2, 3
		ctx, n, src := t.Context(), f.node(verifyAll), &origin{revs: map[int]int{inserted: -1, neverThere: -1}}
		items := defineOn(n, revSpec{LoadMany: src.loadMany, NotFoundTTL: time.Hour})
		ids := []int{inserted, deleted, neverThere}
		wantMany(ctx, t, items, ids, 1)
		src.set(inserted, 0)
		src.set(deleted, -1)
		wantEqual(t, "before", wantMany(ctx, t, items, ids, 1), map[int]int{deleted: 0})
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Same: 1, Different: 2})
		wantEqual(t, "after", wantMany(ctx, t, items, ids, 1), map[int]int{inserted: 0})
		if !strings.Contains(n.logs.String(), "field=(existence)") {
			t.Errorf("the log does not say that a record came or went:\n%s", n.logs)
		}
	})
}

func TestVerificationComparesValuesAndNotBytes(t *testing.T) {
	type reading struct {
		At     time.Time
		Ratio  float64
		Counts map[int]int
	}
	inBubble(t, func(t *testing.T, f *fleet) {
		n, at, loads := f.node(verifyAll), time.Now(), 0
		readings := defineOn(n, cache.Spec[int, reading]{Load: func(context.Context, int) (reading, error) {
			loads++
			r := reading{at.In(time.FixedZone("", 3600*loads)), math.NaN(), map[int]int{}}
			for i := range 100 {
				r.Counts[i] = i
			}
			return r, nil
		}})
		for range 2 {
			_, err := readings.Get(t.Context(), 1)
			noErr(t, err)
		}
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Same: 1})
	})
}

func TestAnEntitySaysWhetherAndHowItIsVerified(t *testing.T) {
	near := func(cached, loaded int) bool { return loaded-cached < 10 }
	for name, c := range map[string]struct {
		spec  revSpec
		rev   int
		loads int
		want  cache.Verified
	}{
		"NoVerify":             {revSpec{NoVerify: true}, 1, 1, cache.Verified{}},
		"Equal, near":          {revSpec{Equal: near}, 1, 2, cache.Verified{Same: 1}},
		"Equal, far":           {revSpec{Equal: near}, 10, 2, cache.Verified{Different: 1}},
		"Equal panics":         {revSpec{Equal: func(int, int) bool { panic("oops") }}, 1, 2, cache.Verified{Skipped: 1}},
		"LocalOnly":            {revSpec{LocalOnly: true}, 1, 1, cache.Verified{}},
		"LocalOnly with Equal": {revSpec{LocalOnly: true, Equal: near}, 10, 2, cache.Verified{Different: 1}},
		"AlwaysCheck":          {revSpec{AlwaysCheck: true}, 1, 2, cache.Verified{Different: 1}},
		"Tags":                 {revSpec{Tags: func(context.Context, int) []string { return []string{"row"} }}, 1, 2, cache.Verified{Different: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, f *fleet) {
				n, src := f.node(verifyAll), new(origin)
				c.spec.Load = src.load
				items := defineOn(n, c.spec)
				wantGet(t.Context(), t, items, 1, 0)
				src.set(1, c.rev)
				wantGet(t.Context(), t, items, 1, 0)
				elapse(pastGrace)
				n.wantVerified("item", c.want)
				src.wantLoads(t, c.loads)
			})
		})
	}
}

func TestACheckThatFailsLeavesTheEntryAlone(t *testing.T) {
	for name, load := range map[string]func(context.Context) (int, error){
		"error":    func(context.Context) (int, error) { return 1, errSource },
		"panic":    func(context.Context) (int, error) { panic("oops") },
		"timeout":  func(ctx context.Context) (int, error) { <-ctx.Done(); return 1, ctx.Err() },
		"no store": func(ctx context.Context) (int, error) { cache.SetTTL(ctx, 0); return 1, nil },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				ctx, n := t.Context(), f.node(verifyAll)
				items := defineOn(n, revSpec{})
				seed(ctx, t, items, 1, 0)
				goDo(t, func() error { _, err := items.GetOrLoad(ctx, 1, load); return err }).want(true)
				elapse(time.Minute)
				wantGet(ctx, t, items, 1, 0) // with no loader, there is nothing to check against
				elapse(pastGrace)
				n.wantVerified("item", cache.Verified{Skipped: 1})
			})
		})
	}
}

func TestACheckIsNoPartOfTheReadThatSetItOff(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, src := f.node(verifyAll), new(origin)
		items := defineOn(n, revSpec{Load: src.load})
		pages := defineOn(n, revSpec{Name: "page", Load: through(items)})
		wantGet(t.Context(), t, items, 1, 0)
		check := src.stall(t)
		ctx, cancel := context.WithCancel(t.Context())
		wantGet(ctx, t, pages, 1, 0)
		check.await()
		cancel()
		check.open()
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Same: 1})
		wantEqual(t, "pages that were not stored", n.stats("page").NotStored, cache.NotStored{})
	})
}

func TestOnlyTheEntityAtFaultDiffers(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(verifyAll), new(origin)
		pages := defineOn(n, revSpec{Name: "page", Load: through(defineOn(n, revSpec{Load: src.load}))})
		wantGet(ctx, t, pages, 1, 0)
		src.set(1, 1)
		wantGet(ctx, t, pages, 1, 0)
		elapse(pastGrace)
		n.wantVerified("page", cache.Verified{Same: 1})
		n.wantVerified("item", cache.Verified{Different: 1})
		wantGet(ctx, t, pages, 1, 1)
	})
}

func TestVerificationCannotHurtTheSource(t *testing.T) {
	// warm returns an entity that has so many records cached, and a source that has forgotten their loads.
	warm := func(t *testing.T, n *node, spec revSpec, records int) (*revEntity, *origin) {
		src := new(origin)
		spec.Load = src.load
		items := defineOn(n, spec)
		for id := range records {
			seed(t.Context(), t, items, id, 0)
			synctest.Wait()
		}
		return items, src
	}
	readEach := func(t *testing.T, items *revEntity, ids []int) {
		for _, id := range ids {
			wantGet(t.Context(), t, items, id, 0)
			synctest.Wait()
		}
	}
	t.Run("rate", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fleet) {
			n := f.node(verifyAll)
			items, src := warm(t, n, revSpec{}, 300)
			readEach(t, items, idsBelow(150))
			n.wantVerified("item", cache.Verified{Same: 100, Skipped: 50})
			elapse(time.Second / 2)
			readEach(t, items, idsBelow(300)[150:])
			src.wantLoads(t, 150)
		})
	})
	t.Run("one key", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fleet) {
			items, src := warm(t, f.node(verifyAll), revSpec{}, 1)
			readEach(t, items, make([]int, 50))
			src.wantLoads(t, 1)
		})
	})
	for limit, want := range map[int]int{0: 4, 1: 1} {
		t.Run(fmt.Sprint("at once, with MaxConcurrentLoads ", limit), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				items, src := warm(t, f.node(verifyAll), revSpec{MaxConcurrentLoads: limit}, 20)
				for range 20 {
					src.stall(t)
				}
				readEach(t, items, idsBelow(20))
				src.wantLoads(t, want)
			})
		})
	}
}

func TestVerifyIsAShareOfTheHits(t *testing.T) {
	const hits = 20_000
	for _, share := range []float64{0, 0.1} {
		inBubble(t, func(t *testing.T, f *fleet) {
			n := f.node(func(cfg *cache.Config) { cfg.Verify = share })
			items := defineOn(n, revSpec{Load: new(origin).load})
			for range 1 + hits {
				wantGet(t.Context(), t, items, 1, 0)
				time.Sleep(time.Microsecond)
			}
			elapse(pastGrace)
			v := n.stats("item").Verified
			wantBetween(t, "picked", float64(v.Same+v.Skipped), 0.8*share*hits, 1.2*share*hits) // over nine deviations
			wantEqual(t, "L1 reads", n.stats("item").Reads.L1, hits)
		})
	}
}

func TestCloseDoesNotWaitForVerification(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(verifyAll), new(origin)
		items := defineOn(n, revSpec{LoadMany: src.loadMany})
		wantMany(ctx, t, items, []int{1, 2}, 2)
		src.set(1, 1)
		wantGet(ctx, t, items, 1, 0)
		synctest.Wait() // in its grace period
		check := src.stall(t)
		wantGet(ctx, t, items, 2, 0)
		check.await()
		began := time.Now()
		noErr(t, n.Close())
		wantEqual(t, "Close took", time.Since(began), 0)
	})
}

func TestVerifyIsFromZeroToOne(t *testing.T) {
	for _, share := range []float64{-0.1, 1.01, 5, math.NaN(), math.Inf(1)} {
		_, err := cache.New(cache.Config{Service: "shop", Verify: share})
		wantMention(t, err, fmt.Sprintf("Verify is %v; it is a share of the hits, from 0 to 1", share))
	}
}
