package proxy

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

func orFatal[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// fetch makes a request with the header names and values, and reads its response.
func fetch(t *testing.T, client *http.Client, method, url string, body io.Reader, header ...string) (*http.Response, string) {
	t.Helper()
	req := orFatal(http.NewRequest(method, url, body))(t)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	res := orFatal(client.Do(req))(t)
	defer res.Body.Close()
	return res, string(orFatal(io.ReadAll(res.Body))(t))
}

// writeCertificate puts a new self-signed certificate in dir, and returns a client that trusts it.
func writeCertificate(t *testing.T, dir string) (certFile, keyFile string, client *http.Client) {
	public, key, err := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "proxy test"}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der := orFatal(x509.CreateCertificate(rand.Reader, template, template, public, orFatal(key, err)(t)))(t)
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		return orFatal(path, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))(t)
	}
	roots := x509.NewCertPool()
	roots.AddCert(orFatal(x509.ParseCertificate(der))(t))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	return write("cert.pem", "CERTIFICATE", der), write("key.pem", "PRIVATE KEY", orFatal(x509.MarshalPKCS8PrivateKey(key))(t)), &http.Client{Transport: transport}
}

// A shop is an application that insists on HTTPS, signs users in, streams and takes uploads.
type shop struct {
	http.ServeMux
	renders atomic.Int32
	next    chan struct{} // lets the event stream go on
}

func newShop() *shop {
	s := &shop{next: make(chan struct{}, 1)}
	s.HandleFunc("GET /catalog", func(w http.ResponseWriter, r *http.Request) {
		s.renders.Add(1)
		w.Header().Set("Cache-Control", "public, max-age=600")
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("kettles"))
	})
	s.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "user", Value: r.FormValue("user"), Secure: true})
		http.Redirect(w, r, r.Header.Get("X-Forwarded-Proto")+"://"+r.Host+"/me", http.StatusSeeOther)
	})
	s.HandleFunc("GET /me", func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := strings.Cut(r.Header.Get("X-Forwarded-For"), ",")
		fmt.Fprint(w, r.Header["Cookie"], " from ", client)
	})
	s.HandleFunc("POST /upload", func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		n, err := io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%d %x %v", n, sum.Sum(nil), err)
	})
	s.HandleFunc("GET /events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: 1\n")
		w.(http.Flusher).Flush()
		select {
		case <-s.next:
			io.WriteString(w, "data: 2\n")
		case <-r.Context().Done():
		}
	})
	return s
}

func (s *shop) serve(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Forwarded-Proto") != "https" {
		w.Header().Set("Cache-Control", "max-age=600")
		http.Redirect(w, r, "https://"+r.Host+r.RequestURI, http.StatusMovedPermanently)
		return
	}
	s.ServeHTTP(w, r)
}

// visit uses the shop as browsers would, and returns all that they saw.
func (s *shop) visit(t *testing.T, client *http.Client, url string) (seen []string) {
	defer client.CloseIdleConnections()
	note := func(res *http.Response, body string) {
		seen = append(seen, fmt.Sprintln(strings.TrimPrefix(res.Request.URL.String(), url), res.StatusCode, res.Header["Content-Range"], body))
	}
	upload := bytes.Repeat([]byte("photo"), 1<<18)
	for _, user := range []string{"ann", "bob"} {
		client.Jar = orFatal(cookiejar.New(nil))(t)
		note(fetch(t, client, "GET", url+"/catalog", nil))
		note(fetch(t, client, "POST", url+"/login", strings.NewReader("user="+user), "Content-Type", "application/x-www-form-urlencoded"))
		note(fetch(t, client, "GET", url+"/catalog", nil, "If-None-Match", `"1"`))
		note(fetch(t, client, "GET", url+"/catalog", nil, "Range", "bytes=0-5"))
		note(fetch(t, client, "POST", url+"/upload", bytes.NewReader(upload)))
		note(fetch(t, client, "POST", url+"/upload", io.MultiReader(bytes.NewReader(upload)))) // of unknown length

		res := orFatal(client.Get(url + "/events"))(t)
		events := bufio.NewReader(res.Body)
		first := orFatal(events.ReadString('\n'))(t)
		s.next <- struct{}{}
		note(res, first+string(orFatal(io.ReadAll(events))(t)))
		res.Body.Close()
	}
	return seen
}

func TestApplicationBehavesTheSameThroughTheProxy(t *testing.T) {
	certFile, keyFile, client := writeCertificate(t, t.TempDir())
	s := newShop()
	behind := startProxy(t, s.serve, "--trusted-proxy=127.0.0.1", "--ttl=1m")
	want := s.visit(t, client, testserver.Nginx(t, behind.upstreamURL, certFile, keyFile).URL())
	if !strings.Contains(want[1], "/me 200 [] [user=ann] from 127.0.0.1") {
		t.Fatalf("without the proxy, the browsers saw %q", want)
	}

	// A request over plain HTTP comes first, and its redirect is cached.
	front := testserver.Nginx(t, behind.url, certFile, keyFile)
	plain := orFatal(http.NewRequest(http.MethodGet, behind.url+"/catalog", nil))(t)
	plain.Host = front.Addr()
	res := orFatal(http.DefaultTransport.RoundTrip(plain))(t)
	if res.Body.Close(); res.Header.Get("Location") != front.URL()+"/catalog" {
		t.Errorf("plain HTTP got %d, %v", res.StatusCode, res.Header)
	}
	for name, url := range map[string]string{
		"behind nginx":     front.URL(),
		"with its own TLS": startProxy(t, s.serve, "--tls-cert", certFile, "--tls-key", keyFile, "--preserve-host").url,
	} {
		s.renders.Store(0)
		if got := s.visit(t, client, url); !slices.Equal(got, want) {
			t.Errorf("%s, the browsers saw\n%swant\n%s", name, strings.Join(got, ""), strings.Join(want, ""))
		}
		if got := s.renders.Load(); got != 1 {
			t.Errorf("%s, the catalog was rendered %d times", name, got)
		}
	}
}

func TestUpstreamMayAnswerWhileItReads(t *testing.T) {
	const lines, line = 3, "0123456789\n"
	echo := func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if err := control.EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", fmt.Sprint(lines*len(line)))
		}
		for in := bufio.NewScanner(r.Body); in.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, in.Text())
		}
	}
	p := startProxy(t, echo, "--client-timeout=20s")
	for _, path := range []string{"/sized", "/chunked"} {
		conn, _, res := p.dial(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: shop.test\r\nContent-Length: %d\r\n\r\n%s", path, lines*len(line), line))
		in := bufio.NewReader(res.Body)
		for i := range lines { // each line is sent only when the one before has come back
			if got, err := in.ReadString('\n'); got != line {
				t.Fatalf("%s: line %d is %q, %v", path, i, got, err)
			}
			if i < lines-1 {
				io.WriteString(conn, line)
			}
		}
		if _, err := in.ReadByte(); err != io.EOF { //nolint:errorlint // a Reader returns it bare
			t.Errorf("%s: the response ends with %v", path, err)
		}
	}
}

func TestRestOfARefusedUploadIsNotARequest(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil || r.URL.Path != "/upload" {
			t.Errorf("the upstream got %s, %v", r.URL, err)
		}
		w.Header().Set("Connection", "close")
		http.Error(w, "too large", http.StatusRequestEntityTooLarge)
	})
	const rest = "GET /rest HTTP/1.1\r\nHost: shop.test\r\n\r\n"
	conn, in, res := p.dial(fmt.Sprintf("POST /upload HTTP/1.1\r\nHost: shop.test\r\nContent-Length: %d\r\n\r\nx", 1+len(rest)))
	if body, err := io.ReadAll(res.Body); string(body) != "too large\n" || !res.Close {
		t.Errorf("got %d %q, %v, and Close is %t", res.StatusCode, body, err, res.Close)
	}
	io.WriteString(conn, rest)
	if more, _ := io.ReadAll(in); len(more) > 0 {
		t.Errorf("then came %q", more)
	}
}

func TestIdleStreamOutlastsTheClientTimeoutOverHTTP2(t *testing.T) {
	certFile, keyFile, client := writeCertificate(t, t.TempDir())
	defer client.CloseIdleConnections()
	timedOut := make(chan struct{})
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			io.Copy(io.Discard, r.Body)
			return
		}
		io.WriteString(w, "first ")
		w.(http.Flusher).Flush()
		<-timedOut
		io.WriteString(w, "second")
	}, "--tls-cert", certFile, "--tls-key", keyFile, "--client-timeout=1s")
	res := orFatal(client.Get(p.url))(t)
	defer res.Body.Close()
	orFatal(io.ReadFull(res.Body, make([]byte, len("first "))))(t)

	// An upload that stalls from now on ends when the stream has been idle for the whole timeout.
	stalled, sender := io.Pipe()
	defer sender.Close()
	if dropped, err := client.Post(p.url, "text/plain", stalled); err == nil {
		dropped.Body.Close()
	}
	close(timedOut)
	if rest, err := io.ReadAll(res.Body); string(rest) != "second" || res.ProtoMajor != 2 {
		t.Errorf("got %q, %v over %s", rest, err, res.Proto)
	}
}

func TestRenewedCertificateIsRead(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var s settings
		s.certFile, s.keyFile, _ = writeCertificate(t, dir)
		config := orFatal(s.tlsConfig(slog.New(slog.DiscardHandler)))(t)
		later := func() []byte {
			time.Sleep(certificateLife)
			return orFatal(config.GetCertificate(nil))(t).Certificate[0]
		}
		first := later()
		if err := os.WriteFile(s.keyFile, nil, 0o600); err != nil || !bytes.Equal(later(), first) {
			t.Errorf("a half-written renewal replaced the certificate: %v", err)
		}
		if writeCertificate(t, dir); bytes.Equal(later(), first) {
			t.Error("the renewed certificate is not in use")
		}
	})
}

func TestAdminAddressAndFlagsFromTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{"ADMIN": "127.0.0.1:0", "TTL": " 1m\n", "SERVICE": "unused", "PORT": "tcp://10.0.0.1:80", "LOCAL_MIB": ""} {
		t.Setenv("LAMINA_PROXY_"+name, value)
	}
	started, finish := make(chan struct{}), make(chan struct{})
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(started)
			<-finish
		}
		io.WriteString(w, r.URL.Path)
	}, "--service=shop")
	p.expect("200 /metrics", "GET", "/metrics")
	p.expect("200 /metrics", "GET", "/metrics")
	for path, wants := range map[string][]string{
		"/healthz": {"ok\n"},
		"/":        {"<title>", "shop"},
		"/metrics": {
			`lamina_reads_total{lamina_entity="proxy",lamina_outcome="l1",lamina_service="shop"} 1` + "\n",
			`lamina_load_duration_seconds_count{lamina_entity="proxy",lamina_result="ok",lamina_service="shop"} 1` + "\n",
			"# TYPE lamina_breaker_open gauge\n" + `lamina_breaker_open{lamina_service="shop"} 0` + "\n",
		},
	} {
		for _, want := range wants {
			if res, body := fetch(t, http.DefaultClient, "GET", p.adminURL+path, nil); res.StatusCode != http.StatusOK || !strings.Contains(body, want) {
				t.Errorf("%s gave %d, without %q:\n%s", path, res.StatusCode, want, body)
			}
		}
	}

	answered := make(chan struct{})
	go func() { defer close(answered); p.expect("200 /slow", "GET", "/slow") }()
	<-started
	p.interrupt()
	if res, _ := fetch(t, http.DefaultClient, "GET", p.adminURL+"/healthz", nil); res.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("during the shutdown, health is %d", res.StatusCode)
	}
	close(finish)
	<-answered

	t.Setenv("LAMINA_PROXY_TTL", "soon")
	if err := flagsFromEnvironment(Command()); err == nil || !strings.Contains(err.Error(), "LAMINA_PROXY_TTL") {
		t.Errorf("the error for a bad variable is: %v", err)
	}
}

func TestModeIsSetByFlagAndOnTheStatusPage(t *testing.T) {
	for flag, want := range map[string]struct {
		status int
		next   string
	}{"--admin-actions=false": {http.StatusForbidden, "200 3"}, "--admin-actions": {http.StatusOK, "200 1"}} {
		var runs atomic.Int32
		p := startProxy(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, runs.Add(1)) },
			"--ttl=1h", "--mode=Shadow", "--admin=127.0.0.1:0", flag)
		p.expect("200 1", "GET", "/")
		p.expect("200 2", "GET", "/")
		if res, body := fetch(t, http.DefaultClient, "POST", p.adminURL+"/?format=json&action=set-mode&entity=proxy&mode=on", nil); res.StatusCode != want.status {
			t.Errorf("with %s, the action gave %d: %s", flag, res.StatusCode, body)
		}
		p.expect(want.next, "GET", "/")
	}
}
