package faults

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// wantWithin fails if f takes longer than limit, not counting time in which the process could not run.
func wantWithin(t *testing.T, what string, limit time.Duration, f func() time.Duration) {
	t.Helper()
	var took time.Duration
	lost := starved(func() { took = f() })
	t.Logf("%s took %v; the process was starved for %v", what, took.Round(time.Millisecond), lost.Round(time.Millisecond))
	if took > limit+2*lost { // the witness sees only the delays that it meets itself
		t.Errorf("%s took over %v", what, limit)
	}
}

// crowd has n callers read a cold record each, all at once, and returns the longest wait.
func crowd(in *instance, n int) time.Duration {
	waits := make([]time.Duration, n)
	signal := make(chan struct{})
	var callers sync.WaitGroup
	for i := range waits {
		id := in.src.cold()
		callers.Go(func() {
			<-signal
			waits[i] = timed(func() {
				if _, err := in.items.Get(context.Background(), id); err != nil {
					in.t.Error(err)
				}
			})
		})
	}
	close(signal)
	callers.Wait()
	return slices.Max(waits)
}

func (in *instance) awaitOutage() {
	in.t.Helper()
	eventually(in.t, "the breaker to open", func() bool { return in.Stats().BreakerOpen })
}

// awaitRecovery makes no call that would prompt it.
func (in *instance) awaitRecovery() time.Duration {
	in.t.Helper()
	return timed(func() {
		eventually(in.t, "recovery", func() bool {
			stats := in.Stats()
			return !stats.BreakerOpen && stats.QueueLength == 0
		})
	})
}

// It is not parallel: its callers would starve the other tests.
func TestFrozenRedisWith3000Callers(t *testing.T) {
	server, src := testserver.Redis(t), newSource()
	counted := &wire{Pusher: openRedis(t, server.URL(), nil)}
	x := start(t, src, cache.Config{Backend: counted})
	y := start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil)})
	id := warm(x, y)

	server.Freeze()
	wantWithin(t, "the slowest read", time.Second, func() time.Duration { return crowd(x, 3000) })
	x.awaitOutage()
	observed := x.Stats().Entities["item"].NotStored.Backend
	calls := counted.calls.Load()
	crowd(x, 3000)
	// Each heartbeat makes one call, and only one is under way at a time.
	if got := counted.calls.Load() - calls; got > counted.pings.Load() {
		t.Errorf("later reads made %d calls of the backend", got)
	}
	if got := x.Stats().Entities["item"].NotStored.Backend - observed; got != 3000 {
		t.Errorf("%d of 3,000 later reads were counted as kept from the backend", got)
	}
	x.change(id, cache.ErrQueued)
	x.want(id, 1)

	server.Thaw()
	wantWithin(t, "recovery", recovery, x.awaitRecovery)
	eventually(t, "y to see the change", func() bool { return y.get(id) == 1 })
	awaitSharing(x, y)
}

func TestFrozenServerBehindAProxy(t *testing.T) {
	t.Parallel()
	server, src := testserver.Redis(t), newSource()
	url := testserver.Twemproxy(t, server).URL()
	x, y := start(t, src, cache.Config{Backend: openRedis(t, url, nil)}), start(t, src, cache.Config{Backend: openRedis(t, url, nil)})
	awaitSharing(x, y)

	server.Freeze()
	x.want(1, 0)
	x.awaitOutage()
	for range 30 { // long enough for a new connection, on which the proxy answers PING
		if time.Sleep(100 * time.Millisecond); !x.Stats().BreakerOpen {
			t.Fatal("the breaker closed while the server was frozen")
		}
	}
	server.Thaw()
	wantWithin(t, "recovery", recovery, x.awaitRecovery)
	awaitSharing(x, y)
}

func TestSilentLink(t *testing.T) {
	t.Parallel()
	server, src := testserver.Redis(t), newSource()
	link := testserver.Link(t, server.Addr())
	x := start(t, src, cache.Config{Backend: openRedis(t, link.URL(), nil), MaxStaleness: brief})
	y := start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil), BackendTimeout: patience})
	changedByY, changedByX := warm(x, y), warm(x, y)

	link.Silence()
	y.change(changedByY, nil)
	time.Sleep(brief)
	x.want(changedByY, 1)

	x.change(changedByX, cache.ErrQueued)
	x.want(changedByX, 1)
	x.awaitOutage()
	y.want(changedByX, 0)

	link.Heal()
	wantWithin(t, "the replay", recovery, func() time.Duration {
		return timed(func() { eventually(t, "y to see the change", func() bool { return y.get(changedByX) == 1 }) })
	})
	awaitSharing(x, y)
}

func TestStartWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	for name, down := range map[string]func(s *testserver.RedisServer) (up func()){
		"stopped": func(s *testserver.RedisServer) func() { s.Stop(); return s.Start },
		"frozen":  func(s *testserver.RedisServer) func() { s.Freeze(); return s.Thaw },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, src := testserver.Redis(t), newSource()
			up := down(server)
			var x *instance
			wantWithin(t, "Open, New and a first read", time.Second, func() time.Duration {
				return timed(func() {
					x = start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil)})
					x.want(1, 0)
				})
			})
			x.change(1, cache.ErrQueued)
			x.want(1, 1)
			x.awaitOutage()

			up()
			wantWithin(t, "recovery", recovery, x.awaitRecovery)
			awaitSharing(x, start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil)}))
		})
	}
}

func TestCloseWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	x := start(t, newSource(), cache.Config{Backend: openRedis(t, server.URL(), nil)})
	x.want(1, 0)
	server.Freeze()
	x.change(1, cache.ErrQueued)
	wantWithin(t, "Close", time.Second, func() time.Duration {
		return timed(func() { wantError(t, x.Close(), cache.ErrQueued) })
	})
}

func TestHealthTellsAWrongPasswordFromADeadServer(t *testing.T) {
	t.Parallel()
	server, src := testserver.Redis(t, "--requirepass", "sesame"), newSource()
	as := func(password string) *instance {
		return start(t, src, cache.Config{Backend: openRedis(t, withUser(server.URL(), ":"+password), nil)})
	}
	right, wrong := as("sesame"), as("barley")
	anonymous := start(t, src, cache.Config{Backend: openRedis(t, server.URL(), nil)})
	must(t, right.Health(t.Context()))
	must(t, start(t, src, cache.Config{}).Health(t.Context()))

	for _, in := range []*instance{wrong, anonymous} {
		health := in.Health(t.Context())
		wantError(t, health, backend.ErrAuth)
		in.want(1, 0)
		eventually(t, "an invalidation to name the cause", func() bool {
			err := in.items.Invalidate(t.Context(), 1)
			wantError(t, err, cache.ErrQueued)
			return in.Stats().BreakerOpen && errors.Is(err, backend.ErrAuth)
		})
		if said := health.Error() + in.log.String(); strings.Contains(said, "barley") {
			t.Errorf("the password is shown: %s", said)
		}
	}

	server.Stop()
	if err := right.Health(t.Context()); err == nil || errors.Is(err, backend.ErrAuth) {
		t.Errorf("with a dead server, Health is %v", err)
	}
	server.Start()
	must(t, right.Health(t.Context()))
	must(t, right.Close())
	wantError(t, right.Health(t.Context()), cache.ErrClosed)
}

func TestIdleInstanceSendsRedisOnlyHeartbeats(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	x := start(t, newSource(), cache.Config{Backend: openRedis(t, server.URL(), oneConnection()), BackendTimeout: patience})
	x.want(1, 0)
	var commands [][]string
	took := timed(func() {
		monitor := server.Monitor()
		eventually(t, "three commands", func() bool {
			time.Sleep(200 * time.Millisecond)
			commands = monitor.Commands()
			return len(commands) >= 3
		})
	})
	// A heartbeat reads the service's generation while local entries rely on pushes, and asks who
	// the server is every ten seconds.
	other := slices.ContainsFunc(commands, func(c []string) bool {
		return c[0] != "HELLO" && c[0] != "INFO" && !slices.Equal(c, []string{"GET", "shop:gen:all"})
	})
	if seconds := 1 + int(took/time.Second); other || len(commands) > 2*seconds+1+seconds/10 {
		t.Errorf("in %v it sent %q", took, commands)
	}
}
