package grpccache_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/grpccache"
)

// A logbook keeps a cache's log.
type logbook struct{ testserver.Log }

func (b *logbook) config() cache.Config {
	return cache.Config{Logger: slog.New(slog.NewTextHandler(b, nil)), Encryption: idKeyOf(1)}
}

func idKeyOf(b byte) *cache.Encryption { return &cache.Encryption{IDKey: bytes.Repeat([]byte{b}, 32)} }

// want checks that the log has one line, with the words and no secret, or nothing if there are no words.
func (b *logbook) want(t *testing.T, words ...string) {
	t.Helper()
	text := b.String()
	for _, word := range words {
		if !strings.Contains(text, word) || strings.Count(text, "\n") != 1 {
			t.Errorf("the log should be one line with %q:\n%s", word, text)
		}
	}
	if strings.Contains(text, "secret") || len(words) == 0 && text != "" {
		t.Errorf("the log says too much:\n%s", text)
	}
}

// A bearer is a token as per-RPC credentials.
type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }

// ask makes a unary call, and checks the number of the run that answered it.
func ask(ctx context.Context, t *testing.T, client pb.TestServiceClient, want string, opts ...grpc.CallOption) {
	t.Helper()
	if resp, err := client.UnaryCall(ctx, &pb.SimpleRequest{}, opts...); resp.GetUsername() != want || err != nil {
		t.Errorf("got %q, %v; want %q", resp.GetUsername(), err, want)
	}
}

func TestClientKeysByItsMetadata(t *testing.T) {
	for _, name := range []string{"authorization", "x-api-key", "cookie", "x-org", "shard-bin"} {
		synctest.Test(t, func(t *testing.T) {
			var log logbook
			x := start(t, setup{kind: unaryClient, service: new(service), config: log.config()})
			for _, statuses := range []string{"miss", "hit"} {
				x.call(t.Context(), name, "secret-a").want(t, "1", statuses)
				x.call(t.Context(), name, "secret-b").want(t, "2", statuses)
				x.call(t.Context(), name, "secret-a", name, "secret-b").want(t, "3", statuses)
				x.call(t.Context()).want(t, "4", statuses)
			}
			log.want(t, name, "UnkeyedMetadata")
			must(t, x.Invalidate(t.Context(), unaryCall, &pb.SimpleRequest{}))
			x.call(t.Context(), name, "secret-b").want(t, "5", "miss")
		})
	}
}

// An instance finds another's reply only if it can make the same key from the password.
func TestTheKeyOfACredentialTakesTheIDKeyToMake(t *testing.T) {
	for name, tt := range map[string]struct {
		kind          kind
		target, field string
		unshared      int // runs, where the instances have no IDKey in common
	}{
		"a client's metadata": {unaryClient, "", "authorization", 2},
		"a client's target":   {unaryClient, "?password=1", "x-org", 2},
		"a server's metadata": {unaryServer, "", "authorization", 2},
		"no credential":       {unaryClient, "", "x-org", 1},
	} {
		t.Run(name, func(t *testing.T) {
			for keys, want := range map[[2]*cache.Encryption]int{
				{}: tt.unshared, {idKeyOf(1), idKeyOf(2)}: tt.unshared, {idKeyOf(1), idKeyOf(1)}: 1,
			} {
				synctest.Test(t, func(t *testing.T) {
					store, s := memory.NewStore(), new(service)
					for _, key := range keys {
						x := start(t, setup{kind: tt.kind, service: s, store: store, target: tt.target, config: cache.Config{
							Encryption: key, UnkeyedContextValues: []string{"google.golang.org/grpc/metadata.mdIncomingKey"},
						}})
						must(t, x.call(t.Context(), tt.field, "1234").err)
						must(t, x.call(t.Context(), tt.field, "1234").err)
					}
					s.wantRuns(t, want)
				})
			}
		})
	}
}

func TestClientsWithNoIDKeyShareALongTokensReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, s := memory.NewStore(), new(service)
		for _, status := range []string{"miss", "hit"} {
			x := start(t, setup{kind: unaryClient, service: s, store: store})
			x.call(t.Context(), "authorization", "Bearer c2f1d0a97b3e4a5f8d6c1b0e").want(t, "1", status)
		}
	})
}

func TestClientSharesDespiteHarmlessMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logbook
		m := public
		m.UnkeyedMetadata = []string{" X-Debug-* "}
		x := start(t, setup{kind: unaryClient, service: new(service), method: m, config: log.config()})
		for _, status := range []string{"miss", "hit"} {
			x.call(t.Context(), "x-request-id", status, "traceparent", status, "x-debug-id", status, "x-app", "shop").want(t, "1", status)
		}
		log.want(t)
		x.call(t.Context(), "x-app", "shop", "x-debug-token", "secret").want(t, "2", "miss")
	})
}

func TestClientLeavesCredentialsOutOnlyIfTold(t *testing.T) {
	ignoring := public
	ignoring.IgnoreCredentials = true
	identified := grpccache.Method{TTL: time.Hour, Vary: dims{user}}
	for name, c := range map[string]struct {
		method         grpccache.Method
		bind           []grpccache.Binding
		token, perCall string // the runs that answer a second token, in metadata and as an option
	}{
		"Public":             {public, nil, "2", "4"},
		"IgnoreCredentials":  {ignoring, nil, "1", "1"},
		"an identity":        {identified, nil, "1", "1"},
		"a claimed identity": {identified, []grpccache.Binding{grpccache.BindOutgoing(user, "x-user")}, "2", "4"},
	} {
		t.Run(name, func(t *testing.T) {
			i, err := grpccache.New(cachetest.New(t, cache.Config{}), grpccache.Options{Methods: methods{unaryCall: c.method}, Bind: c.bind})
			must(t, err)
			client := connect(t, setup{service: new(service)}, grpc.WithChainUnaryInterceptor(i.UnaryClient()))
			ctx := metadata.AppendToOutgoingContext(user.With(t.Context(), "ann"), "x-user", "ann")
			ask(metadata.AppendToOutgoingContext(ctx, "authorization", "a"), t, client, "1")
			ask(metadata.AppendToOutgoingContext(ctx, "authorization", "b"), t, client, c.token)
			_, err = client.UnaryCall(ctx, &pb.SimpleRequest{}, grpc.PerRPCCredentials(bearer("a")))
			must(t, err)
			ask(ctx, t, client, c.perCall, grpc.PerRPCCredentials(bearer("b")))
		})
	}
}

func TestCallCredentialsAreLoggedAndCounted(t *testing.T) {
	var log logbook
	x := start(t, setup{kind: unaryClient, service: new(service), config: log.config()})
	ask(t.Context(), t, x.client, "1", grpc.PerRPCCredentials(bearer("secret")))
	ask(t.Context(), t, x.client, "2", grpc.PerRPCCredentials(bearer("secret")))
	log.want(t, "grpc.PerRPCCredentials", "IgnoreCredentials")
	if got := x.stats().Reads.Bypassed; got != 2 {
		t.Errorf("%d bypasses were counted", got)
	}
}

func TestConnectionsWithCredentialsShareNothing(t *testing.T) {
	for name, option := range map[string]func(token string) grpc.DialOption{
		"per-RPC credentials": func(token string) grpc.DialOption { return grpc.WithPerRPCCredentials(bearer(token)) },
		"an interceptor after": func(token string) grpc.DialOption {
			return grpc.WithChainUnaryInterceptor(func(ctx context.Context, name string, req, resp any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				return next(metadata.AppendToOutgoingContext(ctx, "authorization", token), name, req, resp, cc, opts...)
			})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log logbook
			s, store := setup{kind: unaryClient, service: new(service)}, memory.NewStore()
			here := start(t, setup{kind: unaryClient, service: s.service, store: store, config: log.config()})
			there := start(t, setup{kind: unaryClient, service: s.service, store: store})
			ann := connect(t, s, grpc.WithChainUnaryInterceptor(here.UnaryClient()), option("secret-ann"))
			bob := connect(t, s, grpc.WithChainUnaryInterceptor(here.UnaryClient()), option("secret-bob"))
			eve := connect(t, s, grpc.WithChainUnaryInterceptor(there.UnaryClient()), option("secret-eve"))
			for range 2 {
				ask(t.Context(), t, ann, "1")
				ask(t.Context(), t, bob, "2")
				ask(t.Context(), t, eve, "3")
				ask(t.Context(), t, here.client, "4")
				ask(t.Context(), t, there.client, "4")
				ask(t.Context(), t, connect(t, s, grpc.WithUnaryInterceptor(there.UnaryClient())), "4")
				ask(t.Context(), t, connect(t, s, grpc.WithUnaryInterceptor(there.UnaryClient()), grpc.WithAuthority("other")), "5")
			}
			log.want(t, name, "IgnoreCredentials")
		})
	}
}

func TestClientCertificatesShareNothing(t *testing.T) {
	authority, roots := testserver.NewAuthority(t), x509.NewCertPool()
	pem, err := os.ReadFile(authority.File)
	must(t, err)
	roots.AppendCertsFromPEM(pem)
	certificates := func(holder string) []tls.Certificate {
		certificate, err := tls.LoadX509KeyPair(authority.Issue(holder, time.Now().Add(time.Hour), "127.0.0.1"))
		must(t, err)
		return []tls.Certificate{certificate}
	}
	var holders []string
	s := &service{before: func(ctx context.Context, _ int) error {
		from, _ := peer.FromContext(ctx)
		for _, certificate := range from.AuthInfo.(credentials.TLSInfo).State.PeerCertificates {
			holders = append(holders, certificate.Subject.CommonName)
		}
		return nil
	}}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: certificates("server"), ClientAuth: tls.RequestClientCert})))
	pb.RegisterTestServiceServer(server, s)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	defer server.Stop()
	i, err := grpccache.New(cachetest.New(t, cache.Config{}), optionsFor(public))
	must(t, err)
	eve := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates("eve")[0], nil }
	for n, config := range []*tls.Config{
		{Certificates: certificates("ann")}, {Certificates: certificates("bob")}, {GetClientCertificate: eve}, {}, {},
	} {
		config.RootCAs = roots
		conn, err := grpc.NewClient(listener.Addr().String(),
			grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithUnaryInterceptor(i.UnaryClient()))
		must(t, err)
		for range 2 {
			ask(t.Context(), t, pb.NewTestServiceClient(conn), "12344"[n:n+1])
		}
		must(t, conn.Close())
	}
	server.GracefulStop()
	if got := strings.Join(holders, " "); got != "ann bob eve" {
		t.Errorf("the server saw %q", got)
	}
}

func TestFallbackForAnEndedCallIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := start(t, setup{kind: unaryClient, service: new(service)})
		var patience time.Duration
		pages, err := cache.Define(x.cache, cache.Spec[int, string]{Name: "page", TTL: time.Hour, Load: func(ctx context.Context, _ int) (string, error) {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if r := x.call(ctx); r.err == nil {
				return r.body, nil
			}
			return "fallback", nil
		}})
		must(t, err)
		for _, want := range []string{"fallback", "1"} {
			if got, err := pages.Get(t.Context(), 1); got != want || err != nil {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
			patience = time.Second
		}
	})
}
