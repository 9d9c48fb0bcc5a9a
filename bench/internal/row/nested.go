package row

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

var nestedRace = Race{
	ID: "L1Nested", Title: "L1 hit, inside a load",
	Entrants: []Entrant{{Name: "lamina", Start: pageReads(true)}, {Name: "lamina, plain", Target: 0.6, Start: pageReads(false)}},
}

// productsOnAPage is how many different products one load reads.
const productsOnAPage = 20

var errPageDone = errors.New("the page's reads are done")

// pageReads starts a runner that reads the products of one page after another, each inside the page's
// load or outside any. The loads begin before the timing and end after it, so only the hits are timed.
func pageReads(inside bool) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		opts := size.options(contender.Options{})
		server := serverFor(t, contender.Lamina, &opts)
		c := open(t, contender.Lamina, opts)
		readOnce(t, c, shuffled(size.Keys))
		pages := define[bool](t, c.Cache, "page", nil)
		callers, reads := newAudience(c.Bind), 4*size.Keys
		return Runner{Limit: reads, Turn: func() (func(int) error, func(int)) {
			var requests []request
			var loads sync.WaitGroup
			done := make(chan struct{})
			for page, n := range shuffled(reads / productsOnAPage) {
				first := n * productsOnAPage % size.Keys
				ctx := callers.request(first).ctx
				if inside {
					ctx = beginLoad(ctx, pages, int64(page), &loads, done)
				}
				for _, i := range shuffled(productsOnAPage) {
					requests = append(requests, request{ctx, int64(firstID + first + i)})
				}
			}
			check := witness(t, c, server, inL1)
			run := func(n int) error { return read(c, requests, runtime.GOMAXPROCS(0), n) }
			return run, func(n int) {
				check(n)
				close(done)
				loads.Wait()
			}
		}}
	}
}

// beginLoad returns the context of a page's load, which fails when done is closed.
func beginLoad(ctx context.Context, pages *cache.Entity[int64, bool], page int64, loads *sync.WaitGroup, done chan struct{}) context.Context {
	inner := make(chan context.Context)
	loads.Go(func() {
		_, _ = pages.GetOrLoad(ctx, page, func(ctx context.Context) (bool, error) {
			inner <- ctx
			<-done
			return false, errPageDone
		})
	})
	return <-inner
}
