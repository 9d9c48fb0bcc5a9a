package grpccache_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

// A step is an interceptor for both kinds of call.
type step func(context.Context) (context.Context, error)

type changedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s changedStream) Context() context.Context { return s.ctx }

func (f step) options() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			ctx, err := f(ctx)
			if err != nil {
				return nil, err
			}
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			ctx, err := f(ss.Context())
			if err != nil {
				return err
			}
			return next(srv, changedStream{ss, ctx})
		}),
	}
}

// member is an identity that no binding sets.
var member = keyspace.NewDimension("member", &keyspace.DimensionOptions{Identity: true})

type accountKey struct{}

func account(ctx context.Context) string {
	name, _ := ctx.Value(accountKey{}).(string)
	return name
}

// signIn takes the token "secret-ann" for ann, and lets a call without one through.
func signIn(ctx context.Context) (context.Context, error) {
	if tokens := metadata.ValueFromIncomingContext(ctx, "authorization"); len(tokens) > 0 {
		ctx = context.WithValue(ctx, accountKey{}, strings.TrimPrefix(tokens[0], "secret-"))
	}
	return ctx, nil
}

func requireToken(ctx context.Context) (context.Context, error) {
	if ctx, _ = signIn(ctx); account(ctx) == "" {
		return nil, status.Error(codes.Unauthenticated, "sign in")
	}
	return ctx, nil
}

func TestCacheBeforeAuthenticationAnswersNoStranger(t *testing.T) {
	from := func(ctx context.Context) (string, bool) {
		return strings.Join(metadata.ValueFromIncomingContext(ctx, "user"), ""), true
	}
	shop := keyspace.NewDimension("shop", &keyspace.DimensionOptions{From: from})
	owner := keyspace.NewDimension("owner", &keyspace.DimensionOptions{From: from, Identity: true})
	for name, m := range map[string]grpccache.Method{
		"Public":             public,
		"a claimed identity": {TTL: time.Hour, Vary: dims{user}},
		"From":               {TTL: time.Hour, Public: true, Scope: dims{shop}},
		"an identity's From": {TTL: time.Hour, Scope: dims{owner}},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, serverKinds, func(t *testing.T, k kind) {
				var log logbook
				x := start(t, setup{kind: k, service: new(service), method: m, inner: step(requireToken).options(), config: log.config()})
				x.call(t.Context(), "user", "ann", "authorization", "secret-ann").want(t, "1", "miss")
				wantCode(t, x.call(t.Context(), "user", "ann"), codes.Unauthenticated)
				if name == "an identity's From" { // the metadata is in the key
					x.call(t.Context(), "user", "ann", "authorization", "secret-ann", "x-request-id", "2").want(t, "1", "hit")
					log.want(t)
				} else {
					log.want(t, "mdIncomingKey", "put that before the cache")
				}
			})
		})
	}
}

func TestDimensionFromMetadataKeysByItsOwnEntryOnly(t *testing.T) {
	fromEntry := func(key string) *keyspace.Dimension {
		return keyspace.NewDimension(key, &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
			return strings.Join(metadata.ValueFromIncomingContext(ctx, key), ""), true
		}})
	}
	shop, role := fromEntry("shop"), fromEntry("role")
	m := grpccache.Method{TTL: time.Hour, StaleWhileRevalidate: time.Hour, Public: true, Scope: dims{shop}}
	readRole := map[string]func(context.Context){
		"directly":          func(ctx context.Context) { metadata.ValueFromIncomingContext(ctx, "role") },
		"another dimension": func(ctx context.Context) { role.Value(ctx) },
	}
	for name, read := range readRole {
		t.Run(name, func(t *testing.T) {
			each(t, serverKinds, func(t *testing.T, k kind) {
				const sharedRuns = 2
				s := &service{before: func(ctx context.Context, run int) error {
					shop.Value(ctx)
					if run > sharedRuns {
						read(ctx)
					}
					return nil
				}}
				x := start(t, setup{kind: k, service: s, method: m})
				x.call(t.Context(), "shop", "berlin", "authorization", "secret-ann").want(t, "1", "miss")
				x.call(t.Context(), "shop", "berlin", "authorization", "secret-bob").want(t, "1", "hit")
				x.call(t.Context(), "shop", "paris", "authorization", "secret-bob").want(t, "2", "miss")

				// A handler that looks for another entry is not stored, whether or not it finds one.
				x.call(t.Context(), "shop", "rome").want(t, "3", "miss")
				x.call(t.Context(), "shop", "rome", "role", "admin").want(t, "4", "miss")
				x.call(t.Context(), "shop", "rome").want(t, "5", "miss")

				// Nor is a refresh, whose context keeps what From has read.
				time.Sleep(m.TTL)
				x.call(t.Context(), "shop", "berlin", "role", "admin").want(t, "1", "stale")
				synctest.Wait()
				s.wantRuns(t, 6)
				if r := x.call(t.Context(), "shop", "berlin"); r.body == "6" {
					t.Error("a caller without a role got the reply of the admin's refresh")
				}
			})
		})
	}
}

// The log's remedy for a handler that reads its request id must not let a stranger past authentication.
func TestListedMetadataAnswersNoStranger(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		config := cache.Config{UnkeyedContextValues: incomingMetadata}
		x := start(t, setup{kind: k, service: new(service), inner: step(requireToken).options(), config: config})
		x.call(t.Context(), "authorization", "secret-ann", "x-request-id", "1").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "secret-ann", "x-request-id", "2").want(t, "1", "hit")
		wantCode(t, x.call(t.Context()), codes.Unauthenticated)
	})
}

func TestOneUserOfTwoShopsGetsTheReplyOfEach(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		var log logbook
		identify := step(func(ctx context.Context) (context.Context, error) { return member.With(ctx, "ann"), nil })
		s := &service{before: func(ctx context.Context, _ int) error {
			metadata.ValueFromIncomingContext(ctx, "x-shop")
			return nil
		}}
		m := grpccache.Method{TTL: time.Hour, Vary: dims{member}}
		config := log.config()
		config.Encryption = &cache.Encryption{Keys: [][]byte{bytes.Repeat([]byte{1}, 32)}}
		x := start(t, setup{kind: k, service: s, outer: identify.options(), method: m, config: config})
		x.call(t.Context(), "authorization", "secret-1", "x-shop", "berlin").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "secret-1", "x-shop", "paris").want(t, "2", "miss")
		x.call(t.Context(), "authorization", "secret-1", "x-shop", "berlin").want(t, "1", "hit")
		x.call(t.Context(), "authorization", "secret-2", "x-shop", "berlin").want(t, "3", "miss")
		log.want(t, "x-shop", "UnkeyedMetadata")
	})
}

func TestWaiterDoesNotSkipAuthentication(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		s, resume := stalled(succeed)
		x := start(t, setup{kind: k, service: s, inner: step(requireToken).options()})
		leader, stranger := leaderAndWaiter(metadata.AppendToOutgoingContext(t.Context(), "authorization", "secret-ann"), t, x)
		resume()
		(<-leader).want(t, "1", "miss")
		wantCode(t, <-stranger, codes.Unauthenticated)
	})
}

func TestHandlerThatReadsItsCallerIsNotShared(t *testing.T) {
	for name, read := range map[string]func(context.Context){
		"mdIncomingKey": func(ctx context.Context) { metadata.FromIncomingContext(ctx) },
		"peerKey":       func(ctx context.Context) { peer.FromContext(ctx) },
		"accountKey":    func(ctx context.Context) { account(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, serverKinds, func(t *testing.T, k kind) {
				var log logbook
				s := &service{before: func(ctx context.Context, _ int) error { read(ctx); return nil }}
				x := start(t, setup{kind: k, service: s, outer: step(signIn).options(), config: log.config()})
				x.call(t.Context(), "authorization", "secret-ann").want(t, "1", "miss")
				x.call(t.Context(), "authorization", "secret-bob").want(t, "2", "miss")
				log.want(t, name)

				// With an identity that authentication has set, the reply is that caller's anyway.
				identify := step(func(ctx context.Context) (context.Context, error) {
					ctx, err := requireToken(ctx)
					return member.With(ctx, account(ctx)), err
				})
				x = start(t, setup{kind: k, service: s, outer: identify.options(), method: grpccache.Method{TTL: time.Hour, Vary: dims{member}}})
				for _, status := range []string{"miss", "hit"} {
					x.call(t.Context(), "authorization", "secret-ann").want(t, "3", status)
					x.call(t.Context(), "authorization", "secret-bob").want(t, "4", status)
				}
			})
		})
	}
}

func TestAnonymousReplyDoesNotAnswerACallerWhoSignedIn(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		s := setup{kind: k, outer: step(signIn).options(), store: memory.NewStore()}
		s.service = &service{before: func(ctx context.Context, _ int) error { account(ctx); return nil }}
		here, there := start(t, s), start(t, s)
		here.call(t.Context()).want(t, "1", "miss")
		here.call(t.Context()).want(t, "1", "hit")
		here.call(t.Context(), "authorization", "secret-ann").want(t, "2", "miss")
		there.call(t.Context(), "authorization", "secret-ann").want(t, "3", "miss")
	})
}

func TestManyUsersShareAPublicReply(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		var log logbook
		s := &service{before: func(ctx context.Context, _ int) error {
			name, _ := grpc.Method(ctx)
			return grpc.SetHeader(ctx, metadata.Pairs("method", name))
		}}
		x := start(t, setup{kind: k, service: s, outer: step(requireToken).options(), config: log.config()})
		x.call(t.Context(), "authorization", "secret-ann").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "secret-bob").want(t, "1", "hit")
		log.want(t)
	})
}

func TestRefreshThatReadsMetadataIsNotStored(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		m := public
		m.StaleWhileRevalidate = time.Hour
		s := &service{before: func(ctx context.Context, run int) error {
			if run > 1 {
				metadata.FromIncomingContext(ctx)
			}
			return nil
		}}
		x := start(t, setup{kind: k, service: s, method: m})
		x.call(t.Context()).want(t, "1", "miss")
		time.Sleep(m.TTL)
		x.call(t.Context(), "authorization", "secret-ann").want(t, "1", "stale")
		synctest.Wait()
		s.wantRuns(t, 2)
		if r := x.call(t.Context()); r.body == "2" {
			t.Error("a stranger got the reply of ann's refresh")
		}
	})
}

func TestMetadataDoesNotReplaceAVerifiedTenant(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		m := public
		m.Scope = dims{tenant}
		verify := step(func(ctx context.Context) (context.Context, error) {
			ctx, err := requireToken(ctx)
			return tenant.With(ctx, account(ctx)), err
		})
		s := &service{before: func(ctx context.Context, _ int) error {
			value, _ := tenant.Value(ctx)
			return grpc.SetHeader(ctx, metadata.Pairs("tenant", value))
		}}
		x := start(t, setup{kind: k, service: s, method: m, outer: verify.options()})
		for _, claims := range [][]string{{"tenant", "bob"}, {"tenant", "bob", "tenant", "eve"}, nil} {
			wantValues(t, x.call(t.Context(), "authorization", "secret-bob").header, "tenant", "bob")
			wantValues(t, x.call(t.Context(), append(claims, "authorization", "secret-ann")...).header, "tenant", "ann")
		}
		s.wantRuns(t, 2)
	})
}

func TestHandlerThatSetsItsTenantIsNotShared(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		s := &service{before: func(ctx context.Context, _ int) error {
			tenant.Value(tenant.With(ctx, "42"))
			return nil
		}}
		x := start(t, setup{kind: k, service: s})
		x.call(t.Context(), "authorization", "secret-ann").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "secret-bob").want(t, "2", "miss")
	})
}

// A forwardedToken is per-RPC credentials that act for the account in the context.
type forwardedToken struct{ bearer }

func (forwardedToken) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	return map[string]string{"authorization": account(ctx)}, nil
}

func TestCredentialsFromTheContextAreNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, err := grpccache.New(cachetest.New(t, cache.Config{}), optionsFor(public))
		must(t, err)
		client := connect(t, setup{service: new(service)}, grpc.WithUnaryInterceptor(i.UnaryClient()), grpc.WithPerRPCCredentials(forwardedToken{}))
		ask(t.Context(), t, client, "1")
		ask(context.WithValue(t.Context(), accountKey{}, "ann"), t, client, "2")
		ask(context.WithValue(t.Context(), accountKey{}, "bob"), t, client, "3")
	})
}

func TestLoaderThatSendsItsCallersTokenIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := start(t, setup{kind: unaryClient, service: new(service)})
		pages, err := cache.Define(x.cache, cache.Spec[int, string]{Name: "page", TTL: time.Hour, Load: func(ctx context.Context, _ int) (string, error) {
			r := x.call(ctx)
			return r.body, r.err
		}})
		must(t, err)
		for _, want := range []string{"1", "2", "1"} {
			if got, err := pages.Get(metadata.AppendToOutgoingContext(t.Context(), "authorization", want), 1); got != want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
	})
}

func TestAMembersReplyFollowsTheRoleInTheContext(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		authenticate := step(func(ctx context.Context) (context.Context, error) { return signIn(member.With(ctx, "ann")) })
		s := &service{before: func(ctx context.Context, _ int) error {
			account(ctx)
			metadata.ValueFromIncomingContext(ctx, "x-request-id")
			return nil
		}}
		m := grpccache.Method{TTL: time.Hour, Scope: dims{member}}
		x := start(t, setup{kind: k, service: s, method: m, outer: authenticate.options()})
		x.call(t.Context(), "authorization", "secret-admin", "x-request-id", "1").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "secret-admin", "x-request-id", "2").want(t, "1", "hit")
		x.call(t.Context(), "authorization", "secret-guest").want(t, "2", "miss")
		x.call(t.Context(), "authorization", "secret-guest").want(t, "2", "hit")
	})
}

func TestAMembersReplyFollowsTheCredentialsOnlyIfItsHandlerReadsMetadata(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		authenticate := step(func(ctx context.Context) (context.Context, error) { return member.With(ctx, "ann"), nil })
		m := grpccache.Method{TTL: time.Hour, Scope: dims{member}}
		s := &service{before: func(ctx context.Context, _ int) error {
			metadata.ValueFromIncomingContext(ctx, "authorization")
			return nil
		}}
		x := start(t, setup{kind: k, service: s, method: m, outer: authenticate.options()})
		x.call(t.Context()).want(t, "1", "miss")
		x.call(t.Context()).want(t, "1", "hit")
		x.call(t.Context(), "authorization", "admin", "x-request-id", "1").want(t, "2", "miss")
		x.call(t.Context(), "authorization", "admin", "x-request-id", "2").want(t, "2", "hit")
		x.call(t.Context(), "authorization", "guest").want(t, "3", "miss")
		x.call(t.Context()).want(t, "1", "hit") // the backend has it, as it holds no secret

		x = start(t, setup{kind: k, service: new(service), method: m, outer: authenticate.options()})
		x.call(t.Context(), "authorization", "admin").want(t, "1", "miss")
		x.call(t.Context(), "authorization", "guest").want(t, "1", "hit")
	})
}
