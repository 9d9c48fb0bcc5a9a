package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

func ExampleTransport() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("the API is called")
		w.Header().Set("Cache-Control", "max-age=60")
	}))
	defer api.Close()
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	transport, err := httpcache.NewTransport(c, http.DefaultTransport, httpcache.Options{Name: "rates"})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}

	for range 2 {
		res, err := client.Get(api.URL + "/rates")
		if err != nil {
			log.Fatal(err)
		}
		res.Body.Close()
		fmt.Println(res.Status)
	}
	// Output:
	// the API is called
	// 200 OK
	// 200 OK
}

// The API wants every response revalidated, and has a quota of two calls.
func ExampleTransport_rateLimited() {
	calls := 0
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "private, max-age=0")
		w.Header().Set("ETag", `"1"`)
		if calls++; calls > 2 {
			w.WriteHeader(http.StatusTooManyRequests)
		} else if r.Header.Get("If-None-Match") == `"1"` {
			w.WriteHeader(http.StatusNotModified)
		}
	}))
	defer api.Close()
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	ctx, token := context.Background(), "t0ken"

	account := keyspace.NewDimension("account", &keyspace.DimensionOptions{Identity: true})
	transport, err := httpcache.NewTransport(c, nil, httpcache.Options{
		Name:               "issues-api",
		Scope:              []*keyspace.Dimension{account}, // whose quota and whose data
		TTL:                time.Minute,                    // where the API states no lifetime
		StaleIfError:       time.Hour,                      // through a 429 or an outage
		MaxConcurrentLoads: 4,
	})
	if err != nil {
		log.Fatal(err)
	}
	req, err := http.NewRequestWithContext(account.With(ctx, "acme"), http.MethodGet, api.URL+"/issues", nil)
	if err != nil {
		log.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+token)

	for range 3 {
		res, err := (&http.Client{Transport: transport}).Do(req)
		if err != nil {
			log.Fatal(err)
		}
		res.Body.Close()
		fmt.Println(res.StatusCode, res.Header.Get("Cache-Status"))
	}
	// Output:
	// 200 lamina; fwd=uri-miss
	// 200 lamina; fwd=stale; fwd-status=304
	// 200 lamina; fwd=stale; fwd-status=429; detail=stale-if-error
}
