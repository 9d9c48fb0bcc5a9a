package cache_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
)

func oneMiB(c *cache.Config) { c.LocalBytes = 1 << 20 }

// ristretto sets asynchronously, keeps the first of two sets, and can revive a deleted key.
func TestLocalWritesApplyAtOnceAndInOrder(t *testing.T) {
	t.Parallel()
	e, ctx := defineOn((&fleet{t: t}).node(), revSpec{}), t.Context()
	for id := range 1000 {
		noErr(t, e.Set(ctx, id, 1))
		wantCached(ctx, t, e, id, true)
		noErr(t, e.Set(ctx, id, 2))
		noErr(t, e.Set(ctx, id, 3))
		wantGet(ctx, t, e, id, 3)
		noErr(t, e.Invalidate(ctx, id))
		wantCached(ctx, t, e, id, false)
	}
}

func TestOneMiBHoldsAThousandSmallRecords(t *testing.T) {
	db := new(origin)
	e := defineOn((&fleet{t: t}).node(oneMiB), revSpec{Load: db.load})
	for id := range 2000 {
		wantGet(t.Context(), t, e, id%1000, 0)
	}
	db.wantLoads(t, 1000)
}

func TestFullLocalTierRecoversFromInvalidateAllInOnePass(t *testing.T) {
	t.Parallel()
	n, db := (&fleet{t: t}).node(oneMiB), new(origin)
	e := defineOn(n, revSpec{Load: db.load})
	for round := 1; round <= 4; round++ {
		for id := range 3000 {
			wantGet(t.Context(), t, e, id%1000, 0)
		}
		db.wantLoads(t, 1000*round)
		noErr(t, n.InvalidateAll(t.Context()))
	}
}

func TestLocalTierFollowsAShiftingHotSet(t *testing.T) {
	t.Parallel()
	db := new(origin)
	e := defineOn((&fleet{t: t}).node(func(c *cache.Config) { c.LocalBytes = 256 << 10 }), revSpec{Load: db.load})
	const phases, hot, passes = 5, 200, 60
	for phase := range phases {
		for i := range hot * passes {
			wantGet(t.Context(), t, e, phase*hot+i%hot, 0)
		}
	}
	wantBetween(t, "loads", db.count(), phases*hot, phases*hot*passes/2)
}

// rerunAlone runs the test in a process of its own, and reports true, unless this is that process.
// What earlier tests leave on the heap is freed at no set time, and would be taken off its growth.
func rerunAlone(t *testing.T) bool {
	t.Helper()
	const marker = "LAMINA_TEST_ALONE"
	if os.Getenv(marker) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = append(os.Environ(), marker+"=1")
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("in its own process, the test ended with %v:\n%s", err, output)
	}
	return true
}

// fixedTables is what ristretto takes whatever it holds. It is started when the tier first fills up.
const fixedTables = 384 << 10

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLocalTierKeepsToItsBudget(t *testing.T) {
	const budget = 1 << 20
	for name, size := range map[string]func(pass int) int{
		"small values":     func(int) int { return 10 },
		"values that grow": func(pass int) int { return 1 + pass*4000 },
	} {
		t.Run(name, func(t *testing.T) {
			if rerunAlone(t) {
				return
			}
			n := (&fleet{t: t}).node(oneMiB)
			e, before := defineOn(n, cache.Spec[int, string]{}), heapBytes()
			for pass := range 2 {
				for id := range 2000 {
					noErr(t, e.Set(t.Context(), id, strings.Repeat("a", size(pass))))
				}
			}
			wantBetween(t, "LocalBytes", n.Stats().LocalBytes, budget/2, budget)
			wantBetween(t, "growth of the heap", heapBytes()-before, budget/4, budget*5/4+fixedTables)
			wantBetween(t, "counters", instance.Of(n.Cache).Status().Generations, 100, budget/512)
		})
	}
}

func TestLocalBudgetCoversTheCountersOfScopes(t *testing.T) {
	if rerunAlone(t) {
		return
	}
	const budget = 2 << 20
	var scopes []*keyspace.Dimension
	for _, name := range []string{"account", "project", "team", "user"} {
		scopes = append(scopes, keyspace.NewDimension(name, nil))
	}
	n := (&fleet{t: t}).node(func(c *cache.Config) { c.LocalBytes = budget })
	e, before := defineOn(n, cache.Spec[int, string]{Scope: scopes}), heapBytes()
	for id := range 6000 {
		ctx := t.Context()
		for _, scope := range scopes {
			ctx = scope.With(ctx, fmt.Sprintf("%036d", id))
		}
		noErr(t, e.Set(ctx, id, "small"))
	}
	wantBetween(t, "LocalBytes", n.Stats().LocalBytes, budget/2, budget)
	wantBetween(t, "growth of the heap", heapBytes()-before, budget/4, budget*3/2)
}

func TestValueLargerThanTheLocalTier(t *testing.T) {
	f, ctx, large := onRedis(t), t.Context(), strings.Repeat("a", 2<<20)
	n := f.node(oneMiB)
	e := defineOn(n, cache.Spec[int, string]{})
	noErr(t, e.Set(ctx, 1, "small"))
	noErr(t, e.Set(ctx, 1, large))
	n.wantTrips(1, func() { wantGet(ctx, t, e, 1, large) })
	wantBetween(t, "LocalBytes", n.Stats().LocalBytes, 0, 1<<20)
}

func TestFillsLeaveOtherEntriesLocal(t *testing.T) {
	n, ctx := onRedis(t).node(), t.Context()
	e := defineOn(n, revSpec{LoadMany: new(origin).loadMany})
	wantMany(ctx, t, e, idsBelow(500), 500)
	wantMany(ctx, t, e, idsBelow(2000), 2000)
	noErr(t, e.Invalidate(ctx, idsBelow(5000)[2000:]...))
	n.hear()
	n.wantTrips(0, func() { wantMany(ctx, t, e, idsBelow(2000), 2000) })
}

func TestReadsThatStoreNothingLeaveNoCounter(t *testing.T) {
	for name, backed := range map[string]bool{"backend": true, "embedded": false} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				if !backed {
					f.store = nil
				}
				n, ctx := f.node(func(c *cache.Config) { c.MaxValueBytes = 100 }), t.Context()
				child := defineOn(n, revSpec{Load: func(context.Context, int) (int, error) { return 0, cache.ErrNotFound }})
				e := defineOn(n, cache.Spec[int, string]{Name: "page", LoadTimeout: time.Second})
				for i, end := range []func(context.Context) (string, error){
					func(context.Context) (string, error) { return "", errSource },
					func(context.Context) (string, error) { return "", cache.ErrNotFound },
					func(context.Context) (string, error) { panic("boom") },
					func(context.Context) (string, error) { return strings.Repeat("a", 200), nil },
					func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() },
					func(ctx context.Context) (string, error) { cache.SetTTL(ctx, 0); return "", nil },
					func(ctx context.Context) (string, error) { return echoLocale(ctx, 0) },
				} {
					load := func(ctx context.Context) (string, error) {
						cache.Tag(ctx, "sale")
						_, _ = child.GetMany(ctx, []int{i, i + 100})
						time.Sleep(10 * time.Millisecond)
						return end(ctx)
					}
					brief, cancel := context.WithTimeout(ctx, time.Millisecond)
					for _, ctx := range []context.Context{brief, ctx, ctx, cache.Bypass(ctx)} {
						go e.GetOrLoad(ctx, i, load) //nolint:errcheck // only what they leave behind matters
					}
					elapse(10 * time.Second)
					cancel()
					wantCached(ctx, t, e, i, false)
					_, err := e.Key(ctx, i)
					noErr(t, err)
					noErr(t, e.Invalidate(ctx, i))
					// The service's, the two entities' and gen:tags.
					wantBetween(t, "counters", instance.Of(n.Cache).Status().Generations, 0, 4)
				}
			})
		})
	}
}
