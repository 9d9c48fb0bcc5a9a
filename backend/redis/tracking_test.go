package redis_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace/grammar"
)

// gen is named like a cache's generation, so it is tracked by its prefix.
const gen = "shop:gen:record:product:1"

func TestOnlyWatchTakesATrackingSlot(t *testing.T) {
	t.Parallel()
	for _, rules := range []string{"~* +@all", "~* +@all -getrange -mget"} {
		s := testserver.Redis(t, user(rules)...)
		c := open(t, withUser(s.URL(), "app:sesame"), nil)
		c.do(each(2000, "entry", setOwnName)...)
		c.do(get("entry0"), get("missing"), watch("gen"), backend.Op{Kind: backend.Remaining, Key: "entry1"})
		c.do(append(each(2000, "entry", get), watch("gen"))...)
		c.do(append(each(100, "entry", get), del("other"))...)
		if n := s.Stat("tracking_total_keys:"); n != 1 {
			t.Errorf("%s: %d keys are tracked, want only the watched one", rules, n)
		}
	}
}

// A slot of the tracking table lasts until its key is written, which a missing key may never be.
// A full table pushes out other keys, whose readers then take them for changed.
func TestGenerationsTakeNoTrackingSlot(t *testing.T) {
	t.Parallel()
	for query, byPrefix := range map[string]bool{"": true, "?tracking=keys": false} {
		s := testserver.Redis(t, "--tracking-table-max-keys", "100")
		c := open(t, s.URL()+query, nil)
		all := grammar.Service("shop").All()
		s.Do("SET", all, "1")
		for i := range 200 {
			c.do(append(each(20, gen+strconv.Itoa(i)+":", watch), watch(all), get("shop:entry"))...)
		}
		c.ping()
		slots, pushes := s.Stat("tracking_total_keys:"), c.changes(all)
		if (slots == 0) != byPrefix || (pushes == 0) != byPrefix {
			t.Errorf("%q: %d slots, and %d pushes for a key that never changed", query, slots, pushes)
		}
	}
}

func TestEachServiceIsTracked(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL(), nil)
	for _, key := range []string{"shop:gen:all", "shop2:gen:all", "shop:gen:tags"} {
		s.Do("SET", key, "1")
		c.ping()
		watched, before := c.do(watch(key))[0].Watched, c.changes(key)
		s.Do("DEL", key)
		if c.ping(); !watched || c.changes(key) == before {
			t.Errorf("%s: watched %v, and no push", key, watched)
		}
	}
	if c.do(set("plain", "v"), watch("plain"))[1].Watched {
		t.Error("a key outside the tracked prefixes is reported as watched")
	}
}

// Dragonfly, for one, tracks keys but no prefix.
func TestServerWithoutPrefixesTracksKeys(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL(), rewriting("BCAST", "BCASX"))
	c.watch(gen)
	s.Do("DEL", gen)
	if c.ping(); c.changes(gen) != 1 {
		t.Errorf("%d pushes, want 1", c.changes(gen))
	}
}

func TestReadsWorkWhileWritesAreRefused(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]func(*testserver.RedisServer){
		"NOREPLICAS": func(s *testserver.RedisServer) { s.Do("CONFIG", "SET", "min-replicas-to-write", "1") },
		"paused":     func(s *testserver.RedisServer) { s.Do("CLIENT", "PAUSE", "600000", "WRITE") },
		"MISCONF":    func(s *testserver.RedisServer) { failSnapshots(t, s) },
	} {
		s := testserver.Redis(t)
		c := open(t, s.URL(), nil)
		c.do(set("shop:entry", "v"), set(gen, "1"))
		startInstance(t, s.URL(), sized(10)).readAll(t, 0, 100)
		reader := startInstance(t, s.URL(), sized(10))
		reader.read(t, 0)
		refuse(s)
		if reader.readAll(t, 1, 99); reader.loads.Load() != 0 {
			t.Errorf("%s: %d of 99 stored records were loaded", name, reader.loads.Load())
		}
		for _, c := range []*client{c, open(t, s.URL(), nil)} { // the second connects during the fault
			c.ping()
			for _, op := range c.try(get("shop:entry"), watch(gen), get("shop:entry")) {
				if !op.OK {
					t.Errorf("%s: %+v", name, op)
				}
			}
		}
	}
}

// failSnapshots puts a directory where the server saves its data, so that it refuses writes.
func failSnapshots(t *testing.T, s *testserver.RedisServer) {
	t.Helper()
	if err := os.Mkdir(filepath.Join(s.Do("CONFIG", "GET", "dir").List[1].Text, "dump.rdb"), 0o700); err != nil {
		t.Fatal(err)
	}
	s.Do("CONFIG", "SET", "save", "3600 1")
	s.Do("BGSAVE")
	eventually(t, "MISCONF", func() bool {
		_, err := s.Try("DEL", "other")
		return err != nil && strings.Contains(err.Error(), "MISCONF")
	})
}

func TestCommandsOnTheWire(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL(), nil)
	c.watch(gen)
	m := s.Monitor()
	for _, test := range []struct {
		ops  []backend.Op
		want string
	}{
		{[]backend.Op{get("shop:product:1"), watch(gen)}, "GETRANGE PTTL GET"},
		{[]backend.Op{add(gen, "1"), watch(gen), add("lease", "1"), get("lease")}, "SET SET GET GET"},
		{[]backend.Op{set("e", "1"), watch(gen), del("lease")}, "SET DEL GET"},
		{[]backend.Op{del(gen)}, "DEL"},
		{each(16, "shop:product:", setOwnName), strings.TrimSpace(strings.Repeat("SET ", 16))}, // they are small
		{[]backend.Op{get("shop:product:1"), watch(gen)}, "GET GET"},
		{append(each(500, "shop:product:", get), each(500, gen, watch)...), "MGET MGET"},
		{[]backend.Op{get("shop:product:1"), del("shop:product:1"), get("shop:product:1")}, "GET DEL GET"},
	} {
		m.Reset()
		c.do(test.ops...)
		var names []string
		for _, command := range m.Commands() {
			names = append(names, command[0])
		}
		if got := strings.Join(names, " "); got != test.want {
			t.Errorf("sent %s, want %s", got, test.want)
		}
	}
}

func TestPingIsOneCommand(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL(), nil)
	c.ping()
	m := s.Monitor()
	c.ping()
	if got := m.Commands(); len(got) != 1 || got[0][0] != "HELLO" {
		t.Errorf("a Ping sent %q, want one HELLO", got)
	}
}

// rueidis moves a batch of 2,000 commands to a pooled connection, whose pushes are lost.
func TestHugeBatchStaysOnTheTrackedConnection(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	c := open(t, link.URL(), nil)
	ops := c.do(append(each(3000, "k", setOwnName), each(3000, "k", watch)...)...)
	if last := ops[len(ops)-1]; !last.Watched {
		t.Fatalf("the last key is not watched: %+v", last)
	}
	s.Do("DEL", "k2999")
	c.ping()
	if c.changes("k2999") != 1 || link.Conns() != 1 {
		t.Errorf("%d pushes over %d connections, want 1 and 1", c.changes("k2999"), link.Conns())
	}
}

func TestLargeReadsAreWatchedAndKeepTheirPlaces(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, user("~k* +@all")...)
	c := open(t, withUser(s.URL(), "app:sesame"), nil)
	c.do(each(1500, "k", setOwnName)...)
	ops := each(1600, "k", get)
	for i := 1; i < len(ops); i += 2 {
		ops[i].Kind = backend.Watch
	}
	for i, op := range c.do(ops...) {
		found := i < 1500
		if op.OK != found || op.Watched != (found && i%2 == 1) || found && string(op.Value) != op.Key {
			t.Fatalf("operation %d: %+v", i, op)
		}
	}
	s.Do("DEL", "k1498", "k1499")
	c.ping()
	if c.changes("k1498") != 0 || c.changes("k1499") != 1 {
		t.Errorf("%d pushes for the Get and %d for the Watch", c.changes("k1498"), c.changes("k1499"))
	}

	ops = c.try(append(each(100, "k", get), get("forbidden"))...)
	if !ops[0].OK || !errors.Is(ops[100].Err, backend.ErrRefused) {
		t.Errorf("with one forbidden key: first %+v, last %+v", ops[0], ops[100])
	}
}

func TestTrackingIsOneShotAndOwnWritesPush(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL(), nil)
	c.watch("k")
	c.do(set("k", "mine"))
	s.Do("SET", "k", "theirs")
	s.Do("SET", "unwatched", "theirs")
	c.ping()
	if c.changes("k") != 1 || c.changes("unwatched") != 0 || c.losses() != 0 {
		t.Errorf("%d pushes, %d for an unwatched key, %d losses; want 1, 0, 0", c.changes("k"), c.changes("unwatched"), c.losses())
	}
}

func TestIndirectChangesAreAnnounced(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testserver.RedisServer, *client){
		"extension": func(s *testserver.RedisServer, _ *client) { s.Do("PEXPIRE", "k", "100000") },
		"eviction by an own write": func(s *testserver.RedisServer, c *client) {
			s.Do("CONFIG", "SET", "maxmemory-policy", "volatile-ttl")
			s.Do("CONFIG", "SET", "maxmemory", "4mb")
			for i := 0; s.Do("EXISTS", "k").Int == 1; i++ {
				filler := set("filler"+strconv.Itoa(i), strings.Repeat("x", 100<<10))
				filler.TTL *= 2
				c.try(filler)
			}
		},
		"a full tracking table": func(s *testserver.RedisServer, c *client) {
			s.Do("CONFIG", "SET", "tracking-table-max-keys", "1")
			eventually(c.t, "the key to be pushed out", func() bool {
				c.do(each(20, "a", watch)...)
				c.do(watch("l"))
				return c.changes("k") > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := testserver.Redis(t)
			c := open(t, s.URL(), nil)
			c.watch("k")
			change(s, c)
			c.ping()
			if c.changes("k") == 0 {
				t.Error("no push")
			}
		})
	}
}

func TestNothingIsWatchedWithoutAListenerAndEveryListenerHears(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	b, err := redis.OpenPatient(s.URL(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	first := &client{Backend: b, t: t, changed: map[string]int{}}
	second := &client{Backend: b, t: t, changed: map[string]int{}}
	if op := first.do(set("k", "v"), watch("k"))[1]; !op.OK || op.Watched {
		t.Errorf("with no listener: %+v", op)
	}
	b.Listen(first)
	b.Listen(second)
	first.watch("other")
	s.Do("DEL", "other")
	first.ping()
	if first.changes("other") != 1 || second.changes("other") != 1 {
		t.Errorf("the listeners heard %d and %d pushes, want 1 each", first.changes("other"), second.changes("other"))
	}
}

// A gate is a listener that holds up Lost, to show what can succeed before Lost has returned.
type gate struct {
	entered, open chan struct{}
	once          sync.Once
}

func (*gate) Changed(string) {}

func (g *gate) Lost() {
	g.once.Do(func() { close(g.entered) })
	<-g.open
}

func TestLostComesBeforeTheReplacementServes(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	c := open(t, link.URL(), nil)
	g := &gate{entered: make(chan struct{}), open: make(chan struct{})}
	c.Listen(g)
	c.watch("k")
	link.Kill()
	<-g.entered

	served := make(chan error, 2)
	go func() { served <- c.pingWithin(patience) }()
	go func() { served <- c.try(watch("k"))[0].Err }()
	for range 3 { // each of these starts later than those two, and has as much to do
		open(t, link.URL(), nil).watch("other")
	}
	early := len(served)
	close(g.open)
	if err := errors.Join(<-served, <-served); err != nil || early > 0 {
		t.Errorf("%d calls returned before Lost did; error: %v", early, err)
	}
}

func TestOptionsThatBreakTheContractAreIgnored(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	c := open(t, "", &redis.Options{Client: &rueidis.ClientOption{
		InitAddress:           []string{link.Addr()},
		ClientName:            "mine",
		SelectDB:              3,
		DisableAutoPipelining: true,
		PipelineMultiplex:     3,
		BlockingPipeline:      2,
		ClientTrackingOptions: []string{"BCAST", "NOLOOP"},
		ReplicaOnly:           true,
		SendToReplicas:        func(rueidis.Completed) bool { return true },
		Standalone:            rueidis.StandaloneOption{ReplicaAddress: []string{testserver.FreeAddr(t)}},
		ConnLifetime:          time.Millisecond,
		OnInvalidations:       func([]rueidis.RedisMessage) { t.Error("the user's callback ran") },
	}})
	c.watch("k")
	c.do(set("k", "new"), set("other", "new"))
	c.ping()
	if c.changes("k") != 1 || c.changes("other") != 0 || c.losses() != 0 || link.Conns() != 1 {
		t.Errorf("%d pushes, %d for an unwatched key, %d losses, %d connections; want 1, 0, 0, 1",
			c.changes("k"), c.changes("other"), c.losses(), link.Conns())
	}
	if !slices.ContainsFunc(strings.Split(s.Do("CLIENT", "LIST").Text, "\n"), func(line string) bool {
		return strings.Contains(line, " name=mine ") && strings.Contains(line, " db=3 ")
	}) {
		t.Error("the client's name or database was not used")
	}
}

// A server that drops some handshakes is restarting or full, and is not a proxy.
func TestHangUpsDoNotTurnPushesOff(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	var dials atomic.Int32
	c := open(t, s.URL(), dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := dialTCP(ctx, addr)
		if n := dials.Add(1); err == nil && (n == 1 || n == 3) {
			_ = conn.Close()
		}
		return conn, err
	}))
	c.recover()
	c.watch("k")
}
