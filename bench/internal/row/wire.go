package row

import (
	"fmt"
	"sync/atomic"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

const wireCallers = 8

// An outcome is what becomes of the requests in a race of HTTP or gRPC.
type outcome int

const (
	hit     outcome = iota
	miss            // each request is new, and its response is stored
	private         // the response may not be stored
)

// A site is a server's surroundings: its cache, if it has one, and the count of its handler's runs.
type site struct {
	outcome outcome
	cache   *cache.Cache
	servers []*testserver.Server
	handled atomic.Int64
}

// besideBare is a race between a site with a cache on Redis and one with none.
func besideBare(id, title string, o outcome, target float64, start func(testserver.TB, Size, *site) Runner) Race {
	return Race{ID: id, Title: title, Entrants: []Entrant{
		{Name: "lamina", Start: func(t testserver.TB, size Size) Runner {
			b := startBackend(t, contender.Standalone)
			return start(t, size, &site{outcome: o, cache: newCache(t, contender.Options{Addr: b.addr}), servers: b.servers})
		}},
		{Name: "no cache", Target: target, Start: func(t testserver.TB, size Size) Runner {
			return start(t, size, &site{outcome: o})
		}},
	}}
}

func newCache(t testserver.TB, opts contender.Options) *cache.Cache {
	c, err := contender.NewCache(opts)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// runner times call, which asks for the resource with the given number and returns its length.
func (s *site) runner(t testserver.TB, size Size, callers, bytes int, call func(resource int64) (int, error)) Runner {
	var calls atomic.Int64
	run := func(n int) error {
		return share(callers, n, func(_, n int) error {
			for range n {
				resource := calls.Add(1)
				if s.outcome != miss {
					resource %= batch
				}
				if got, err := call(resource); err != nil {
					return err
				} else if got != bytes {
					return fmt.Errorf("got %d bytes, want %d", got, bytes)
				}
			}
			return nil
		})
	}
	must(t, run(3*batch))
	cached := s.servers != nil
	r := Runner{Servers: s.servers, Turn: func() (func(int) error, func(int)) {
		handled := s.handled.Load()
		return run, func(n int) {
			want := int64(n)
			if cached && s.outcome == hit {
				want = 0
			}
			if got := s.handled.Load() - handled; got != want {
				t.Fatalf("%d calls ran the handler %d times, want %d", n, got, want)
			}
			if s.cache != nil && s.outcome == miss {
				s.wantAllStored(t)
			}
		}
	}}
	if s.outcome == miss { // which bounds the memory that Redis takes
		r.Limit = max(size.Keys/10, batch)
	}
	return r
}

func (s *site) wantAllStored(t testserver.TB) {
	for _, e := range s.cache.Stats().Entities {
		if e.NotStored != (cache.NotStored{}) {
			t.Fatalf("some misses were not stored: %+v", e.NotStored)
		}
	}
}
