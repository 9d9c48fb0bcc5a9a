package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

func (d *directory) routes() (http.Handler, error) {
	pages, err := httpcache.New(d.cache, httpcache.Options{
		Name: "pages", TTL: time.Hour, Scope: []*keyspace.Dimension{org}, Public: true,
	})
	if err != nil {
		return nil, err
	}
	withOrg := httpcache.BindPathValue(org, "org")
	mux := http.NewServeMux()
	mux.Handle("GET /{org}/teams/{name}", withOrg(pages.Handler(asJSON(d.members))))
	mux.Handle("GET /{org}/users/{name}", withOrg(pages.Handler(asJSON(d.userByEmail))))
	return mux, nil
}

// asJSON answers with what read gives for the name in the path.
func asJSON[V any](read func(ctx context.Context, name string) (V, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch v, err := read(r.Context(), r.PathValue("name")); {
		case errors.Is(err, cache.ErrNotFound):
			http.NotFound(w, r)
		case err != nil:
			log.Print(err)
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(v) // it fails only if the client has left
		}
	}
}
