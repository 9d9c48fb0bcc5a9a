package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/language"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// newMux returns the HTTP front. Nothing purges its pages by URL: each goes with the products that it showed.
func newMux(c *Catalog) (*http.ServeMux, error) {
	pages, err := httpcache.New(c.cache, httpcache.Options{
		Name:    "pages",
		Version: 1,
		TTL:     10 * time.Minute,
		Scope:   []*keyspace.Dimension{tenant},
		Vary:    []*keyspace.Dimension{locale},
		Public:  true,
	})
	if err != nil {
		return nil, err
	}
	withTenant := httpcache.BindPathValue(tenant, "tenant")
	withLocale := httpcache.BindLanguage(locale, language.English, language.German)
	cached := func(h http.HandlerFunc) http.Handler { return withTenant(withLocale(pages.Handler(h))) }

	mux := http.NewServeMux()
	mux.Handle("GET /tenants/{tenant}/products/{id}", cached(c.getProduct))
	mux.Handle("GET /tenants/{tenant}/categories/{name}", cached(c.getCategory))
	mux.Handle("PUT /tenants/{tenant}/products/{id}/price", withTenant(http.HandlerFunc(c.putPrice)))
	return mux, nil
}

func (c *Catalog) getProduct(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	product, err := c.Products.Get(r.Context(), id)
	respond(w, r, product, err)
}

func (c *Catalog) getCategory(w http.ResponseWriter, r *http.Request) {
	category, err := c.Categories.Get(r.Context(), r.PathValue("name"))
	respond(w, r, category, err)
}

// putPrice takes the form value "cents", and answers with the product.
func (c *Catalog) putPrice(w http.ResponseWriter, r *http.Request) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	cents, err := strconv.ParseInt(strings.TrimSpace(r.FormValue("cents")), 10, 64)
	if err != nil {
		fail(w, r, errBadPrice)
		return
	}
	if err := c.SetPrice(r.Context(), id, cents); err != nil {
		fail(w, r, err)
		return
	}
	c.getProduct(w, r)
}

func respond[V Product | Category](w http.ResponseWriter, r *http.Request, v V, err error) {
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(v) // it fails only if the client has gone
}

func fail(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, cache.ErrNotFound):
		http.NotFound(w, r)
	case errors.Is(err, errBadPrice):
		http.Error(w, "form value cents: "+err.Error(), http.StatusBadRequest)
	default:
		slog.ErrorContext(r.Context(), "a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}
