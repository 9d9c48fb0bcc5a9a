package browser

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

// A site is a service with one entity, whose status page is open in a tab.
type site struct {
	tab
	cache *cache.Cache
	items *cache.Entity[int, string]
	url   string // of the page
}

// openSite starts a service on the Redis at url, or with "" on none.
func (b tab) openSite(t *testing.T, url string) *site {
	t.Helper()
	cfg := cache.Config{
		Service: "shop", Logger: slog.New(slog.DiscardHandler),
		MaxStaleness:   time.Second,      // for frequent heartbeats
		BackendTimeout: 10 * time.Second, // the browser's start must not pass for an outage
	}
	if url != "" {
		store, err := redis.Open(url, nil)
		must(t, err)
		cfg.Backend = store
	}
	c, err := cache.New(cfg)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() }) // it fails if Redis is still down
	items, err := cache.Define(c, cache.Spec[int, string]{Name: "item", TTL: time.Hour,
		Load: func(_ context.Context, id int) (string, error) { return strconv.Itoa(id), nil }})
	must(t, err)
	page, err := statuspage.New(c, statuspage.Options{AllowActions: true})
	must(t, err)
	s := &site{tab: tab{t, b.ctx}, cache: c, items: items, url: serve(t, page)}
	s.do(chromedp.Navigate(s.url))
	s.hurry()
	return s
}

func serve(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// keepReading reads new keys until the test ends.
func (s *site) keepReading() {
	var reader sync.WaitGroup
	s.t.Cleanup(reader.Wait)
	ctx := s.t.Context()
	reader.Go(func() {
		for id := 0; ctx.Err() == nil; id++ {
			_, _ = s.items.Get(ctx, id)
			time.Sleep(10 * time.Millisecond)
		}
	})
}

// awaitProblem waits until the banner shows a condition, in words that hold text.
func (s *site) awaitProblem(condition, words string) {
	s.t.Helper()
	s.await(fmt.Sprintf("%s?.includes(%q)", text(fmt.Sprintf("#banner [data-condition=%q]", condition)), words))
	if evaluate[bool](s.tab, `document.body.innerText.includes("Nothing needs attention")`) {
		s.t.Errorf("the page says that nothing needs attention, beside %s", condition)
	}
}

// hurry makes the open page refresh ten times a second, as it does when its tab comes into view.
func (b tab) hurry() {
	b.t.Helper()
	evaluate[int](b, `setInterval(() => document.dispatchEvent(new Event("visibilitychange")), 100)`)
}
