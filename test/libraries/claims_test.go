package libraries_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

func TestAUsersPageFollowsItsTokenAndHits(t *testing.T) {
	type valueKey struct{}
	secret := []byte("secret")
	parse := func(role string) *jwt.Token {
		claims := jwt.MapClaims{"sub": "ann", "realm": map[string]any{"roles": []string{role}}}
		signed := must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(secret))
		return must(jwt.Parse(signed, func(*jwt.Token) (any, error) { return secret, nil }))
	}
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	for name, tt := range map[string]struct {
		key   any
		value func(*jwt.Token) any
	}{
		"the token":   {valueKey{}, func(token *jwt.Token) any { return token }},
		"its claims":  {valueKey{}, func(token *jwt.Token) any { return token.Claims }},
		"a plain map": {claimsKey{}, func(token *jwt.Token) any { return map[string]any(token.Claims.(jwt.MapClaims)) }},
	} {
		c := cachetest.New(t, cache.Config{Logger: slog.New(slog.DiscardHandler)})
		pages := must(httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Hour, Scope: []*keyspace.Dimension{user}}))
		runs, bodies := 0, ""
		handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Context().Value(tt.key)
			runs++
			_, _ = fmt.Fprint(w, runs)
		}))
		for _, role := range []string{"admin", "admin", "viewer", "viewer"} {
			ctx := context.WithValue(user.With(t.Context(), "ann"), tt.key, tt.value(parse(role)))
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			bodies += w.Body.String()
		}
		if bodies != "1122" {
			t.Errorf("%s: the runs that answered are %s, want 1122", name, bodies)
		}
	}
}
