package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/text/language"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A page is purged when a record that its handler read is invalidated.
func Example() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	database := map[string]string{"915": "Kettle"}
	products, err := cache.Define(c, cache.Spec[string, string]{
		Name: "product", TTL: time.Hour,
		Load: func(_ context.Context, id string) (string, error) { return database[id], nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	pages, err := httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		name, err := products.Get(r.Context(), r.PathValue("id")) // the page now depends on the product
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, name)
	})
	handler := pages.Handler(mux)

	get := func() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/915", nil))
		fmt.Println(w.Body, "| from the cache:", w.Header().Get("Age") != "")
	}
	get()
	get()
	database["915"] = "Steel kettle"
	if err := products.Invalidate(context.Background(), "915"); err != nil {
		log.Fatal(err)
	}
	get()
	// Output:
	// Kettle | from the cache: false
	// Kettle | from the cache: true
	// Steel kettle | from the cache: false
}

// With the user in the key, TTL applies to requests with cookies or credentials too.
func Example_perUser() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	sessions := map[string]string{"s1": "1001", "s2": "1002"}

	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	accounts, err := httpcache.New(c, httpcache.Options{Name: "accounts", TTL: time.Minute, Scope: []*keyspace.Dimension{user}})
	if err != nil {
		log.Fatal(err)
	}
	cached := accounts.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := user.Value(r.Context())
		fmt.Fprint(w, "account ", id)
	}))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookie, err := r.Cookie("session")
		if err != nil || sessions[cookie.Value] == "" {
			http.Error(w, "sign in", http.StatusForbidden)
			return
		}
		w.Header().Set("Cache-Control", "private") // for caches in front, which do not know the user
		cached.ServeHTTP(w, r.WithContext(user.With(r.Context(), sessions[cookie.Value])))
	})

	for _, session := range []string{"s1", "s2", "s1"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/me", nil)
		r.Header.Set("Cookie", "session="+session)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Body, "| from the cache:", w.Header().Get("Age") != "")
	}
	// Output:
	// account 1001 | from the cache: false
	// account 1002 | from the cache: false
	// account 1001 | from the cache: true
}

func ExampleBindLanguage() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	locale := keyspace.NewDimension("locale", nil)
	pages, err := httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Minute, Vary: []*keyspace.Dimension{locale}})
	if err != nil {
		log.Fatal(err)
	}
	home := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, _ := locale.Value(r.Context())
		fmt.Fprint(w, "home in ", value)
	})
	handler := httpcache.BindLanguage(locale, language.English, language.German)(pages.Handler(home))

	for _, accept := range []string{"de-CH, en;q=0.5", "de", "ja"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Accept-Language", accept)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Body, "| Vary:", w.Header().Get("Vary"), "| from the cache:", w.Header().Get("Age") != "")
	}
	// Output:
	// home in de | Vary: Accept-Language | from the cache: false
	// home in de | Vary: Accept-Language | from the cache: true
	// home in en | Vary: Accept-Language | from the cache: false
}

func ExampleMiddleware_Invalidate() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	pages, err := httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Minute, DropQuery: []string{"utm_*"}})
	if err != nil {
		log.Fatal(err)
	}
	handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("rendering", r.URL.RequestURI())
		fmt.Fprint(w, "items")
	}))
	get := func(url string) {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, url, nil))
	}

	get("https://example.com/items?page=2&utm_source=mail")
	get("https://example.com/items?page=2")
	if err := pages.Invalidate(context.Background(), "https://example.com/items?page=2"); err != nil {
		log.Fatal(err)
	}
	get("https://example.com/items?page=2")
	// Output:
	// rendering /items?page=2
	// rendering /items?page=2
}

// All users of a tenant share its responses, and no other tenant sees them.
func Example_perTenant() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	tenantOf := map[string]string{"Bearer ann": "acme", "Bearer bob": "acme", "Bearer eve": "globex"}

	tenant := keyspace.NewDimension("tenant", nil)
	api, err := httpcache.New(c, httpcache.Options{
		Name: "api", TTL: time.Minute,
		Scope:  []*keyspace.Dimension{tenant}, // no tenant sees another's responses
		Public: true,                          // within a tenant, every user gets the same
	})
	if err != nil {
		log.Fatal(err)
	}
	cached := api.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := tenant.Value(r.Context())
		fmt.Fprint(w, "orders of ", id)
	}))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, ok := tenantOf[r.Header.Get("Authorization")]
		if !ok {
			http.Error(w, "sign in", http.StatusForbidden)
			return
		}
		w.Header().Set("Cache-Control", "private") // for caches in front, which do not know the tenant
		cached.ServeHTTP(w, r.WithContext(tenant.With(r.Context(), id)))
	})

	for _, token := range []string{"ann", "bob", "eve"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/orders", nil)
		r.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Body, "| from the cache:", w.Header().Get("Age") != "")
	}
	// Output:
	// orders of acme | from the cache: false
	// orders of acme | from the cache: true
	// orders of globex | from the cache: false
}
