package row

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

type client = contender.Client[contender.Product]

func open(t testserver.TB, kind contender.Kind, opts contender.Options) *client {
	return contender.Open(t, kind, opts, loader(opts))
}

func loader(opts contender.Options) contender.Loader[contender.Product] {
	if opts.Large {
		return contender.LoadLargeProduct
	}
	return contender.LoadProduct
}

// Keys are numbered from 0. Each is a record of its own, and each run of batch keys shares a
// tenant and a locale.
const (
	tenants = 10
	batch   = 100
	firstID = 100_000
)

var locales = [...]string{"en", "de", "fr", "ja"}

// A request is what a caller has in hand when it asks for a key.
type request struct {
	ctx context.Context
	id  int64
}

type binder = func(ctx context.Context, tenant, locale string) context.Context

// An audience is a context for each pair of tenant and locale.
type audience [tenants * len(locales)]context.Context

func tenantName(i int) string { return strconv.Itoa(40 + i%tenants) }

func newAudience(bind binder) *audience {
	var a audience
	for i := range a {
		a[i] = bind(context.Background(), tenantName(i), locales[i/tenants])
	}
	return &a
}

func (a *audience) request(key int) request {
	return request{a[key/batch%len(a)], int64(firstID + key)}
}

func (a *audience) requests(keys []int) []request {
	requests := make([]request, len(keys))
	for i, key := range keys {
		requests[i] = a.request(key)
	}
	return requests
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// shuffled returns the first n keys, in an order that is the same for every contender.
func shuffled(n int) []int { return seeded().Perm(n) }

// span returns n keys in order.
func span(first, n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = first + i
	}
	return keys
}

// zipf returns n draws from the first keys keys. The popular ones are scattered among them.
func zipf(keys, n int) []int {
	rank, z := shuffled(keys), rand.NewZipf(seeded(), 1.01, 1, uint64(keys-1))
	draws := make([]int, n)
	for i := range draws {
		draws[i] = rank[z.Uint64()]
	}
	return draws
}

// share splits n operations among workers, and gives each its first and how many.
func share(workers, n int, work func(first, n int) error) error {
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		from, to := int(int64(n)*int64(w)/int64(workers)), int(int64(n)*int64(w+1)/int64(workers))
		wg.Go(func() { errs[w] = work(from, to-from) })
	}
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

var errWrongProduct = errors.New("a read returned another product")

// read makes n reads on workers goroutines, going round the requests, and checks each answer.
func read(c *client, requests []request, workers, n int) error {
	return share(workers, n, func(first, n int) error { return readInTurn(c, requests, first%len(requests), n) })
}

func readInTurn(c *client, requests []request, i, n int) error {
	for range n {
		r := &requests[i]
		if p, err := c.Get(r.ctx, r.id); err != nil {
			return err
		} else if p.ID != r.id {
			return errWrongProduct
		}
		i++
		if i == len(requests) {
			i = 0
		}
	}
	return nil
}

// readOnce reads each of the keys once, concurrently.
func readOnce(t testserver.TB, c *client, keys []int) {
	t.Helper()
	must(t, read(c, newAudience(c.Bind).requests(keys), contender.Goroutines, len(keys)))
}

func must(t testserver.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// info returns a number from Redis's INFO.
func info(t testserver.TB, server *testserver.RedisServer, section, field string) int64 {
	t.Helper()
	for line := range strings.Lines(server.Do("INFO", section).Text) {
		if text, ok := strings.CutPrefix(line, field+":"); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			must(t, err)
			return n
		}
	}
	t.Fatalf("INFO %s has no %s", section, field)
	return 0
}

// A tier is where a row says that its reads are answered.
type tier string

const (
	inL1     tier = "local hits"
	inL2     tier = "Redis hits"
	inLoader tier = "loads"
)

// witness returns a check that the n reads made after this call were all answered in one tier.
// It asks the loader, Redis's own count of hits if there is a server, and lamina's Stats.
func witness[V any](t testserver.TB, c *contender.Client[V], server *testserver.RedisServer, want tier) (check func(n int)) {
	count := func() (loads, redisHits, reported int64) {
		if server != nil {
			redisHits = info(t, server, "stats", "keyspace_hits")
		}
		if c.Cache != nil {
			r := c.Reads()
			reported = int64(map[tier]uint64{inL1: r.L1, inL2: r.L2, inLoader: r.Loaded}[want])
		}
		return c.Loads(), redisHits, reported
	}
	loads0, hits0, reported0 := count()
	return func(ops int) {
		loads, hits, reported := count()
		loads, hits, reported = loads-loads0, hits-hits0, reported-reported0
		n := int64(ops)
		ok := map[tier]bool{
			inL1:     loads == 0 && (hits == 0 || c.Cache != nil), // lamina re-reads its wide generations now and then
			inL2:     loads == 0 && (server == nil || hits >= n),
			inLoader: loads == n,
		}[want]
		if !ok || c.Cache != nil && reported != n {
			seen := fmt.Sprintf("%d loads and %d hits in Redis", loads, hits)
			if c.Cache != nil {
				seen += fmt.Sprintf(", and Stats counted %d", reported)
			}
			t.Fatalf("%d reads should all have been %s, but made %s", n, want, seen)
		}
	}
}
