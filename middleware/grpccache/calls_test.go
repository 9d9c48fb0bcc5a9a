package grpccache_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/grpccache"
)

var (
	allKinds    = []kind{unaryServer, streamServer, unaryClient}
	serverKinds = allKinds[:2]
)

// each runs test for each kind, in a synctest bubble.
func each(t *testing.T, kinds []kind, test func(t *testing.T, k kind)) {
	for _, k := range kinds {
		t.Run(string(k), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, k) }) })
	}
}

func wantValues(t *testing.T, md metadata.MD, key string, want ...string) {
	t.Helper()
	if !slices.Equal(md[key], want) {
		t.Errorf("metadata %s is %q, want %q", key, md[key], want)
	}
}

func wantCode(t *testing.T, r result, want codes.Code) {
	t.Helper()
	if status.Code(r.err) != want {
		t.Errorf("got %q and error %v, want %v", r.body, r.err, want)
	}
}

func (in *instance) stats() cache.EntityStats {
	return in.cache.Stats().Entities[strings.ReplaceAll(in.kind.method()[1:], "/", ".")]
}

func TestHitLooksLikeTheCall(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		s := &service{before: func(ctx context.Context, _ int) error {
			must(t, grpc.SetHeader(ctx, metadata.Pairs("h", "1", "x-request-id", "r", "set-cookie", "c")))
			must(t, grpc.SendHeader(ctx, metadata.Pairs("h", "2")))
			return grpc.SetTrailer(ctx, metadata.Pairs("t-bin", "\x00\xff", "t-bin", "", "x-request-id", "r"))
		}}
		m := public
		m.OmitMetadata = []string{" X-Request-ID "}
		set := setup{kind: k, service: s, method: m, store: memory.NewStore()}
		x, fresh := start(t, set), start(t, set)

		miss := x.call(t.Context()).want(t, "1", "miss")
		wantValues(t, miss.header, "x-request-id", "r")
		wantValues(t, miss.header, "set-cookie", "c")
		wantValues(t, miss.header, "h", "1", "2")
		for _, in := range []*instance{x, x, fresh, fresh} {
			hit := in.call(t.Context()).want(t, "1", "hit")
			wantValues(t, hit.header, "h", "1", "2")
			wantValues(t, hit.trailer, "t-bin", "\x00\xff", "")
			wantValues(t, hit.header, "x-request-id")
			wantValues(t, hit.trailer, "x-request-id")
			wantValues(t, hit.header, "set-cookie")
			hit.header["h"][0] = "changed"
		}
		time.Sleep(m.TTL)
		x.call(t.Context()).want(t, "2", "miss")
	})
}

func TestEmptyReplyIsCached(t *testing.T) {
	each(t, []kind{unaryServer, unaryClient}, func(t *testing.T, k kind) {
		s := new(service)
		set := setup{kind: k, service: s, store: memory.NewStore()}
		for range 2 {
			_, err := start(t, set).client.EmptyCall(t.Context(), &pb.Empty{})
			must(t, err)
		}
		s.wantRuns(t, 1)
	})
}

func TestInvalidation(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		m := public
		m.Scope, m.Vary = dims{tenant}, dims{locale}
		set := setup{kind: k, service: new(service), method: m, store: memory.NewStore()}
		x, y := start(t, set), start(t, set)
		var req, other proto.Message = &pb.SimpleRequest{}, &pb.SimpleRequest{ResponseSize: 1}
		if k == streamServer {
			req, other = &pb.StreamingOutputCallRequest{}, &pb.StreamingOutputCallRequest{ResponseType: 1}
		}
		ctx := tenant.With(t.Context(), "a")
		statuses := func() string {
			return y.call(ctx, "tenant", "a").status + " " + y.call(ctx, "tenant", "a", "locale", "de").status + " " + y.call(ctx, "tenant", "b").status
		}
		statuses()
		for _, step := range []struct {
			name, want string
			do         func() error
		}{
			{"another request", "hit hit hit", func() error { return x.Invalidate(ctx, k.method(), other) }},
			{"another method", "hit hit hit", func() error { return x.InvalidateAll(ctx, emptyCall) }},
			{"the request", "miss miss hit", func() error { return x.Invalidate(ctx, k.method(), req) }},
			{"the scope", "hit hit miss", func() error { return x.cache.InvalidateScope(ctx, tenant, "b") }},
			{"the method", "miss miss miss", func() error { return x.InvalidateAll(ctx, k.method()) }},
		} {
			must(t, step.do())
			if got := statuses(); got != step.want {
				t.Errorf("after invalidating %s: %s, want %s", step.name, got, step.want)
			}
		}
	})
}

func TestHandlerIsALoader(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		s, ctx := new(service), t.Context()
		x := start(t, setup{kind: k, service: s})
		products, err := cache.Define(x.cache, cache.Spec[int, int]{
			Name: "product", TTL: time.Hour, Load: func(_ context.Context, id int) (int, error) { return id, nil },
		})
		must(t, err)
		s.before = func(ctx context.Context, _ int) error {
			cache.Tag(ctx, "sale")
			cache.SetTTL(ctx, time.Second)
			_, err := products.Get(ctx, 915)
			return err
		}
		for i, drop := range []func(){
			func() {},
			func() { must(t, products.Invalidate(ctx, 915)) },
			func() { must(t, x.cache.InvalidateTags(ctx, "sale")) },
			func() { time.Sleep(time.Second) },
		} {
			drop()
			x.call(ctx).want(t, strconv.Itoa(i+1), "miss")
			x.call(ctx).want(t, strconv.Itoa(i+1), "hit")
		}
	})
}

func TestUndeclaredDimensionIsNotStored(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		x := start(t, setup{kind: k, service: &service{before: func(ctx context.Context, _ int) error {
			user.Value(ctx)
			return nil
		}}})
		x.call(t.Context(), "user", "a").want(t, "1", "miss")
		x.call(t.Context(), "user", "b").want(t, "2", "miss")
		if n := x.stats().NotStored.UndeclaredDimension; n != 2 {
			t.Errorf("counted %d, want 2", n)
		}
	})
}

func TestBadDimensionsBypass(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		var log bytes.Buffer
		x := start(t, setup{
			kind: k, service: new(service), method: grpccache.Method{TTL: time.Minute, Vary: dims{user, locale}},
			config: cache.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))},
		})
		ctx := t.Context()
		x.call(ctx).want(t, "1", "bypass")
		x.call(ctx, "user", "").want(t, "2", "bypass")
		x.call(ctx, "user", "a", "user", "b").want(t, "3", "bypass")
		x.call(ctx, "user", "a", "locale", "de", "locale", "fr").want(t, "4", "bypass")
		x.call(ctx, "user", "a", "user", "a").want(t, "5", "miss")
		x.call(ctx, "user", "a").want(t, "5", "hit")
		if n := x.stats().Reads.Bypassed; n != 4 || !strings.Contains(log.String(), `missing dimension \"user\"`) {
			t.Errorf("counted %d bypasses, want 4, and logged %q", n, log.String())
		}
	})
}

func TestCallerAsksForBypass(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		for _, allow := range []bool{false, true} {
			m := public
			m.AllowBypass = allow
			x := start(t, setup{kind: k, service: new(service), method: m})
			x.call(t.Context()).want(t, "1", "miss")
			if r := x.call(t.Context(), grpccache.StatusKey, "Bypass"); allow || k == unaryClient {
				r.want(t, "2", "bypass")
			} else {
				r.want(t, "1", "hit")
			}
			x.call(t.Context()).want(t, "1", "hit")
		}
	})
}

func TestClosedCachePassesCallsThrough(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		x := start(t, setup{kind: k, service: new(service)})
		x.call(t.Context()).want(t, "1", "miss")
		must(t, x.cache.Close())
		x.call(t.Context()).want(t, "2", "bypass")
	})
}

func TestErrors(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		for _, c := range []struct {
			code        codes.Code
			notFoundTTL time.Duration
			runs        int
		}{{codes.Internal, time.Second, 3}, {codes.NotFound, 0, 3}, {codes.NotFound, time.Second, 2}} {
			want, err := status.New(c.code, "no ☺").WithDetails(&pb.EchoStatus{Message: "detail"})
			must(t, err)
			s := &service{before: func(ctx context.Context, _ int) error {
				must(t, grpc.SetTrailer(ctx, metadata.Pairs("why", "because")))
				return want.Err()
			}}
			m := public
			m.NotFoundTTL, m.StaleWhileRevalidate = c.notFoundTTL, time.Hour
			set := setup{kind: k, service: s, method: m, store: memory.NewStore()}
			for _, pause := range []time.Duration{0, 0, time.Second} {
				time.Sleep(pause)
				r := start(t, set).call(t.Context())
				if !proto.Equal(status.Convert(r.err).Proto(), want.Proto()) {
					t.Errorf("got %v, want %v with its details", r.err, want)
				}
				wantValues(t, r.trailer, "why", "because")
			}
			s.wantRuns(t, c.runs)
		}
	})
}

// numbered sets the run's number in the header, and then fails every run but the first with *code.
func numbered(code *codes.Code) *service {
	return &service{before: func(ctx context.Context, run int) error {
		if err := grpc.SetHeader(ctx, metadata.Pairs("run", strconv.Itoa(run))); err != nil || run == 1 {
			return err
		}
		return status.Error(*code, "failed")
	}}
}

func TestStaleIfError(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		code, m := codes.Unavailable, public
		m.StaleIfError = time.Hour
		x := start(t, setup{kind: k, service: numbered(&code), method: m})
		x.call(t.Context()).want(t, "1", "miss")
		time.Sleep(m.TTL)
		wantValues(t, x.call(t.Context()).want(t, "1", "stale").header, "run", "1")

		for i, answer := range []codes.Code{codes.PermissionDenied, codes.NotFound} {
			code = answer
			r := x.call(t.Context())
			wantCode(t, r, answer)
			wantValues(t, r.header, "run", strconv.Itoa(3+i))
		}

		code = codes.OK
		wantValues(t, x.call(t.Context()).want(t, "5", "miss").header, "run", "5")
		time.Sleep(m.TTL)
		code = codes.Unavailable
		must(t, x.InvalidateAll(t.Context(), k.method()))
		wantCode(t, x.call(t.Context()), codes.Unavailable)
	})
}

func TestStaleWhileRevalidate(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		code, m := codes.OK, public
		m.StaleWhileRevalidate = time.Hour
		s := numbered(&code)
		setHeader, callerGone := s.before, make(chan struct{})
		s.before = func(ctx context.Context, run int) error {
			if run == 2 {
				<-callerGone
			}
			return setHeader(ctx, run)
		}
		x := start(t, setup{kind: k, service: s, method: m})
		x.call(t.Context()).want(t, "1", "miss")
		time.Sleep(m.TTL)
		wantValues(t, x.call(t.Context()).want(t, "1", "stale").header, "run", "1")
		close(callerGone)
		synctest.Wait()
		wantValues(t, x.call(t.Context()).want(t, "2", "hit").header, "run", "2")
	})
}

func TestLargeReplyIsNotStored(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		m := public
		m.MaxResponseBytes = 1000
		x := start(t, setup{kind: k, method: m, service: &service{before: func(ctx context.Context, _ int) error {
			return grpc.SetHeader(ctx, metadata.Pairs("large", strings.Repeat("x", 1000)))
		}}})
		x.call(t.Context()).want(t, "1", "miss")
		x.call(t.Context()).want(t, "2", "miss")
		if n := x.stats().NotStored.TooLarge; n != 2 {
			t.Errorf("counted %d, want 2", n)
		}
	})
}

func TestStoreOnSecondUse(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		m := public
		m.StoreOnSecondUse = true
		x := start(t, setup{kind: k, service: new(service), method: m})
		x.call(t.Context()).want(t, "1", "miss")
		x.call(t.Context()).want(t, "2", "miss")
		x.call(t.Context()).want(t, "2", "hit")
	})
}
