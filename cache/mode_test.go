package cache_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

func (n *node) setMode(name string, mode cache.Mode) {
	n.t.Helper()
	noErr(n.t, n.SetMode(name, mode))
}

// inModesNotOn runs test in shadow and off, with a backend and without.
func inModesNotOn(t *testing.T, test func(*testing.T, *fleet, cache.Mode)) {
	for _, mode := range []cache.Mode{cache.ModeShadow, cache.ModeOff} {
		t.Run(mode.String(), func(t *testing.T) { inBubbles(t, func(t *testing.T, f *fleet) { test(t, f, mode) }) })
	}
}

func TestEveryReadGoesToTheSourceUnlessOn(t *testing.T) {
	for _, batches := range []bool{false, true} {
		inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
			ctx, n, src := t.Context(), f.node(), &origin{revs: map[int]int{2: -1}}
			spec := revSpec{Load: src.load, NotFoundTTL: time.Hour}
			if batches {
				spec.LoadMany = src.loadMany
			}
			items, others := defineOn(n, spec), defineOn(n, revSpec{Name: "other", Load: src.load})
			wantMany(ctx, t, items, []int{1, 2}, 1)
			wantGet(ctx, t, others, 1, 0)

			n.setMode("item", mode)
			src.set(1, 1)
			src.set(2, 2)
			wantGet(ctx, t, items, 1, 1)
			wantGet(ctx, t, items, 2, 2)
			wantEqual(t, "GetMany", wantMany(ctx, t, items, []int{1, 2, 3}, 3), map[int]int{1: 1, 2: 2, 3: 0})
			inBackground(t, func() (int, error) {
				return items.GetOrLoad(ctx, 1, func(context.Context) (int, error) { return 7, nil })
			}).want(7)
			wantCached(ctx, t, items, 1, false)
			wantEqual(t, "Mode", n.stats("item").Mode, mode)
			wantGet(ctx, t, others, 1, 0)
		})
	}
}

func TestNoOldEntryStandsInUnlessOn(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: src.load, TTL: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour, SoftTimeout: time.Second})
		wantGet(ctx, t, items, 1, 0)
		n.setMode("item", mode)
		src.failWith(errSource)
		for range 3 { // fresh, within StaleWhileRevalidate, and within StaleIfError
			wantGetErr(ctx, t, items, 1, errSource)
			elapse(70 * time.Second)
		}
		src.failWith(nil)
		src.set(1, 1)
		slow := src.stall(t)
		read := goGet(ctx, t, items, 1)
		elapse(5 * time.Second)
		slow.open()
		read.want(1)
	})
}

// Without a cache, a read that follows a write sees it, invalidated or not.
func TestNoLoadIsSharedUnlessOn(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: src.load})
		first := src.stall(t)
		earlier := goGet(ctx, t, items, 1)
		first.await()
		n.setMode("item", mode)
		src.set(1, 1)
		began := time.Now()
		wantGet(ctx, t, items, 1, 1)
		wantEqual(t, "the wait", time.Since(began), 0)
		first.open()
		earlier.want(0)
	})
}

func TestOffLeavesTheTiersAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(verifyAll), new(origin)
		items := defineOn(n, revSpec{Load: src.load})
		n.setMode("item", cache.ModeOff)
		n.wantTrips(0, func() {
			wantGet(ctx, t, items, 1, 0)
			wantMany(ctx, t, items, []int{1, 2}, 2)
		})
		wantEqual(t, "Reads", n.stats("item").Reads, cache.Reads{Bypassed: 3})
		noErr(t, items.Set(ctx, 3, 0))
		n.setMode("item", cache.ModeOn)
		for id := 1; id <= 3; id++ {
			wantCached(ctx, t, items, id, false)
		}
	})
}

func TestShadowShowsWhatOnWouldGive(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, src := t.Context(), new(origin)
		// run makes the same reads and writes for any entity.
		run := func(name string, mode cache.Mode) (*node, *revEntity) {
			n, spec := f.node(), revSpec{Name: name, Load: src.load, TTL: time.Minute}
			items := defineOn(n, spec)
			n.setMode(name, mode)
			wantGet(ctx, t, defineOn(f.node(), spec), 3, 0)
			wantGet(ctx, t, items, 3, 0)
			for range 3 {
				wantGet(ctx, t, items, 1, 0)
				wantMany(ctx, t, items, []int{1, 2}, 2)
				elapse(25 * time.Second) // a load in shadow must not lengthen the entry's life
			}
			wantGet(ctx, t, items, 1, 0)
			noErr(t, items.Invalidate(ctx, 1))
			wantGet(ctx, t, items, 1, 0)
			return n, items
		}
		on, _ := run("on", cache.ModeOn)
		n, items := run("shadow", cache.ModeShadow)
		got, want := n.stats("shadow"), on.stats("on")
		wantEqual(t, "Reads", got.Reads, want.Reads)
		wantEqual(t, "Reads", got.Reads, cache.Reads{L1: 7, L2: 1, Loaded: 4})
		wantEqual(t, "Misses", got.Misses, want.Misses)
		wantEqual(t, "NotStored", got.NotStored, want.NotStored)
		wantEqual(t, "Loads", got.Loads, 12)
		wantEqual(t, "Verified", got.Verified, cache.Verified{Same: 8})

		n.setMode("shadow", cache.ModeOn)
		wantCached(ctx, t, items, 1, true)
	})
}

func TestShadowFindsAForgottenInvalidation(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: src.load})
		n.setMode("item", cache.ModeShadow)
		wantMany(ctx, t, items, []int{1, 2}, 2)
		src.set(1, 1)
		src.set(2, 1)
		wantGet(ctx, t, items, 1, 1)
		wantGet(ctx, t, items, 1, 1)
		wantGet(ctx, t, items, 2, 1)
		noErr(t, items.Invalidate(ctx, 2))
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Different: 1, Skipped: 2})
		n.setMode("item", cache.ModeOn)
		wantGet(ctx, t, items, 1, 1)
	})
}

func TestSwitchingBackOnIsSafe(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: src.tagged("all")})
		wantMany(ctx, t, items, []int{1, 2, 3}, 3)
		n.setMode("", mode)
		src.set(1, 1)
		noErr(t, items.Invalidate(ctx, 1))
		src.set(2, 1)
		noErr(t, items.Set(ctx, 2, 1))

		// This load reads the source before a write, and ends after the write's invalidation.
		overtaken := src.stall(t)
		read := goGet(ctx, t, items, 4)
		overtaken.await()
		src.set(4, 1)
		noErr(t, items.Invalidate(ctx, 4))
		overtaken.open()
		read.want(0)

		n.setMode("", cache.ModeOn)
		wantCached(ctx, t, items, 3, true)
		want := map[int]int{1: 1, 2: 1, 4: 1}
		if f.store != nil {
			wantEqual(t, "elsewhere", wantMany(ctx, t, defineOn(f.node(), revSpec{Load: src.load}), []int{1, 2, 4}, 3), want)
		}
		wantEqual(t, "here", wantMany(ctx, t, items, []int{1, 2, 4}, 3), want)
	})
}

// family defines an item, a page that is built from it, and a site that is built from the page.
func family(n *node, src *origin) (items, pages, sites *revEntity) {
	items = defineOn(n, revSpec{Load: src.load})
	pages = defineOn(n, revSpec{Name: "page", Load: through(items), StaleIfError: time.Hour})
	return items, pages, defineOn(n, revSpec{Name: "site", Load: through(pages)})
}

func TestAParentIsNotServedWhileItsChildIsNotOn(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		_, pages, sites := family(n, src)
		wantGet(ctx, t, sites, 1, 0)
		if f.store != nil {
			_, _, elsewhere := family(f.node(), src)
			wantGet(ctx, t, elsewhere, 2, 0) // here it is in the backend only
		}
		n.setMode("item", mode)
		began := time.Now()
		for rev := 1; rev <= 3; rev++ {
			for id := 1; id <= 3; id++ {
				src.set(id, rev)
				wantGet(ctx, t, sites, id, rev)
				wantGet(ctx, t, pages, id, rev)
				wantCached(ctx, t, pages, id, false)
			}
			wantEqual(t, "GetMany", wantMany(ctx, t, sites, []int{1, 2}, 2), map[int]int{1: rev, 2: rev})
		}
		wantEqual(t, "the wait", time.Since(began), 0)

		noErr(t, n.InvalidateAll(ctx))
		n.setMode("item", cache.ModeOn)
		wantGet(ctx, t, sites, 1, 3)
		wantCached(ctx, t, sites, 1, true)
	})
}

func TestAParentThatWasLoadingWhenItsChildWentOffIsNotShared(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		_, pages, _ := family(n, src)
		first := src.stall(t)
		earlier := goGet(ctx, t, pages, 1)
		first.await()
		n.setMode("item", mode)
		src.set(1, 1)
		later := goJoin(ctx, t, pages, 1)
		first.open()
		earlier.want(0)
		later.want(1)
		wantGet(ctx, t, pages, 1, 1)
	})
}

func TestAParentInShadowFillsFromChildrenInShadow(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items, _, sites := family(n, src)
		n.setMode("", cache.ModeShadow)
		wantGet(ctx, t, items, 1, 0)
		wantGet(ctx, t, sites, 1, 0)
		wantGet(ctx, t, sites, 1, 0)
		wantEqual(t, "Reads", n.stats("site").Reads, cache.Reads{Loaded: 1, L1: 1})
		n.wantVerified("site", cache.Verified{Same: 1})

		n.setMode("item", cache.ModeOff)
		wantGet(ctx, t, sites, 1, 0)
		wantEqual(t, "Reads, with the child off", n.stats("site").Reads, cache.Reads{Loaded: 2, L1: 1})

		n.setMode("", cache.ModeOn)
		wantCached(ctx, t, sites, 1, true)
		src.set(1, 1)
		noErr(t, items.Invalidate(ctx, 1))
		wantGet(ctx, t, sites, 1, 1)
	})
}

func TestAModeCanBeSetBeforeTheFirstRead(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, src := f.node(), new(origin)
		n.setMode("", cache.ModeOff)
		items, pages, _ := family(n, src)
		n.setMode("page", cache.ModeShadow)
		wantGet(t.Context(), t, items, 1, 0)
		wantGet(t.Context(), t, pages, 1, 0)
		wantEqual(t, "Reads", n.stats("item").Reads, cache.Reads{Bypassed: 2})
		wantEqual(t, "Mode", n.stats("page").Mode, cache.ModeShadow)
		wantEqual(t, "Mode", n.stats("site").Mode, cache.ModeOff)
	})
}

func TestWarmFillsInEveryMode(t *testing.T) {
	inModesNotOn(t, func(t *testing.T, f *fleet, mode cache.Mode) {
		n := f.node()
		items := defineOn(n, revSpec{Load: new(origin).load})
		n.setMode("item", mode)
		_, err := items.Warm(t.Context(), slices.Values([]int{1}), nil)
		noErr(t, err)
		n.setMode("item", cache.ModeOn)
		wantCached(t.Context(), t, items, 1, true)
	})
}

func TestSetModeNamesWhatIsWrong(t *testing.T) {
	n := (&fleet{t: t}).node()
	defineOn(n, revSpec{})
	wantMention(t, n.SetMode("itme", cache.ModeOff), `is named "itme"`)
	wantMention(t, n.SetMode("item", cache.Mode(3)), "3 is not a mode")
	wantMention(t, n.SetMode("", cache.Mode(200)), "200 is not a mode")
	wantEqual(t, "Mode", n.stats("item").Mode, cache.ModeOn)
	noErr(t, n.Close())
	wantIs(t, n.SetMode("item", cache.ModeOff), cache.ErrClosed)
}

func TestModesAsText(t *testing.T) {
	var mode cache.Mode
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.TextVar(&mode, "mode", cache.ModeOn, "")
	for want, text := range map[cache.Mode]string{cache.ModeOn: "on", cache.ModeShadow: " Shadow\r\n", cache.ModeOff: "OFF"} {
		noErr(t, flags.Set("mode", text))
		wantEqual(t, text, mode, want)
	}
	mode = cache.ModeShadow
	for _, text := range []string{"", "dark", "1"} {
		wantMention(t, flags.Set("mode", text), fmt.Sprintf("%q is not a mode; use on, shadow or off", text))
	}
	data, err := json.Marshal(mode)
	noErr(t, err)
	wantEqual(t, "JSON", string(data), `"shadow"`)
	wantEqual(t, "String", cache.Mode(9).String(), "Mode(9)")
}
