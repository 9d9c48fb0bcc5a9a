package cache_test

import "testing"

func TestWarmTakesEachIDAsItIsYielded(t *testing.T) {
	for name, spec := range pageSpecs {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				const pages = 20
				e := defineOn(f.node(), spec)
				report, err := e.Warm(t.Context(), func(yield func(pageCursor) bool) {
					page := new(0)
					for *page < pages && yield(pageCursor{page}) {
						*page++
					}
				}, nil)
				noErr(t, err)
				wantEqual(t, "loaded", report.Loaded, pages)
				for page := range pages {
					got, ok, err := e.Peek(t.Context(), pageCursor{&page})
					noErr(t, err)
					wantEqual(t, "Peek", []any{got, ok}, []any{page, true})
				}
			})
		})
	}
}
