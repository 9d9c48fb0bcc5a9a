package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
)

// Each case opens the page before anything is wrong, so the page must come to say so by itself.
func TestTheBannerNamesTrouble(t *testing.T) {
	b := openTab(t)
	b.do(chromedp.Navigate("about:blank"))
	healthy := func(t *testing.T, url string) *site {
		s := b.openSite(t, url)
		s.await(text("#banner") + `.includes("Nothing needs attention") && document.querySelector("#backend .pill.up")`)
		return s
	}

	t.Run("Redis is full", func(t *testing.T) {
		server := testserver.Redis(t, "--maxmemory-policy", "noeviction")
		s := healthy(t, server.URL())
		server.Do("CONFIG", "SET", "maxmemory", "1")
		s.keepReading()
		s.awaitProblem("BackendRefusing", "The backend is full")
	})
	t.Run("Redis refuses reads", func(t *testing.T) {
		server := testserver.Redis(t)
		s := healthy(t, server.URL())
		server.Do("ACL", "SETUSER", "default", "-@read")
		s.keepReading()
		s.awaitProblem("BackendRefusing", "NOPERM")
	})
	t.Run("Redis is slow", func(t *testing.T) {
		link := testserver.Link(t, testserver.Redis(t).Addr())
		s := healthy(t, link.URL())
		link.Delay(80 * time.Millisecond)
		s.keepReading()
		s.awaitProblem("BackendSlow", "took over 50ms")
	})
	t.Run("a node of a Cluster is dead", func(t *testing.T) {
		cluster := testserver.Cluster(t, "--cluster-require-full-coverage", "no")
		s := healthy(t, cluster.URL())
		s.await(`document.querySelectorAll("#backend .pill.up").length === 3`)
		dead := cluster.Nodes[1]
		dead.Stop()
		s.keepReading()
		s.awaitProblem("BackendDown", "node "+dead.Addr()+" is down")
		s.await(`document.querySelectorAll("#backend .pill.up").length === 2`)
	})
	t.Run("a failover", func(t *testing.T) {
		sentinel := testserver.Sentinel(t)
		s := healthy(t, sentinel.URL())
		s.keepReading()
		sentinel.Failover()
		s.await(`/failed over|after a failover/.test(` + text("#banner") + `)`)
		s.await(`document.querySelector("#backend .pill.up") && document.querySelector("#banner .info[data-condition*=Fail]")`)
	})
	t.Run("every request gives 500", func(t *testing.T) {
		s := healthy(t, testserver.Redis(t).URL())
		origin := s.servePages(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
		for range 5 {
			get(t, origin+"/items")
		}
		s.awaitProblem("LoadsFailing", "5 of the last 5 loads of pages failed")
		s.await(text("#entity-pages") + `.includes("the status 500")`)
	})

	for name, occupy := range map[string]chromedp.Action[chromedp.Void]{
		"text is selected":     chromedp.Evaluate[chromedp.Void](`getSelection().selectAllChildren(document.querySelector("#entities"))`),
		"a link has the focus": chromedp.KeyEvent(strings.Repeat(kb.Tab, 4)),
	} {
		t.Run("Redis stops while "+name, func(t *testing.T) {
			server := testserver.Redis(t)
			s := healthy(t, server.URL())
			s.do(occupy)
			s.await(`!document.getElementById("paused").hidden`)
			server.Stop()
			s.awaitProblem("BackendDown", "The backend is down")
			s.await(`document.querySelector("#backend .pill.up")`) // the figures hold still

			evaluate[bool](s.tab, `getSelection().empty(), document.activeElement.blur(), true`)
			s.await(`document.getElementById("paused").hidden && document.querySelector("#backend .pill.down")`)
		})
	}
}

// servePages serves a handler behind the HTTP middleware.
func (s *site) servePages(h http.HandlerFunc) (url string) {
	pages, err := httpcache.New(s.cache, httpcache.Options{Name: "pages", TTL: time.Hour})
	must(s.t, err)
	return serve(s.t, pages.Handler(h))
}

func get(t *testing.T, url string) {
	t.Helper()
	res, err := http.Get(url)
	must(t, err)
	_, err = io.Copy(io.Discard, res.Body)
	must(t, err)
	must(t, res.Body.Close())
}

// behindProxy serves target under a prefix, as a load balancer that ends TLS would.
func behindProxy(t *testing.T, prefix, target string) (front string) {
	u, err := url.Parse(target)
	must(t, err)
	return serve(t, http.StripPrefix(prefix, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(u)
		r.SetXForwarded()
		r.Out.Host = r.In.Host
		r.Out.Header.Set("X-Forwarded-Proto", "https")
	}})) + prefix
}

func TestHotLinksAndActionsBehindAProxy(t *testing.T) {
	s := openTab(t).openSite(t, testserver.Redis(t).URL())
	shop := behindProxy(t, "", s.servePages(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a page") }))
	long := "/catalogue/kitchen-and-dining/small-appliances/espresso-machines/accessories"
	for range 5 {
		for _, path := range []string{"/plain", "/a%2Fb", long, "/feed?access_token=s3cr3t"} {
			get(t, shop+path)
		}
	}
	page := behindProxy(t, "/admin/cache", s.url) + "/"
	followHot := func(ending string) {
		s.do(chromedp.Navigate(page))
		if strings.Contains(evaluate[string](s.tab, "document.documentElement.outerHTML"), "s3cr3t") {
			t.Error("the page shows a token")
		}
		s.follow(chromedp.Evaluate[chromedp.Void](fmt.Sprintf(
			`[...document.querySelectorAll("#hot a")].find((a) => a.textContent.endsWith(%q)).click()`, ending)))
	}
	for _, ending := range []string{"/plain", "/a/b", long} {
		followHot(ending)
		s.await(text(".tier-l1 .pill") + ` === "valid" && ` + text(".tier-l2 .pill") + ` === "valid"`)
	}

	s.do(chromedp.EmulateViewport(360, 640))
	if top := evaluate[float64](s.tab, `document.querySelector(".tier-l1 .pill").getBoundingClientRect().bottom`); top > 640 {
		t.Errorf("on a phone the answer is %v pixels down", top)
	}

	s.follow(click(`#explain button[value="invalidate"]`))
	s.await(text("#done") + `?.includes("accessories of pages is invalidated")`)
	before := s.cache.Stats().Invalidations
	s.do(chromedp.Reload())
	if after := s.cache.Stats().Invalidations; after != before {
		t.Errorf("a reload made %d invalidations", after-before)
	}
	followHot(long)
	s.await(text(".tier-l2 .pill") + ` === "invalidated"`)

	s.do(chromedp.Navigate(page + "?view=explain&entity=pages"))
	s.do(chromedp.SendKeys(chromedp.CSS(`#explain [name="url"]`), shop+"/plain"))
	s.do(chromedp.SendKeys(chromedp.CSS(`#explain [name="headers"]`), "X-Forwarded-Proto: https\nX-Forwarded-Host: "+
		strings.TrimPrefix(shop, "http://")))
	s.follow(click("#explain .primary"))
	s.await(text(".tier-l2 .pill") + ` === "valid"`)

	s.follow(click(`button[value="invalidate-entity"]`))
	s.await(text("#done") + ` === "All of pages is invalidated."`)
	s.follow(click("#json"))
	s.await(`JSON.parse(` + text("pre") + `).report.entities.length === 1 && location.pathname === "/admin/cache/"`)
}
