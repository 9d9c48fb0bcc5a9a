package cache_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

func rowTag(id int) string { return fmt.Sprint("row-", id) }

// rowTags are like those of a watched table: one for all its rows, and one for the record's own.
func rowTags(_ context.Context, id int) []string { return []string{"table", rowTag(id)} }

// change gives a record a new revision, and invalidates only its tag.
func (o *origin) change(n *node, id, rev int) {
	n.t.Helper()
	o.set(id, rev)
	noErr(n.t, n.InvalidateTags(n.t.Context(), rowTag(id)))
}

func TestKnownTagsCostNoRoundTrip(t *testing.T) {
	// trips returns the round trips of each kind of read.
	trips := func(t *testing.T, f *fleet, tags func(context.Context, int) []string) map[string]int64 {
		ctx, o, counts := t.Context(), new(origin), make(map[string]int64)
		a, b := f.node(), f.node()
		spec := revSpec{Name: fmt.Sprint("tagged-", tags != nil), LoadMany: o.loadMany, Tags: tags}
		onA, onB := defineOn(a, spec), defineOn(b, spec)
		count := func(what string, n *node, e *revEntity, loads int, ids ...int) {
			a.hear()
			b.hear()
			tripsBefore, loadsBefore := n.trips.Load(), o.count()
			wantMany(ctx, t, e, ids, len(ids))
			counts[what] = n.trips.Load() - tripsBefore
			wantEqual(t, "loads of "+what, o.count()-loadsBefore, loads)
		}
		count("the first fill", a, onA, 1, 0)
		count("the first L2 hit", b, onB, 0, 0)
		count("a fill", a, onA, 1, 1)
		count("an L2 hit", b, onB, 0, 1)
		count("an L1 hit after a fill", a, onA, 0, 1)
		count("an L1 hit after an L2 hit", b, onB, 0, 1)
		count("a batch of fills", a, onA, 1, 2, 3, 4)
		count("a batch of L2 hits", b, onB, 0, 2, 3, 4)
		if tags != nil {
			o.change(b, 1, 1)
		} else {
			noErr(t, onB.Invalidate(ctx, 1))
		}
		count("a refill", a, onA, 1, 1)
		count("an L2 hit after a refill", b, onB, 0, 1)
		return counts
	}
	compare := func(t *testing.T, f *fleet) {
		plain, tagged := trips(t, f, nil), trips(t, f, rowTags)
		wantEqual(t, "round trips of an L2 hit", tagged["an L2 hit"], 1)
		for what, got := range tagged {
			if got > plain[what] {
				t.Errorf("%s takes %d round trips with tags, and %d without", what, got, plain[what])
			}
		}
	}
	t.Run("redis", func(t *testing.T) { compare(t, onRedis(t)) })
	t.Run("memory", func(t *testing.T) { inBubble(t, compare) })
}

func TestKnownTagsAreNotAskedForOnALocalHit(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		var calls atomic.Int64
		e := defineOn(f.node(), revSpec{Load: new(origin).load, Tags: func(ctx context.Context, id int) []string {
			calls.Add(1)
			return rowTags(ctx, id)
		}})
		for range 3 {
			wantGet(t.Context(), t, e, 1, 0)
			wantMany(t.Context(), t, e, []int{1}, 1)
		}
		wantEqual(t, "calls of Tags", calls.Load(), 1)
	})
}

func TestKnownTagsApplyToEveryWayOfLoading(t *testing.T) {
	ids := []int{1, 2, 3}
	warm := func(ctx context.Context, e *revEntity, _ *origin) { _, _ = e.Warm(ctx, slices.Values(ids), nil) }
	getMany := func(ctx context.Context, e *revEntity, _ *origin) { _, _ = e.GetMany(ctx, ids) }
	for _, way := range []struct {
		name               string
		batches, localOnly bool
		fill               func(context.Context, *revEntity, *origin)
	}{
		{name: "GetMany", fill: getMany},
		{name: "GetMany with LoadMany", batches: true, fill: getMany},
		{name: "Warm", fill: warm},
		{name: "Warm with LoadMany", batches: true, fill: warm},
		{name: "LocalOnly", localOnly: true, fill: getMany},
		{name: "GetOrLoad", fill: func(ctx context.Context, e *revEntity, o *origin) {
			for _, id := range ids {
				_, _ = e.GetOrLoad(ctx, id, func(ctx context.Context) (int, error) { return o.load(ctx, id) })
			}
		}},
	} {
		t.Run(way.name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
				ctx, o, n := t.Context(), new(origin), f.node()
				spec := revSpec{Load: o.load, NotFoundTTL: time.Hour, Tags: rowTags, LocalOnly: way.localOnly}
				if way.batches {
					spec.Load, spec.LoadMany = nil, o.loadMany
				}
				e := defineOn(n, spec)
				o.set(3, -1)
				way.fill(ctx, e, o)
				loads := o.count()
				wantGet(ctx, t, e, 1, 0)
				wantGetErr(ctx, t, e, 3, cache.ErrNotFound)
				o.wantLoads(t, loads)

				writer := n
				if f.redis != nil {
					writer = f.node()
				}
				o.change(writer, 1, 1)
				o.change(writer, 3, 1)
				n.hear()
				wantGet(ctx, t, e, 2, 0)
				o.wantLoads(t, loads)
				wantGet(ctx, t, e, 1, 1)
				wantGet(ctx, t, e, 3, 1)

				o.set(2, 1)
				noErr(t, writer.InvalidateTags(ctx, "table"))
				n.hear()
				wantGet(ctx, t, e, 2, 1)
			})
		})
	}
}

func TestOnlyItsOwnKnownTagsKeepAResultFromBeingStored(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		ctx, o, n := t.Context(), new(origin), f.node()
		e := defineOn(n, revSpec{LoadMany: o.loadMany, Tags: rowTags})
		load := o.stall(t)
		read := inBackground(t, func() (map[int]int, error) { return e.GetMany(ctx, []int{1, 2}) })
		load.await()
		o.change(n, 1, 1)
		load.open()
		_, err := read.wait()
		noErr(t, err)
		wantCached(ctx, t, e, 2, true)
		wantGet(ctx, t, e, 1, 1)
	})
}

func TestAKnownTagIsCapturedBeforeTheLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, o, a, b := t.Context(), new(origin), f.node(), f.node()
		spec := revSpec{Load: o.load, Tags: rowTags}
		onA, onB := defineOn(a, spec), defineOn(b, spec)
		load := o.stall(t)
		read := goGet(ctx, t, onA, 1)
		load.await()
		a.holdPushes() // so it stores the old revision
		o.change(b, 1, 1)
		load.open()
		read.want(0)
		wantGet(ctx, t, onB, 1, 1)
		a.hear()
		wantGet(ctx, t, onA, 1, 1)
	})
}

func TestKnownTagsHoldInAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, o, n := t.Context(), new(origin), f.node()
		e := defineOn(n, revSpec{Load: o.load, Tags: rowTags})
		n.failOps(func(backend.Op) bool { return true }, errSource)
		wantGet(ctx, t, e, 1, 0)
		wantEqual(t, "results kept out of the backend", n.stats("item").NotStored.Backend, 1)
		o.change(n, 1, 1)
		wantGet(ctx, t, e, 1, 1)
	})
}

func TestKnownTagsSeeTheDimensionsOfABackgroundRefresh(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		o, n := new(origin), f.node()
		e := defineOn(n, revSpec{
			TTL: time.Minute, StaleWhileRevalidate: time.Hour, Scope: dims(byTenant), Load: o.load,
			Tags: func(ctx context.Context, id int) []string {
				tenant, _ := byTenant.Value(ctx)
				return []string{fmt.Sprint(tenant, "/", id)}
			},
		})
		ours, theirs := byTenant.With(t.Context(), "42"), byTenant.With(t.Context(), "7")
		wantGet(ours, t, e, 1, 0)
		elapse(2 * time.Minute)
		o.set(1, 1)
		wantGet(ours, t, e, 1, 0)
		elapse(time.Second)
		wantGet(ours, t, e, 1, 1)
		wantGet(theirs, t, e, 1, 1)

		o.set(1, 2)
		noErr(t, n.InvalidateTags(t.Context(), "42/1"))
		wantGet(ours, t, e, 1, 2)
		wantGet(theirs, t, e, 1, 1)
	})
}

func TestSetOnlyInvalidatesUnderKnownTags(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, o, a, b := t.Context(), new(origin), f.node(), f.node()
		spec := revSpec{Load: o.load, Tags: rowTags}
		onA, onB := defineOn(a, spec), defineOn(b, spec)
		wantGet(ctx, t, onA, 1, 0)
		wantGet(ctx, t, onB, 1, 0)
		o.set(1, 2)
		noErr(t, onA.Set(ctx, 1, 1))
		b.hear()
		wantCached(ctx, t, onA, 1, false)
		wantGet(ctx, t, onB, 1, 2)
	})
}

func TestAnEntryThatLacksAKnownTagIsAMiss(t *testing.T) {
	for name, earlier := range map[string]func(context.Context, int) []string{
		"no tags":      nil,
		"some of them": func(context.Context, int) []string { return []string{"table"} },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				ctx, o := t.Context(), new(origin)
				build := func(tags func(context.Context, int) []string) *revEntity {
					return defineOn(f.node(), revSpec{Load: o.load, NotFoundTTL: time.Hour, Tags: tags})
				}
				o.set(2, -1)
				wantMany(ctx, t, build(earlier), []int{1, 2}, 1)
				o.set(1, 1)
				o.set(2, 1)
				wantEqual(t, "the later build's values", wantMany(ctx, t, build(rowTags), []int{1, 2}, 2), map[int]int{1: 1, 2: 1})

				// The earlier build takes the new entries, so the two do not keep replacing each other's.
				wantGet(ctx, t, build(earlier), 1, 1)
				wantGet(ctx, t, build(rowTags), 1, 1)
				o.wantLoads(t, 4)
			})
		})
	}
}

func TestAPageRestsOnTheKnownTagsOfWhatItRead(t *testing.T) {
	for name, prepare := range map[string]func(*origin){
		"a value":                       func(*origin) {},
		"an absence that is not cached": func(o *origin) { o.set(1, -1) },
		"an error":                      func(o *origin) { o.failWith(errSource) },
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
				ctx, o, n := t.Context(), new(origin), f.node()
				pages := defineOn(n, revSpec{Name: "page", Load: through(defineOn(n, revSpec{Load: o.load, Tags: rowTags}))})
				prepare(o)
				_, err := pages.Get(ctx, 1)
				noErr(t, err)
				wantCached(ctx, t, pages, 1, true)
				o.failWith(nil)
				o.change(n, 1, 1)
				wantGet(ctx, t, pages, 1, 1)
			})
		})
	}
}

func TestAPageOfAThousandRecordsWithKnownTagsIsStored(t *testing.T) {
	ctx, o, f := t.Context(), new(origin), onRedis(t)
	define := func(n *node) *revEntity {
		items := defineOn(n, revSpec{LoadMany: o.loadMany, Tags: rowTags})
		return defineOn(n, revSpec{Name: "page", Load: func(ctx context.Context, size int) (sum int, _ error) {
			revs, err := items.GetMany(ctx, idsBelow(size))
			for _, rev := range revs {
				sum += rev
			}
			return sum, err
		}})
	}
	a, b := f.node(), f.node()
	onA, onB := define(a), define(b)
	wantGet(ctx, t, onA, 1000, 0)
	wantCached(ctx, t, onB, 1000, true)

	o.change(a, 999, 5)
	b.hear()
	wantGet(ctx, t, onB, 1000, 5)
	wantEqual(t, "the last load", o.batches[len(o.batches)-1], []int{999})
	wantCached(ctx, t, onA, 1000, true)
}

func TestBadKnownTagsFailTheRead(t *testing.T) {
	for want, tags := range map[string]func(context.Context, int) []string{
		"a tag is empty": func(context.Context, int) []string { return []string{"table", ""} },
		"no such tenant": func(context.Context, int) []string { panic("no such tenant") },
	} {
		inBubble(t, func(t *testing.T, f *fleet) {
			ctx, o, n := t.Context(), new(origin), f.node()
			e := defineOn(n, revSpec{Load: o.load, Tags: tags})
			_, errOne := e.Get(ctx, 1)
			_, errMany := e.GetMany(ctx, []int{1, 2})
			_, errWarm := e.Warm(ctx, slices.Values([]int{1}), nil)
			for _, err := range []error{errOne, errMany, errWarm} {
				wantMention(t, err, "field Tags")
				wantMention(t, err, want)
			}
			o.wantLoads(t, 0)

			// A page that ignores the error could never be dropped by those tags.
			pages := defineOn(n, revSpec{Name: "page", Load: through(e)})
			wantGet(ctx, t, pages, 1, -1)
			wantCached(ctx, t, pages, 1, false)
		})
	}
}
