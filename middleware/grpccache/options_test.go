package grpccache_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func TestNewRefuses(t *testing.T) {
	c := cachetest.New(t, cache.Config{})
	for want, change := range map[string]func(*grpccache.Method){
		"Identity dimension":            func(m *grpccache.Method) { m.Public, m.Scope = false, dims{tenant, nil} },
		"field TTL is required":         func(m *grpccache.Method) { m.TTL = 0 },
		"field TTL":                     func(m *grpccache.Method) { m.TTL = -1 },
		"field NotFoundTTL":             func(m *grpccache.Method) { m.NotFoundTTL = -1 },
		"field MaxResponseBytes":        func(m *grpccache.Method) { m.MaxResponseBytes = -1 },
		"Vary":                          func(m *grpccache.Method) { m.Vary = dims{nil} },
		"hold 99 dimensions":            func(m *grpccache.Method) { m.Vary = make(dims, 99) },
		`Payload has no field "nope"`:   func(m *grpccache.Method) { m.IgnoreFields = []string{"payload.nope"} },
		"response_size is not a":        func(m *grpccache.Method) { m.IgnoreFields = []string{"response_size.x"} },
		`"a b" is not a metadata key`:   func(m *grpccache.Method) { m.OmitMetadata = []string{"a b"} },
		`method "` + unaryCall + `": f`: func(m *grpccache.Method) { m.StaleIfError = -1 },
	} {
		m := public
		change(&m)
		_, err := grpccache.New(c, grpccache.Options{Methods: methods{emptyCall: public, unaryCall: m}})
		wantError(t, err, want)
	}
	for name, want := range map[string]string{
		"":                               "has the form",
		"/no.Such/Call":                  "not in the protobuf registry",
		"/grpc.testing.Empty/Call":       "not in the protobuf registry",
		"/grpc.testing.TestService/Nope": `has no method "Nope"`,
		emptyCall[1:]:                    "already defined",
		pb.TestService_StreamingInputCall_FullMethodName: "streams from the client",
		pb.TestService_FullDuplexCall_FullMethodName:     "streams from the client",
	} {
		_, err := grpccache.New(c, grpccache.Options{Methods: methods{emptyCall: public, name: public}})
		wantError(t, err, want)
	}
	for _, b := range []grpccache.Binding{{}, grpccache.BindIncoming(nil, "a"), grpccache.BindOutgoing(tenant, "")} {
		_, err := grpccache.New(c, grpccache.Options{Methods: methods{emptyCall: public}, Bind: []grpccache.Binding{b}})
		wantError(t, err, "field Bind[0]")
	}
	twice := []grpccache.Binding{grpccache.BindIncoming(tenant, "a"), grpccache.BindOutgoing(tenant, "a"), grpccache.BindIncoming(tenant, "b")}
	_, err := grpccache.New(c, grpccache.Options{Bind: twice})
	wantError(t, err, `field Bind[2]: dimension "tenant" is bound already`)
	_, err = grpccache.New(nil, grpccache.Options{})
	wantError(t, err, "nil")

	// No failure has left a method defined.
	_, err = grpccache.New(c, grpccache.Options{Methods: methods{" " + emptyCall[1:] + "\n": public}})
	must(t, err)
}

func TestInvalidateRefuses(t *testing.T) {
	m := public
	m.Scope = dims{tenant}
	x := start(t, setup{kind: unaryServer, service: new(service), method: m})
	ctx := tenant.With(t.Context(), "a")
	wantError(t, x.InvalidateAll(ctx, "/no.Such/Call"), "not in Options.Methods")
	wantError(t, x.Invalidate(ctx, "/no.Such/Call"), "not in Options.Methods")
	if err := x.Invalidate(t.Context(), unaryCall, &pb.SimpleRequest{}); !errors.Is(err, keyspace.ErrMissingDimension) {
		t.Errorf("without the scope: %v", err)
	}
	x.call(ctx, "tenant", "a").want(t, "1", "miss")
	wantError(t, x.Invalidate(ctx, unaryCall, nil, &pb.Empty{}, &pb.SimpleRequest{}), "requests[1]: the request is a grpc.testing.Empty")
	x.call(ctx, "tenant", "a").want(t, "2", "miss")
}

func TestCacheLinksNoGRPC(t *testing.T) {
	for pkg, want := range map[string]bool{"cache": false, "middleware/grpccache": true} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "github.com/lamina/lamina/"+pkg).Output()
		must(t, err)
		if got := strings.Contains(string(deps), "google.golang.org/grpc"); got != want {
			t.Errorf("%s links gRPC: %v, want %v", pkg, got, want)
		}
	}
}
