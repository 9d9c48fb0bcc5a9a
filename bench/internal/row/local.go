package row

import (
	"context"
	"runtime"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var sharedRace = Race{
	ID: "L1Shared", Title: "L1 hit, Shared struct",
	Entrants: []Entrant{
		localHits{kind: contender.Lamina}.entrant(0),
		localHits{kind: contender.Otter}.entrant(1.1),
		localHits{kind: contender.Sturdyc}.entrant(0),
	},
}

var copiedRace = Race{
	ID: "L1Copied", Title: "L1 hit, copied",
	Entrants: []Entrant{
		localHits{kind: contender.Lamina, opts: contender.Options{Copied: true}}.entrant(0),
		localHits{kind: contender.GoRedis}.entrant(6),
		localHits{kind: contender.Aside}.entrant(0),
	},
}

var taggedRace = Race{
	ID: "L1Tagged", Title: "L1 hit, with Spec.Tags", SmallOnly: true,
	Entrants: []Entrant{localHits{kind: contender.Lamina, opts: contender.Options{Tagged: true}}.entrant(0), plainHits(0.95)},
}

var verifiedRace = Race{
	ID: "L1Verified", Title: "L1 hit, with Verify at 0.001 and a status page", SmallOnly: true,
	Entrants: []Entrant{localHits{kind: contender.Lamina, opts: contender.Options{Verified: true}}.entrant(0), plainHits(0.95)},
}

func plainHits(target float64) Entrant {
	return Entrant{Name: "lamina, plain", Target: target, Start: localHits{kind: contender.Lamina}.start}
}

// boundRace charges each read for making its context, which can be cancelled. lamina hashes a dimension's value there,
// which the other rows do not see.
var boundRace = Race{
	ID: "L1NewContext", Title: "L1 hit, Shared, with a new cancellable context", SmallOnly: true,
	Entrants: []Entrant{
		localHits{kind: contender.Lamina, bind: true}.entrant(0),
		localHits{kind: contender.Otter, bind: true}.entrant(0),
	},
}

var (
	hotKeyRace = meteredRace("L1HotKey", "L1 hit, one hot key, metrics on", func(int) []int { return []int{0} })
	zipfRace   = meteredRace("L1Zipf", "L1 hit, Zipf, metrics on", func(keys int) []int { return zipf(keys, 5*keys) })
)

func meteredRace(id, title string, order func(keys int) []int) Race {
	return Race{ID: id, Title: title, SmallOnly: true, Entrants: []Entrant{
		localHits{kind: contender.Lamina, opts: contender.Options{Metrics: true}, order: order}.entrant(0),
		localHits{kind: contender.Otter, opts: contender.Options{Metrics: true}, order: order}.entrant(1),
	}}
}

// warmReads is how often each key is read before the timing, so that every admission policy has
// found it hot. Their frequency counts stop at 15.
const warmReads = 20

// warmOrder returns the hot keys in an order that has nothing to do with that of the timed reads. A cache
// that loads without blocking lays its entries out as they come, and the processor would fetch them ahead.
func warmOrder(size Size) []int { return span(0, size.Keys) }

// localHits describes an entrant that reads warm keys, on one goroutine for each core.
type localHits struct {
	kind  contender.Kind
	opts  contender.Options
	bind  bool                 // make a context for each read
	order func(keys int) []int // nil is every key, shuffled
}

func (l localHits) entrant(target float64) Entrant {
	return Entrant{Name: string(l.kind), Target: target, Start: l.start}
}

func (l localHits) start(t testserver.TB, size Size) Runner {
	opts := size.options(l.opts)
	server := serverFor(t, l.kind, &opts)
	c := open(t, l.kind, opts)
	keys := shuffled(size.Keys)
	for range warmReads {
		readOnce(t, c, warmOrder(size))
	}
	if l.order != nil {
		keys = l.order(size.Keys)
	}
	requests := newAudience(c.Bind).requests(keys)
	reader := c
	if l.bind {
		reader = rebinding(c)
	}
	run := func(n int) error { return read(reader, requests, runtime.GOMAXPROCS(0), n) }
	turn := func() (func(int) error, func(int)) { return run, witness(t, c, server, inL1) }
	if opts.Verified { // its checks are loads, which witness would refuse
		turn = func() (func(int) error, func(int)) {
			before := c.Reads().L1
			return run, func(n int) {
				if hits := c.Reads().L1 - before; hits != uint64(n) {
					t.Fatalf("%d of %d reads were local hits", hits, n)
				}
			}
		}
	}
	return Runner{Turn: turn}
}

// serverFor starts a Redis, and names it in opts, unless the cache needs none.
func serverFor(t testserver.TB, kind contender.Kind, opts *contender.Options) *testserver.RedisServer {
	if kind == contender.Otter || kind == contender.Sturdyc {
		return nil
	}
	server := testserver.Redis(t) // lamina pays for checking its heartbeat and generations
	opts.Addr = server.Addr()
	return server
}

// rebinding returns a client that makes each read's context anew.
func rebinding(c *client) *client {
	var names [tenants]string
	for i := range names {
		names[i] = tenantName(i)
	}
	return &client{Get: func(_ context.Context, id int64) (contender.Product, error) {
		i := int(id-firstID) / batch % len(audience{})
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		return c.Get(c.Bind(ctx, names[i%tenants], locales[i/tenants]), id)
	}}
}
