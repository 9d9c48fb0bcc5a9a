package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/callcache"
	"github.com/lamina/lamina/middleware/httpcache"
)

// This file adds the entries that build 0914580 could not store. It too may grow, but not change.

type (
	card    struct{ Last4 string }
	account struct {
		Lock   *sync.Mutex
		Zone   *time.Location
		Parent *account
		token  string
	}
	filter struct {
		Colors []string
		Below  *float64
		Attrs  map[string]any
		Since  time.Time
	}
)

const (
	email    = "zoe@example.com"
	ratesURL = "https://bank.example/rates?base=EUR"
	request  = "{ products }"
)

// An addedService has the entries of a service, and those of this file.
type addedService struct {
	*service
	outbound *httpcache.Transport
	calls    *callcache.Table
}

var (
	search = cache.QueryOf(filter{[]string{"red", "blue"}, new(12.5), map[string]any{"watts": 2000, "brand": "a"}, time.Unix(1e9, 0).UTC()})
	pair   = [2]int64{42, -7}
)

// addedInvalidations are named for the one entry that each drops.
var addedInvalidations = map[string]func(addedService) error{
	"query":    func(s addedService) error { return cache.Invalidate(s.ctx, s.cache, "query", scope, search) },
	"array":    func(s addedService) error { return cache.Invalidate(s.ctx, s.cache, "array", nil, pair) },
	"hidden":   func(s addedService) error { return cache.InvalidateHidden(s.ctx, s.cache, "hidden", scope, email) },
	"on-local": func(s addedService) error { return cache.Invalidate(s.ctx, s.cache, "local", scope, 1) },
	"outbound": func(s addedService) error { return s.outbound.Invalidate(s.ctx, ratesURL) },
	"calls":    func(s addedService) error { return s.calls.Invalidate(s.ctx, []byte(request)) },
}

// exact is entry for a value whose JSON would hide its Go types. Its read fails unless it gives v.
func exact[V any](s *service, spec cache.Spec[int, V], v V) {
	e := entry(s, spec, 1, is(v))
	s.reads[spec.Name] = func() (string, error) {
		got, err := e.Get(s.ctx, 1)
		if err == nil && !reflect.DeepEqual(got, v) {
			err = fmt.Errorf("got %#v, want %#v", got, v)
		}
		return "the loader's value", err
	}
}

func newAddedService(t *testing.T, config cache.Config, encrypted bool) addedService {
	config.Encryption = &cache.Encryption{IDKey: bytes.Repeat([]byte{2}, 32)}
	if encrypted {
		config.Encryption.Keys = [][]byte{bytes.Repeat([]byte{1}, 32)}
	}
	s := newService(t, config)

	exact(s, cache.Spec[int, []any]{Name: "any"}, []any{
		nil, true, "a", int64(1), 1.5, 2, int8(-3), uint32(4), float32(0.5), []byte{1}, [16]byte{2}, []int32{5}, new("b"),
		time.Unix(1e9, 5).UTC(), time.Minute, json.Number("1e400"), json.RawMessage("{}"), netip.MustParseAddr("192.0.2.1"),
		map[string]any{"list": []any{1}}, map[string][]string{"a": {"b"}},
	})
	exact(s, cache.Spec[int, []any]{Name: "listed", Codec: codec.Msgpack{Types: &codec.Types{"card": card{}}}},
		[]any{card{"4242"}, &card{"0005"}, map[string]card{"spare": {}}})
	exact(s, cache.Spec[int, map[string]any]{Name: "json-any", Codec: codec.JSON{}}, map[string]any{"a": []any{1.5, nil}})
	exact(s, cache.Spec[int, account]{Name: "options", Codec: codec.Msgpack{Unexported: codec.Keep, LeaveOut: &codec.Paths{"Parent"}}},
		account{Lock: new(sync.Mutex), Zone: time.FixedZone("CET", 3600), token: "t"})

	entry(s, cache.Spec[cache.Query[filter], []int]{Name: "query", Scope: scope}, search, is([]int{915}))
	entry(s, cache.Spec[[2]int64, bool]{Name: "array"}, pair, is(true))
	entry(s, cache.Spec[string, int]{Name: "hidden", Scope: scope, HideIDs: true}, email, is(7))
	entry(s, cache.Spec[int, int]{Name: "known-tags", Tags: func(context.Context, int) []string { return []string{"summer sale"} }}, 1, is(20))

	// A local value is not stored, but its generations are, and so is what rests on them.
	vary := []*keyspace.Dimension{locale}
	local := must(cache.Define(s.cache, cache.Spec[int, func() string]{
		Name: "local", TTL: time.Hour, Scope: scope, Vary: vary, LocalOnly: true,
		Load: func(ctx context.Context, _ int) (func() string, error) {
			p, err := s.products.Get(ctx, 915)
			return func() string { return p.Name }, err
		},
	}))
	entry(s, cache.Spec[int, string]{Name: "on-local", Scope: scope, Vary: vary}, 1, func(ctx context.Context) (string, error) {
		name, err := local.Get(ctx, 1)
		if err != nil {
			return "", err
		}
		return name(), nil
	})
	return addedService{s, addOutbound(s), addCalls(s)}
}

// A bank answers outbound calls in the process.
type bank struct{ *service }

func (b bank) RoundTrip(*http.Request) (*http.Response, error) {
	b.loaded = append(b.loaded, "outbound")
	w := httptest.NewRecorder()
	w.Header().Set("Cache-Control", "max-age=3600")
	fmt.Fprint(w, "1.08")
	return w.Result(), nil
}

func addOutbound(s *service) *httpcache.Transport {
	transport := must(httpcache.NewTransport(s.cache, bank{s}, httpcache.Options{Name: "outbound", TTL: time.Hour}))
	s.reads["outbound"] = func() (string, error) {
		res, err := transport.RoundTrip(must(http.NewRequestWithContext(s.ctx, http.MethodGet, ratesURL, nil)))
		if err != nil {
			return "", err
		}
		defer res.Body.Close()
		body, err := io.ReadAll(res.Body)
		return fmt.Sprintf("%d %s", res.StatusCode, body), err
	}
	return transport
}

func addCalls(s *service) *callcache.Table {
	calls := must(callcache.New(s.cache, callcache.Options{Name: "calls", TTL: time.Hour, Public: true}))
	s.reads["calls"] = func() (string, error) {
		reply, err := calls.Do(s.ctx, []byte(request), func(context.Context) ([]byte, error) {
			s.loaded = append(s.loaded, "calls")
			return []byte("[915]"), nil
		})
		return string(reply), err
	}
	return calls
}
