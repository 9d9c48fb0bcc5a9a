package cache_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func TestNewNamesTheBadField(t *testing.T) {
	for field, configs := range map[string][]cache.Config{
		"Service":        {{}, {Service: "a:b"}, {Service: "a b"}, {Service: "{a}"}, {Service: "a*"}, {Service: strings.Repeat("a", 65)}},
		"LocalBytes":     {{Service: "shop", LocalBytes: -1}},
		"MaxStaleness":   {{Service: "shop", MaxStaleness: -time.Second}, {Service: "shop", MaxStaleness: 5}, {Service: "shop", MaxStaleness: math.MaxInt64}},
		"BackendTimeout": {{Service: "shop", BackendTimeout: -time.Second}},
		"MaxValueBytes":  {{Service: "shop", MaxValueBytes: -1}, {Service: "shop", MaxValueBytes: 64<<20 + 1}},
	} {
		for _, cfg := range configs {
			_, err := cache.New(cfg)
			wantMention(t, err, "field "+field)
		}
	}
}

func TestDefineNamesTheBadField(t *testing.T) {
	n := (&fleet{t: t}).node()
	defineOn(n, revSpec{Name: "taken"})
	for _, tc := range []struct {
		field string
		spoil func(*revSpec)
	}{
		{"Name", func(s *revSpec) { s.Name = "" }},
		{"Name", func(s *revSpec) { s.Name = "a:b" }},
		{"Name", func(s *revSpec) { s.Name = "gen" }},
		{"Name", func(s *revSpec) { s.Name = "lease" }},
		{"Name", func(s *revSpec) { s.Name = "taken" }},
		{"Version", func(s *revSpec) { s.Version = -1 }},
		{"TTL", func(s *revSpec) { s.TTL = 0 }},
		{"TTL", func(s *revSpec) { s.TTL = -1 }},
		{"TTL", func(s *revSpec) { s.TTL = math.MaxInt64 }},
		{"NotFoundTTL", func(s *revSpec) { s.NotFoundTTL = -1 }},
		{"StaleWhileRevalidate", func(s *revSpec) { s.StaleWhileRevalidate = -1 }},
		{"StaleIfError", func(s *revSpec) { s.StaleIfError = -1 }},
		{"SoftTimeout", func(s *revSpec) { s.SoftTimeout = -1 }},
		{"SoftTimeout", func(s *revSpec) { s.SoftTimeout = time.Second }},
		{"SoftTimeout", func(s *revSpec) { s.SoftTimeout, s.StaleIfError = time.Minute, time.Hour }},
		{"RefreshAhead", func(s *revSpec) { s.RefreshAhead = -1 }},
		{"RefreshAhead", func(s *revSpec) { s.RefreshAhead = s.TTL }},
		{"LoadTimeout", func(s *revSpec) { s.LoadTimeout = -1 }},
		{"Jitter", func(s *revSpec) { s.Jitter = 1 }},
		{"Jitter", func(s *revSpec) { s.Jitter = math.NaN() }},
		{"MaxConcurrentLoads", func(s *revSpec) { s.MaxConcurrentLoads = -1 }},
		{"MaxNewKeysPerSecond", func(s *revSpec) { s.MaxNewKeysPerSecond = -1 }},
		{"Scope", func(s *revSpec) { s.Scope = dims(nil) }},
		{"Scope", func(s *revSpec) {
			s.Scope = dims(keyspace.NewDimension("org", &keyspace.DimensionOptions{Default: "1"}))
		}},
		{"Vary", func(s *revSpec) { s.Vary = dims(keyspace.NewDimension("a=b", nil)) }},
		{"Vary", func(s *revSpec) { s.Scope, s.Vary = dims(byTenant), dims(byTenant) }},
	} {
		spec := revSpec{Name: "item", TTL: time.Hour}
		tc.spoil(&spec)
		_, err := cache.Define(n.Cache, spec)
		wantMention(t, err, "field "+tc.field)
	}
	defineOn(n, revSpec{}) // a refusal does not use up the name
	_, err := cache.Define(nil, revSpec{Name: "item", TTL: time.Hour})
	wantMention(t, err, "nil")
}

func defineError[K comparable, V any](n *node) error {
	_, err := cache.Define(n.Cache, cache.Spec[K, V]{Name: "item", TTL: time.Hour})
	return err
}

func TestDefineRefusesUnstableIDsAndLossyValues(t *testing.T) {
	n := (&fleet{t: t}).node()
	type money struct{ cents int } //nolint:unused // Define must refuse it
	type secret struct {
		Token string `json:"-"`
	}
	wantMention(t, defineError[float64, int](n), "float64")
	wantMention(t, defineError[*int, int](n), "no stable encoding")
	wantMention(t, defineError[any, int](n), "no stable encoding")
	wantMention(t, defineError[struct{ Lat float32 }, int](n), "id.Lat")
	wantMention(t, defineError[int, struct{ Price money }](n), "Price.cents")
	wantMention(t, defineError[int, secret](n), "Token")
}

func TestInvalidationsRefuseBadInput(t *testing.T) {
	n, ctx := (&fleet{t: t}).node(), tenantContext(t)
	defineOn(n, revSpec{Scope: dims(byTenant), Vary: dims(byLocale)})
	wantIs(t, n.InvalidateScope(ctx, byTenant, ""), keyspace.ErrMissingDimension)
	wantMention(t, n.InvalidateScope(ctx, nil, "42"), "nil")
	wantMention(t, n.InvalidateScope(ctx, byLocale, "de"), "Vary")
	wantMention(t, cache.Invalidate(ctx, n.Cache, "a:b", nil, 1), "a:b")
	wantMention(t, cache.Invalidate(ctx, n.Cache, "item", nil, 1), "Scope")
	wantMention(t, cache.Invalidate(ctx, n.Cache, "other", nil, 1.5), "no stable encoding")
	wantIs(t, cache.Invalidate(t.Context(), n.Cache, "item", dims(byTenant), 1), keyspace.ErrMissingDimension)
}

func TestEntityWithoutALoader(t *testing.T) {
	ctx := t.Context()
	e := defineOn((&fleet{t: t}).node(), revSpec{})
	_, err := e.Get(ctx, 1)
	wantMention(t, err, "GetOrLoad")
	got, err := e.GetOrLoad(ctx, 1, func(context.Context) (int, error) { return 7, nil })
	noErr(t, err)
	wantEqual(t, "GetOrLoad", got, 7)
	wantGet(ctx, t, e, 1, 7)
}
