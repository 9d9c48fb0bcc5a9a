package encryption_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/grpccache"
	"github.com/lamina/lamina/middleware/httpcache"
)

const secret = "sesame"

var encryption = &cache.Encryption{Keys: [][]byte{bytes.Repeat([]byte{1}, 32)}, IDKey: bytes.Repeat([]byte{2}, 32)}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func instance(t testing.TB, server *testserver.RedisServer, e *cache.Encryption) *cache.Cache {
	b, err := redis.Open(server.URL(), nil)
	check(t, err)
	return cachetest.New(t, cache.Config{Backend: b, MaxStaleness: time.Hour, Encryption: e})
}

// A use reads the secret through c. With hide, it keeps the secret out of key names too.
type use func(t *testing.T, c *cache.Cache, hide bool) string

func TestNothingPlainReachesRedis(t *testing.T) {
	server := testserver.Redis(t)
	monitor := server.Monitor()
	sent := func() (all string) {
		for _, command := range monitor.Commands() {
			all += strings.Join(command, " ") + "\n"
		}
		monitor.Reset()
		server.Do("FLUSHALL")
		return all
	}
	for name, read := range map[string]use{"entities": entities, "HTTP": page, "gRPC": call} {
		t.Run(name, func(t *testing.T) {
			t.Run("plain", func(t *testing.T) {
				if read(t, instance(t, server, nil), false); !strings.Contains(sent(), secret) {
					t.Error("the secret does not show even without encryption, so this test cannot see it")
				}
			})
			second := instance(t, server, encryption)
			for _, c := range []*cache.Cache{instance(t, server, encryption), second} {
				if got := read(t, c, true); !strings.Contains(got, secret) {
					t.Errorf("got %q", got)
				}
			}
			var hits uint64
			for _, stats := range second.Stats().Entities {
				hits += stats.Reads.L2
			}
			if all := sent(); hits == 0 || strings.Contains(all, secret) {
				t.Errorf("the second instance had %d hits in Redis, which was sent:\n%q", hits, all)
			}
		})
	}
}

// entities takes a secret id and value along every way that leads to the backend.
func entities(t *testing.T, c *cache.Cache, hide bool) string {
	const id = secret + "@example.com"
	ctx := t.Context()
	users, err := cache.Define(c, cache.Spec[string, string]{
		Name: "user", TTL: time.Hour, NotFoundTTL: time.Hour, HideIDs: hide,
		Load: func(_ context.Context, id string) (string, error) {
			if strings.HasPrefix(id, "absent") {
				return "", cache.ErrNotFound
			}
			return strings.Repeat(secret, 20*len(id)), nil // long enough to be compressed
		},
	})
	check(t, err)
	teams, err := cache.Define(c, cache.Spec[cache.Query[[]string], string]{
		Name: "team", TTL: time.Hour,
		Load: func(ctx context.Context, q cache.Query[[]string]) (string, error) {
			found, err := users.GetMany(ctx, q.Value())
			return found[id], err
		},
	})
	check(t, err)
	team, err := teams.Get(ctx, cache.QueryOf([]string{id, "absent-" + id, strings.Repeat(id, 30)}))
	check(t, err)

	check(t, users.Set(ctx, "set-"+id, secret))
	check(t, users.Invalidate(ctx, "set-"+id))
	deferred, commit := c.Defer(ctx)
	check(t, users.Invalidate(deferred, "deferred-"+id))
	check(t, commit())
	if hide {
		check(t, cache.InvalidateHidden(ctx, c, "user", nil, "worker-"+id))
	}
	return team
}

func page(t *testing.T, c *cache.Cache, _ bool) string {
	m, err := httpcache.New(c, httpcache.Options{Name: "pages"})
	check(t, err)
	w := httptest.NewRecorder()
	m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		w.Header().Set("X-Note", secret)
		io.WriteString(w, secret)
	})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/account", nil))
	return w.Body.String()
}

type service struct {
	testpb.UnimplementedTestServiceServer
}

func (service) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{Username: secret}, grpc.SetTrailer(ctx, metadata.Pairs("note", secret))
}

func call(t *testing.T, c *cache.Cache, _ bool) string {
	cached, err := grpccache.New(c, grpccache.Options{
		Methods: map[string]grpccache.Method{testpb.TestService_UnaryCall_FullMethodName: {TTL: time.Hour, Public: true}},
	})
	check(t, err)
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(cached.UnaryServer()))
	testpb.RegisterTestServiceServer(server, service{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go server.Serve(listener) //nolint:errcheck // it ends with Stop
	defer server.Stop()

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority("shop"))
	check(t, err)
	defer conn.Close()
	reply, err := testpb.NewTestServiceClient(conn).UnaryCall(t.Context(), &testpb.SimpleRequest{Payload: &testpb.Payload{Body: []byte(secret)}})
	check(t, err)
	return reply.GetUsername()
}
