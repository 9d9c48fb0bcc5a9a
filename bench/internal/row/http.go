package row

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
)

var (
	httpRace          = besideBare("HTTP", "HTTP hit", hit, 0.9, middlewareCalls)
	httpMissRace      = besideBare("HTTPMiss", "HTTP miss", miss, 0.35, middlewareCalls)
	httpPrivateRace   = besideBare("HTTPPrivate", "HTTP, a private response", private, 0.75, middlewareCalls)
	transportRace     = besideBare("Transport", "Transport hit", hit, 0, transportCalls)
	transportMissRace = besideBare("TransportMiss", "Transport miss", miss, 0, transportCalls)
)

const pagePath = "/products?page="

// page returns the body of every response.
func page(size Size) []byte { return []byte(contender.Text(size.bytes(4096))) }

// pages returns a handler that costs nothing.
func (s *site) pages(body []byte) http.Handler {
	control, length := "max-age=3600", strconv.Itoa(len(body))
	if s.outcome == private {
		control = "private"
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.handled.Add(1)
		w.Header().Set("Content-Type", "text/plain")
		w.Header().Set("Content-Length", length)
		w.Header().Set("Cache-Control", control)
		_, _ = w.Write(body)
	})
}

func serve(t testserver.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = wireCallers
	return server
}

func middlewareCalls(t testserver.TB, size Size, s *site) Runner {
	body := page(size)
	handler := s.pages(body)
	if s.cache != nil {
		m, err := httpcache.New(s.cache, httpcache.Options{Name: "pages"})
		must(t, err)
		handler = m.Handler(handler)
	}
	server := serve(t, handler)
	return s.runner(t, size, wireCallers, len(body), getPage(server.Client(), server.URL))
}

func transportCalls(t testserver.TB, size Size, s *site) Runner {
	body := page(size)
	server := serve(t, s.pages(body))
	client := *server.Client()
	if s.cache != nil {
		transport, err := httpcache.NewTransport(s.cache, client.Transport, httpcache.Options{Name: "pages"})
		must(t, err)
		client.Transport = transport
	}
	return s.runner(t, size, wireCallers, len(body), getPage(&client, server.URL))
}

func getPage(client *http.Client, url string) func(int64) (int, error) {
	return func(resource int64) (int, error) {
		return drain(client.Get(url + pagePath + strconv.FormatInt(resource, 10)))
	}
}

// drain returns the length of the body of a response, which must have succeeded.
func drain(res *http.Response, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(res.Body)
		return 0, fmt.Errorf("got %s: %s", res.Status, text)
	}
	n, err := io.Copy(io.Discard, res.Body)
	return int(n), err
}
