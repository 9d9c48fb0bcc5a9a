package grpccache_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/grpccache"
)

// onRedis starts two instances on one real Redis.
func onRedis(t *testing.T, s setup) (pair [2]*instance) {
	server := testserver.Redis(t)
	for i := range pair {
		backend, err := redis.Open(server.URL(), nil)
		must(t, err)
		s.tcp, s.config = true, cache.Config{Backend: backend}
		pair[i] = start(t, s)
	}
	return pair
}

func TestEqualCallsOnTwoInstancesRunOnce(t *testing.T) {
	for _, k := range allKinds {
		t.Run(string(k), func(t *testing.T) {
			const callers = 100
			var begun, done sync.WaitGroup
			begun.Add(callers)
			s := &service{before: func(context.Context, int) error { begun.Wait(); return nil }}
			m := public
			m.LoadTimeout = time.Minute
			pair := onRedis(t, setup{kind: k, service: s, method: m})
			for i := range callers {
				done.Go(func() {
					begun.Done()
					if r := pair[i%2].call(t.Context()); r.err != nil || r.body != "1" {
						t.Errorf("got %q, %v", r.body, r.err)
					}
				})
			}
			done.Wait()
			s.wantRuns(t, 1)
		})
	}
}

func TestIdentitiesStayApart(t *testing.T) {
	for _, k := range allKinds {
		t.Run(string(k), func(t *testing.T) {
			var owners sync.Map // of replies
			s := &service{before: func(ctx context.Context, run int) error {
				md := metadata.MD{"owner": metadata.ValueFromIncomingContext(ctx, "user")}
				owners.Store(strconv.Itoa(run), md["owner"][0])
				must(t, grpc.SetHeader(ctx, md))
				return grpc.SetTrailer(ctx, md)
			}}
			pair := onRedis(t, setup{kind: k, service: s, method: grpccache.Method{TTL: time.Hour, Vary: dims{user}}})
			var done sync.WaitGroup
			for i := range 60 {
				done.Go(func() {
					name := "user" + strconv.Itoa(i%15)
					for round := range 8 {
						r := pair[(i+round)%2].call(t.Context(), "user", name)
						if owner, _ := owners.Load(r.body); owner != name {
							t.Errorf("%s got the reply of %v, error %v", name, owner, r.err)
						}
						wantValues(t, r.header, "owner", name)
						wantValues(t, r.trailer, "owner", name)
						if i == round {
							must(t, pair[0].InvalidateAll(t.Context(), k.method()))
						}
					}
				})
			}
			done.Wait()
		})
	}
}

// stalled returns a service whose first run waits until resume is called, and then ends with end.
func stalled(end func(context.Context) error) (_ *service, resume func()) {
	gate := make(chan struct{})
	return &service{before: func(ctx context.Context, run int) error {
		if run > 1 {
			return nil
		}
		<-gate
		return end(ctx)
	}}, func() { close(gate) }
}

func succeed(context.Context) error { return nil }

// leaderAndWaiter starts a call under ctx, and then one that waits for it.
func leaderAndWaiter(ctx context.Context, t *testing.T, x *instance) (leader, waiter <-chan result) {
	leader = x.begin(ctx)
	synctest.Wait()
	waiter = x.begin(t.Context())
	synctest.Wait()
	return leader, waiter
}

func TestWaiterSharesTheResultButNotPerCallMetadata(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		for _, code := range []codes.Code{codes.OK, codes.Unavailable, codes.InvalidArgument} {
			s, resume := stalled(func(ctx context.Context) error {
				must(t, grpc.SetTrailer(ctx, metadata.Pairs("shared", "s", "authorization", "token")))
				return status.Error(code, "failed")
			})
			leader, waiter := leaderAndWaiter(t.Context(), t, start(t, setup{kind: k, service: s}))
			resume()
			wantValues(t, (<-leader).trailer, "authorization", "token")
			r := <-waiter
			wantCode(t, r, code)
			wantValues(t, r.trailer, "shared", "s")
			wantValues(t, r.trailer, "authorization")
			s.wantRuns(t, 1)
		}
	})
}

func TestCallersOwnErrorIsNotShared(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		own := []codes.Code{codes.PermissionDenied, codes.Unauthenticated, codes.ResourceExhausted}
		if k != unaryClient { // whose call does not run under its caller's deadline
			own = append(own, codes.DeadlineExceeded)
		}
		for _, code := range own {
			s, resume := stalled(func(context.Context) error { return status.Error(code, "yours") })
			leader, waiter := leaderAndWaiter(t.Context(), t, start(t, setup{kind: k, service: s}))
			resume()
			wantCode(t, <-leader, code)
			(<-waiter).want(t, "2", "miss")
		}
	})
}

func TestWaiterObeysItsOwnContext(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		s, resume := stalled(succeed)
		x := start(t, setup{kind: k, service: s})
		leader := x.begin(t.Context())
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		wantCode(t, x.call(ctx), codes.DeadlineExceeded)
		ctx, cancel = context.WithCancel(t.Context())
		waiter := x.begin(ctx)
		synctest.Wait()
		cancel()
		wantCode(t, <-waiter, codes.Canceled)

		synctest.Wait()
		resume()
		(<-leader).want(t, "1", "miss")
		s.wantRuns(t, 1)
	})
}

func TestFirstCallerLeaves(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		s, resume := stalled(succeed)
		ctx, cancel := context.WithCancel(t.Context())
		leader, waiter := leaderAndWaiter(ctx, t, start(t, setup{kind: k, service: s}))
		cancel()
		wantCode(t, <-leader, codes.Canceled)
		synctest.Wait()
		resume()
		if k == unaryClient {
			(<-waiter).want(t, "1", "hit")
		} else {
			(<-waiter).want(t, "2", "miss") // a handler that has lost its caller may have cut its work short
		}
	})
}

func TestInvalidationDuringACall(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		s, resume := stalled(succeed)
		x := start(t, setup{kind: k, service: s})
		slow := x.begin(t.Context())
		synctest.Wait()
		must(t, x.InvalidateAll(t.Context(), k.method()))
		resume()
		(<-slow).want(t, "1", "miss")
		x.call(t.Context()).want(t, "2", "miss")
	})
}

func TestPanicReachesRecovery(t *testing.T) {
	recovered := func(err *error) {
		if p := recover(); p != nil {
			*err = status.Errorf(codes.DataLoss, "%v", p)
		}
	}
	recovery := []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer recovered(&err)
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer recovered(&err)
			return next(srv, ss)
		}),
	}
	each(t, serverKinds, func(t *testing.T, k kind) {
		s, resume := stalled(func(context.Context) error { panic("boom") })
		leader, waiter := leaderAndWaiter(t.Context(), t, start(t, setup{kind: k, service: s, outer: recovery}))
		resume()
		if r := <-leader; status.Code(r.err) != codes.DataLoss || status.Convert(r.err).Message() != "boom" {
			t.Errorf("got %v, want the recovery interceptor's error", r.err)
		}
		(<-waiter).want(t, "2", "miss")
	})
}

func TestPanicInARefreshIsContained(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		m := public
		m.StaleWhileRevalidate = time.Hour
		s := &service{before: func(_ context.Context, run int) error {
			if run > 1 {
				panic("boom")
			}
			return nil
		}}
		x := start(t, setup{kind: k, service: s, method: m})
		x.call(t.Context()).want(t, "1", "miss")
		time.Sleep(m.TTL)
		x.call(t.Context()).want(t, "1", "stale")
		synctest.Wait()
		x.call(t.Context()).want(t, "1", "stale")
		s.wantRuns(t, 2)
	})
}
