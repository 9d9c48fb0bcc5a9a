package redis_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

func unreached(err error) bool {
	return err != nil && !errors.Is(err, backend.ErrRefused) && !errors.Is(err, backend.ErrAuth)
}

func TestServerStartsLateAndRestarts(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	s.Stop()
	c := open(t, s.URL(), nil)
	ops := []backend.Op{get("k")}
	c.Do(context.Background(), ops) // rueidis would retry a read with no deadline for ever
	if err := c.Ping(context.Background()); !unreached(err) || !unreached(ops[0].Err) {
		t.Fatalf("with the server down, Ping: %v; Do: %v", err, ops[0].Err)
	}
	s.Start()
	c.ping()
	c.watch("k")
	if c.losses() != 0 {
		t.Error("Lost was announced for the first connection")
	}

	s.Stop()
	eventually(t, "an idle backend to announce Lost", func() bool { return c.losses() > 0 })
	s.Start()
	c.ping()
	c.watch("k")
}

// rueidis ignores deadlines while its ring is full. The server stays frozen until every caller
// has returned, so one that waited for it would never return.
func TestFrozenServerHoldsNoCaller(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := openRacing(t, s.URL(), nil)
	c.watch("k")
	s.Freeze()
	var callers sync.WaitGroup
	var timedOut atomic.Int32
	for i := range 3000 {
		callers.Go(func() {
			var err error
			if i%100 == 0 {
				err = c.pingWithin(250 * time.Millisecond)
			} else {
				err = c.within(250*time.Millisecond, get("e"), watch("k"))[0].Err
			}
			if errors.Is(err, context.DeadlineExceeded) {
				timedOut.Add(1)
			}
		})
	}
	eventually(t, "every caller to time out", func() bool { return timedOut.Load() == 3000 })
	callers.Wait()
	s.Thaw()
	c.recover()
	c.watch("k")
}

func TestAbandonedCallsGiveTheirPlacesBack(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	var connected atomic.Bool // until then a slow dial may be raced by another
	c := openRacing(t, link.URL(), dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		if connected.Load() {
			return nil, errors.New("the first connection has to last")
		}
		return dialTCP(ctx, addr)
	}))
	c.ping()
	connected.Store(true)
	for range 3 {
		link.Hold()
		var callers sync.WaitGroup
		for range 400 {
			callers.Go(func() { c.within(50*time.Millisecond, get("k")) })
		}
		callers.Wait()
		link.Release()
		c.watch("k")
	}
	if c.losses() != 0 {
		t.Error("a pause was announced as Lost")
	}
}

// rueidis ignores deadlines behind another caller's dial, and ends a dial with its caller.
func TestSlowDialOutlivesItsCallers(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	finish := make(chan struct{})
	var dials atomic.Int32
	opts := dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		first := finish
		if dials.Add(1) > 1 {
			first = nil
		}
		select {
		case <-first:
			return dialTCP(ctx, addr)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	opts.DialTimeout = time.Hour
	c := openRacing(t, s.URL(), opts)
	eventually(t, "later dials to race the first", func() bool {
		if err := c.within(20*time.Millisecond, get("k"))[0].Err; !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("behind a dial: %v", err)
		}
		return dials.Load() > 2
	})
	close(finish)
	c.watch("k")
}

func TestSlowTLSHandshakeFinishes(t *testing.T) {
	t.Parallel()
	s := testserver.RedisTLS(t)
	link := testserver.Link(t, s.Addr())
	link.Delay(150 * time.Millisecond)
	c := openRacing(t, "rediss://"+link.Addr()+"?dial_timeout=1m&tls_ca_file="+s.CAFile(), nil)
	eventually(t, "a read shorter than the handshake to succeed", func() bool {
		return c.within(600*time.Millisecond, get("k"))[0].Err == nil
	})
}

// The old path stays silent for good, as when a NAT has forgotten the connection, and so does a
// dial made on it. rueidis would take 12 s to notice the first, and the dial timeout for the second.
func TestSilentLinkIsReplaced(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	var healed atomic.Bool
	opts := dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		if !healed.Load() {
			addr = link.Addr()
		}
		return dialTCP(ctx, addr)
	})
	opts.DialTimeout = time.Hour
	c := openRacing(t, s.URL(), opts)
	c.watch("k")
	link.Silence()
	s.Do("DEL", "k")
	eventually(t, "a dial into the silence", func() bool {
		if c.pingWithin(50*time.Millisecond) == nil {
			t.Fatal("Ping succeeded over a silent link")
		}
		return link.Conns() > 1
	})
	healed.Store(true)
	start := time.Now()
	c.recover()
	t.Logf("recovered in %v", time.Since(start))
	if c.losses() == 0 {
		t.Error("Ping succeeded, but the lost push was not announced")
	}
	c.watch("k")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for code, provoke := range map[string][]string{
		"OOM":        {"CONFIG", "SET", "maxmemory", "1"},
		"NOPERM":     {"ACL", "SETUSER", "app", "-set"},
		"NOREPLICAS": {"CONFIG", "SET", "min-replicas-to-write", "1"},
	} {
		t.Run(code, func(t *testing.T) {
			s := testserver.Redis(t, user("~* +@all")...)
			c := open(t, withUser(s.URL(), "app:sesame"), nil)
			c.watch("k")
			s.Do(provoke...)
			ops := c.try(set("other", "v"), watch("k"))
			wantRefusal(t, ops[0].Err, code)
			if !ops[1].OK {
				t.Errorf("the rest of the batch failed: %v", ops[1].Err)
			}
		})
	}
	t.Run("CLUSTERDOWN", func(t *testing.T) {
		s := testserver.Redis(t, "--cluster-enabled", "yes")
		c := open(t, s.URL(), nil)
		wantRefusal(t, c.try(del("k"))[0].Err, "CLUSTERDOWN")
		s.Do("CLUSTER", "ADDSLOTS", "0")
		c.ping()
		wantRefusal(t, c.try(del("k"))[0].Err, "CLUSTERDOWN")
	})
	t.Run("LOADING", func(t *testing.T) {
		testserver.NeedRedis7(t, "setting that makes it answer often while it loads")
		s := testserver.Redis(t, "--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024")
		c := open(t, s.URL(), nil)
		c.ping()
		s.Do("DEBUG", "POPULATE", "100000")
		var reload sync.WaitGroup
		reload.Go(func() { _, _ = s.Try("DEBUG", "RELOAD") })
		defer reload.Wait()
		defer s.Stop()
		var err error
		eventually(t, "the load to begin", func() bool {
			err = c.try(del("k"))[0].Err
			return errors.Is(err, backend.ErrRefused)
		})
		wantRefusal(t, err, "LOADING")
	})
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, backend.ErrRefused) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a refusal that says %s", err, text)
	}
}

// A full server speaks before it is spoken to, which makes a pipelining rueidis client panic.
func TestServerWithNoRoomForClients(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--maxclients", "2")
	others := make([]*client, 2)
	for i := range others {
		others[i] = open(t, s.URL(), nil)
		others[i].recover()
	}
	c := open(t, s.URL(), nil)
	for range 50 {
		if c.pingWithin(patience) == nil {
			t.Fatal("Ping succeeded on a full server")
		}
	}
	_ = others[0].Close()
	c.recover()
	c.watch("k")
}

func TestDemotedPrimary(t *testing.T) {
	t.Parallel()
	for name, notice := range map[string]func(*client) error{
		"noticed by Ping":    func(c *client) error { return c.pingWithin(patience) },
		"noticed by a write": func(c *client) error { return c.try(del("k"))[0].Err },
	} {
		t.Run(name, func(t *testing.T) {
			old, promoted := testserver.Redis(t), testserver.Redis(t)
			var renamed atomic.Bool // the name in the URL leads to the new primary
			c := open(t, old.URL(), dialing(func(ctx context.Context, addr string) (net.Conn, error) {
				if renamed.Load() {
					addr = promoted.Addr()
				}
				return dialTCP(ctx, addr)
			}))
			c.watch("k")
			// A replica that is cut off from its primary serves old data, and pushes nothing.
			host, port, _ := net.SplitHostPort(testserver.FreeAddr(t))
			old.Do("REPLICAOF", host, port)
			wantRefusal(t, notice(c), "READONLY")
			if c.losses() == 0 {
				t.Error("the demotion was not announced")
			}
			wantRefusal(t, c.try(watch("k"))[0].Err, "replica")

			renamed.Store(true)
			c.ping()
			c.watch("k")
		})
	}
}

func TestAuthenticationErrorsHideThePassword(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	guarded := testserver.Redis(t, "--requirepass", "sesame")
	noHello := testserver.Redis(t, "--requirepass", "sesame", "--rename-command", "HELLO", "")
	fetching := func(err error) *redis.Options {
		return &redis.Options{Client: &rueidis.ClientOption{
			AuthCredentialsFn: func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
				return rueidis.AuthCredentials{Password: password}, err
			},
		}}
	}
	for name, c := range map[string]*client{
		"wrong":              open(t, withUser(guarded.URL(), ":"+password), nil),
		"missing":            open(t, guarded.URL(), nil),
		"unknown user":       open(t, withUser(guarded.URL(), "nobody:"+password), nil),
		"wrong, no HELLO":    open(t, withUser(noHello.URL(), ":"+password), nil),
		"missing, no HELLO":  open(t, noHello.URL(), nil),
		"wrong and fetched":  open(t, guarded.URL(), fetching(nil)),
		"could not be found": open(t, guarded.URL(), fetching(errors.New("the vault is sealed"))),
	} {
		for _, err := range []error{c.pingWithin(patience), c.try(get("k"))[0].Err} {
			if !errors.Is(err, backend.ErrAuth) || strings.Contains(err.Error(), password) {
				t.Errorf("%s: %v", name, err)
			}
		}
	}

	// A server that knows neither command quotes their arguments back.
	s := testserver.Redis(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
	err := open(t, withUser(s.URL(), ":"+password), nil).pingWithin(patience)
	if err == nil || strings.Contains(err.Error(), password) {
		t.Errorf("with no AUTH: %v", err)
	}
}

func TestWrongKindOfServer(t *testing.T) {
	t.Parallel()
	secure, a, b := testserver.RedisTLS(t), testserver.Redis(t), testserver.Redis(t)
	for url, want := range map[string]string{
		"redis://" + secure.Addr():  "rediss://",
		secure.URL():                "certificate",
		a.URL() + "," + b.Addr():    "several hosts",
		a.URL() + "/99":             "DB index",
		a.URL() + "?master_set=any": "unknown command",
	} {
		if err := open(t, url, nil).pingWithin(patience); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error that says %s", url, err, want)
		}
	}
}

func TestBadOperationsFailAlone(t *testing.T) {
	t.Parallel()
	c := open(t, testserver.Redis(t).URL(), nil)
	c.do(set("k", "v"))
	ops := c.try(backend.Op{Key: "k"}, backend.Op{Kind: backend.Extend, Key: "k"}, get("k"))
	wantRefusal(t, ops[0].Err, "kind")
	wantRefusal(t, ops[1].Err, "TTL")
	if string(ops[2].Value) != "v" {
		t.Errorf("the key was harmed: %+v", ops[2])
	}
}

func TestCloseDoesNotWaitForAFrozenServer(t *testing.T) {
	t.Parallel()
	s := testserver.RedisTLS(t)
	opts := &redis.Options{TLS: s.TLSConfig(), DialTimeout: time.Hour}
	connected := openRacing(t, s.URL(), opts)
	connected.ping()
	s.Freeze()
	var returned atomic.Int32
	for _, c := range []*client{connected, openRacing(t, s.URL(), opts)} {
		for range 300 {
			go func() {
				if c.within(time.Hour, get("k"))[0].Err != nil {
					returned.Add(1)
				}
			}()
		}
		c.within(50*time.Millisecond, get("k"))
		_ = c.Close()
	}
	eventually(t, "the calls in flight to fail", func() bool { return returned.Load() == 600 })
}

// Not parallel, since it weighs the whole heap. rueidis's defaults take over 1 MiB a connection.
func TestConnectionIsSmall(t *testing.T) {
	s := testserver.Redis(t)
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	const backends = 20
	before := heap()
	for range backends {
		open(t, s.URL(), nil).ping()
	}
	size := (heap() - before) / backends >> 10
	t.Logf("%d KiB a backend", size)
	if size > 256 {
		t.Errorf("a connected backend takes %d KiB", size)
	}
}
