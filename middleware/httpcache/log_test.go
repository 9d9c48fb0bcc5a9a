package httpcache_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A wiring mistake is logged once, and a handler that is wired well logs nothing.
func TestMistakesAreLoggedOnce(t *testing.T) {
	const private = "value-of-the-dimension"
	var (
		org   = keyspace.NewDimension("org", nil)
		style = keyspace.NewDimension("style", &keyspace.DimensionOptions{Default: "plain"})
	)
	type products = *cache.Entity[int, string]
	readForOrg := func(ctx context.Context, p products) string {
		return must(p.Get(style.With(org.With(ctx, private), "bold"), 1))
	}
	for name, tt := range map[string]struct {
		scope  []*keyspace.Dimension // of the middleware
		mode   cache.Mode            // of the product
		render func(context.Context, products) string
		logged []string
	}{
		"sets a scope that its key has": {scope: []*keyspace.Dimension{org}, render: readForOrg},
		"sets a variant": {
			scope:  []*keyspace.Dimension{org},
			render: func(ctx context.Context, p products) string { return must(p.Get(style.With(ctx, "bold"), 1)) },
		},
		"reads an entity in shadow": {
			scope: []*keyspace.Dimension{org}, mode: cache.ModeShadow, render: readForOrg,
			logged: []string{"mode is not on", "entity=pages", "reads=product"},
		},
		"reads an entity that is off": {
			scope: []*keyspace.Dimension{org}, mode: cache.ModeOff, render: readForOrg,
			logged: []string{"mode is not on", "entity=pages", "reads=product"},
		},
		"writes nothing": {render: func(context.Context, products) string { return "" }, logged: []string{"wrote nothing", "entity=pages"}},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			c := must(cache.New(cache.Config{Service: "shop", Logger: slog.New(slog.NewTextHandler(&log, nil))}))
			p := must(cache.Define(c, cache.Spec[int, string]{
				Name: "product", TTL: time.Hour, Scope: []*keyspace.Dimension{org}, Vary: []*keyspace.Dimension{style},
				Load: func(context.Context, int) (string, error) { return "kettle", nil },
			}))
			check(t, c.SetMode("product", tt.mode))
			s := siteOn(t, c, httpcache.Options{TTL: time.Minute, Scope: tt.scope}, func(w http.ResponseWriter, r *http.Request) {
				if page := tt.render(r.Context(), p); page != "" {
					io.WriteString(w, page)
				}
			})
			for _, target := range []string{"/a", "/b"} {
				s.do(request(http.MethodGet, target).WithContext(org.With(t.Context(), "acme")))
			}
			check(t, c.Close())

			got := log.String()
			if strings.Count(got, "\n") != min(len(tt.logged), 1) || strings.Contains(got, private) {
				t.Errorf("the log is %q", got)
			}
			for _, text := range tt.logged {
				if !strings.Contains(got, text) {
					t.Errorf("the log lacks %q: %q", text, got)
				}
			}
		})
	}
}
