package cache_test

import (
	"context"
	"math/big"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
)

func loadPage(_ context.Context, c pageCursor) (int, error) { return *c.page, nil }

func loadPages(_ context.Context, cursors []pageCursor) (map[pageCursor]int, error) {
	pages := make(map[pageCursor]int)
	for _, c := range cursors {
		pages[c] = *c.page
	}
	return pages, nil
}

var pageSpecs = map[string]cache.Spec[pageCursor, int]{"Load": {Load: loadPage}, "LoadMany": {LoadMany: loadPages}}

func TestIDsThatShareAPointerAreDifferentRecords(t *testing.T) {
	for name, spec := range pageSpecs {
		t.Run(name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
				n, ctx := f.node(), t.Context()
				e, page := defineOn(n, spec), 0
				cursor := pageCursor{&page}
				for range 2 {
					for page = range 3 {
						wantGet(ctx, t, e, cursor, page)
						got, err := e.GetMany(ctx, []pageCursor{cursor})
						noErr(t, err)
						wantEqual(t, "GetMany", got[cursor], page)
					}
				}
				wantEqual(t, "loads", n.stats("item").Loads, 3)
				page = 3
				wantCached(ctx, t, e, cursor, false)
			})
		})
	}
}

// A bigNumber is like a decimal: each parse of one text gives another pointer.
type bigNumber struct{ digits *big.Int }

func (n bigNumber) MarshalText() ([]byte, error) { return n.digits.MarshalText() }

// wantOneRecord checks that ids which anew makes, and which are not ==, are one record everywhere.
func wantOneRecord[K comparable](t *testing.T, anew func() K) {
	for name, hasBackend := range map[string]bool{"memory": true, "embedded": false} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				if !hasBackend {
					f.store = nil
				}
				var loads atomic.Int64
				n, ctx := f.node(), t.Context()
				e := defineOn(n, cache.Spec[K, int64]{LoadMany: func(_ context.Context, ids []K) (map[K]int64, error) {
					time.Sleep(time.Second)
					return map[K]int64{anew(): loads.Add(int64(len(ids)))}, nil // as if scanned from a row
				}})
				first, second := goGet(ctx, t, e, anew()), goGet(ctx, t, e, anew())
				first.want(1)
				second.want(1)
				synctest.Wait()
				for range 100 {
					wantGet(ctx, t, e, anew(), 1)
				}
				wantEqual(t, "reads", n.stats("item").Reads, cache.Reads{Loaded: 1, Joined: 1, L1: 100})

				noErr(t, e.Invalidate(ctx, anew()))
				ids := []K{anew(), anew()}
				got, err := e.GetMany(ctx, ids)
				noErr(t, err)
				wantEqual(t, "GetMany", []int64{got[ids[0]], got[ids[1]]}, []int64{2, 2})

				noErr(t, e.Set(ctx, anew(), 7))
				wantGet(ctx, t, e, anew(), 3)
				wantGet(cache.Bypass(ctx), t, e, anew(), 4)
			})
		})
	}
}

func TestIDsWithOneTextAreOneRecord(t *testing.T) {
	type price struct {
		Currency string
		Amount   bigNumber
	}
	t.Run("a number", func(t *testing.T) { wantOneRecord(t, func() bigNumber { return bigNumber{big.NewInt(1295)} }) })
	t.Run("a field", func(t *testing.T) {
		wantOneRecord(t, func() price { return price{"EUR", bigNumber{big.NewInt(1295)}} })
	})
	t.Run("a time", func(t *testing.T) {
		wantOneRecord(t, func() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.FixedZone("IST", 19800)) })
	})
}

// A database that ignores case returns a row under its own spelling.
func TestLoadManyMayAnswerInAnotherSpelling(t *testing.T) {
	type coupons = cache.Entity[string, int]
	for name, read := range map[string]func(*testing.T, *coupons){
		"Get":    func(t *testing.T, e *coupons) { wantGet(t.Context(), t, e, "SPRING10", 10) },
		"Bypass": func(t *testing.T, e *coupons) { wantGet(cache.Bypass(t.Context()), t, e, "SPRING10", 10) },
		"GetMany": func(t *testing.T, e *coupons) {
			got, err := e.GetMany(t.Context(), []string{"SPRING10", "spring10", "Summer5", "none"})
			noErr(t, err)
			wantEqual(t, "GetMany", got, map[string]int{"SPRING10": 10, "spring10": 10, "Summer5": 5})
		},
		"Warm": func(t *testing.T, e *coupons) {
			report, err := e.Warm(t.Context(), slices.Values([]string{"SPRING10", "none"}), nil)
			noErr(t, err)
			wantEqual(t, "report", report.WarmProgress, cache.WarmProgress{Loaded: 1, NotFound: 1})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				e := defineOn(f.node(), cache.Spec[string, int]{
					Normalize: strings.ToLower, NotFoundTTL: time.Hour,
					LoadMany: func(context.Context, []string) (map[string]int, error) {
						return map[string]int{"Spring10": 10, "summer5": 5, "SUMMER5": -1}, nil // the exact spelling wins
					},
				})
				read(t, e)
				wantGet(t.Context(), t, e, "Spring10", 10)
			})
		})
	}
}

// A dashedID has the bytes of a [2]byte, but another text.
type dashedID [2]byte

func (dashedID) MarshalText() ([]byte, error) { return []byte("ab-01"), nil }

func TestInvalidateRefusesAnIDThatNamesNoRecord(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		type line struct{ Order, Number int }
		type swapped struct{ Number, Order int }
		n, ctx := f.node(), t.Context()
		numbers := defineOn(n, revSpec{Name: "number"})
		defineOn(n, cache.Spec[dashedID, int]{Name: "dashed"})
		defineOn(n, cache.Spec[[2]byte, int]{Name: "bytes"})
		defineOn(n, cache.Spec[line, int]{Name: "line"})
		deferred, _ := n.Defer(ctx)
		for name, c := range map[string]struct {
			err    error
			entity string
		}{
			"bytes for a marshaler": {cache.Invalidate(ctx, n.Cache, "dashed", nil, [2]byte{0xab, 1}), "dashed"},
			"a marshaler for bytes": {cache.Invalidate(ctx, n.Cache, "bytes", nil, dashedID{0xab, 1}), "bytes"},
			"padded digits":         {cache.Invalidate(ctx, n.Cache, "number", nil, "0915"), "number"},
			"a struct for a number": {cache.Invalidate(ctx, n.Cache, "number", nil, line{9, 15}), "number"},
			"a part of a struct":    {cache.Invalidate(ctx, n.Cache, "line", nil, 9), "line"},
			"swapped fields":        {cache.Invalidate(ctx, n.Cache, "line", nil, swapped{Order: 9, Number: 15}), "line"},
			"under Defer":           {cache.Invalidate(deferred, n.Cache, "line", nil, 9), "line"},
		} {
			if c.err == nil || !strings.Contains(c.err.Error(), c.entity) {
				t.Errorf("%s: error = %v, want one that names the entity", name, c.err)
			}
		}

		// Another type with the same text does name the record.
		for _, invalidate := range []func() error{
			func() error { return cache.Invalidate(ctx, n.Cache, "number", nil, uint64(915)) },
			func() error { return cache.Invalidate(ctx, n.Cache, "number", nil, "915") },
		} {
			noErr(t, numbers.Set(ctx, 915, 1))
			noErr(t, invalidate())
			wantCached(ctx, t, numbers, 915, false)
		}
	})
}
