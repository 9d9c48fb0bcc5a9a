package httpcache

import (
	"bytes"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/seal"
)

// The record's generation is how one release purges another's pages, so its name never changes.
func TestStoredKeys(t *testing.T) {
	c, err := cache.New(cache.Config{Service: "shop", Backend: memory.NewStore().Open(), BackendTimeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	m, err := New(c, Options{Name: "pages", TTL: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	m.Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/items?page=2", nil))

	if got, want := instance.Of(c).Entities()[0].Keys.String(), "shop:pages:v0-i10pgksu:g<generation>:<id>:http.variant=<http.variant>"; got != want {
		t.Errorf("the key is %s, want %s", got, want)
	}
	const generation = "shop:gen:record:pages:http,example.com,/items,page%3D2"
	if existed, err := instance.Of(c).InvalidateGenerations(t.Context(), metrics.TargetRecord, generation); existed != 1 || err != nil {
		t.Errorf("%s did not exist: %v", generation, err)
	}
}

func TestStoredVariantsAndIDs(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "https://api.test/items?b=2&a=1", nil)
	r.Header = http.Header{
		"X-Forwarded-Proto": {"https"}, "X-Forwarded-For": {"192.0.2.1"}, "Forwarded": {"for=192.0.2.1;host=shop.test"}, "Authorization": {"Bearer 1"},
	}
	s := &store{secrets: fixedSecrets(t), outbound: true}
	id, spelling := s.locateOutbound(r)
	_, anonymous := s.locateOutbound(httptest.NewRequest(http.MethodGet, "https://api.test/items?b=2&a=1", nil))
	withToken := httptest.NewRequest(http.MethodGet, "https://api.test/items?b=2&access_token=1&a=1", nil)
	_, served := s.locate(withToken, &caller{secretInURL: true})
	varying := s.newResponse(http.StatusOK, http.Header{"Vary": {"Authorization"}}, nil)
	const token = "12345678901234567890"
	call := httptest.NewRequest(http.MethodGet, "https://api.test/items?b=2&access_token="+token, nil)
	call.Header.Set("Authorization", "Bearer "+token)
	for _, c := range [][2]string{
		// Without an IDKey, these are the first release's.
		{fmt.Sprint(s.locateOutbound(call)), "{https api.test 146dcc5b82806b0827c66693a36dc2fd }-ab72a3cea37d4c3279096568cf7e7a2d"},
		{fmt.Sprint(s.appendPurged(nil, call.Host, call.URL)[1]), "{https api.test 146dcc5b82806b0827c66693a36dc2fd }"},
		{fmt.Sprintf("%x", s.selectorFor(varying, call.Header)), "a7b3c9a74bd018086f2fa321914d6bdf"},

		{anonymous, "-c8ae5a8e3079f316876d0ccc2ebbbb8c"},
		{fmt.Sprint(s.locateOutbound(withToken)), "{https api.test 1726e40bc139815e6d613c4fbbae249e }-84c6a189811ec86320c5e6509696c1bc"},
		{served, "-b2587fd1ac1b044ff8f043d56a88d9bd"},
		{fmt.Sprintf("%x", s.selectorFor(varying, r.Header)), "d92652a42393aa69ff49333a7739cacc"},
		{s.forwardedSpelling(r.Header), " Forwarded=18:for;host=shop.test X-Forwarded-Proto=5:https"},
		{fmt.Sprint(page{"http", "shop.test.", "/a/../b//", "b=%32&&a=x%20y&c="}.normal()), "{http shop.test /b/ a=x+y&b=2&c}"},
		{fmt.Sprint(id, spelling), "{https api.test 1726e40bc139815e6d613c4fbbae249e }-0573eed419eb8a5d8370c586f5e67ae2"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func fixedSecrets(t *testing.T) instance.Secrets {
	digester, err := seal.NewDigester(bytes.Repeat([]byte{1}, seal.KeySize))
	if err != nil {
		t.Fatal(err)
	}
	return instance.Secrets{Digester: digester}
}

func TestStoredCredentialsVariant(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "https://shop.test/", nil)
	r.Header = http.Header{"Cookie": {"a=1", "b=2"}, "Authorization": {"Basic YW5uOjEyMzQ="}}
	r.TLS.PeerCertificates = []*x509.Certificate{{Raw: []byte("certificate")}}
	q := lookup{store: &store{trusted: true, secrets: fixedSecrets(t)}, r: r}
	q.readCaller()
	if got, want := q.search.variant(q.credentialsSpelling()), "0+13aa28a09b840711be7375368423b331"; got != want {
		t.Errorf("the variant is %s, want %s", got, want)
	}
}

func TestStoredResponse(t *testing.T) {
	const golden = "96ccc89192a45661727991d9294163636570742d456e636f64696e672c204163636570742d4c616e67756167652c2053657276696365c4026869" +
		"d929226c616d696e612d386634333433343636343866366239366466383964646139303163353137366222c4100aae3c81c3f87ad3d9cd0f61ee61b2fd950101c30203"
	request := http.Header{"Accept-Encoding": {"gzip"}, "Accept-Language": {"de"}, "Service": {"a"}}
	s := new(store)
	res := s.newResponse(http.StatusOK, http.Header{"Vary": {"Accept-Encoding, Accept-Language, Service"}}, []byte("hi"))
	res.Selector = s.selectorFor(res, request)
	res.Reuse = reuse{Born: 1, Audience: withCredentials, Revalidate: true, WhileRevalidate: 2, IfError: 3}
	plan, err := codec.For[stored](codec.Msgpack{})
	if err != nil {
		t.Fatal(err)
	}
	data, err := coder{s, plan}.AppendUpTo(nil, res, 0)
	if got := hex.EncodeToString(data); err != nil || got != golden {
		t.Fatalf("the payload is %s, %v", got, err)
	}
	back, err := coder{s, plan}.Decode(data)
	if err != nil || !s.matchesVary(back, request) || back.Reuse != res.Reuse || !slices.Equal(back.Body, res.Body) {
		t.Errorf("it decodes to %+v, %v", back, err)
	}
}

func TestStoredKeyedHeaders(t *testing.T) {
	const golden = "96cccc9192a45661727995a63a6b65796564a6416363657074d9203265373865346564613330643865653736346162356630343731663830363966" +
		"a8582d54656e616e74d9203566613432303064313434356162373663653639633863626363366164313063c0a0c410e2b0c44298fc1c149afbf4c8996fb924950000c20000"
	s := new(store)
	request := http.Header{"Accept": {"a/b, c/d;q=0.5"}, "X-Tenant": {"acme"}}
	q := lookup{store: s, r: &http.Request{Header: request}}
	res := s.newResponse(http.StatusNoContent, http.Header{}, nil)
	res.Selector = s.selectorFor(res, request)
	res.keyed = q.keyedHeaders(res)
	plan, err := codec.For[stored](codec.Msgpack{})
	if err != nil {
		t.Fatal(err)
	}
	data, err := coder{s, plan}.AppendUpTo(nil, res, 0)
	if got := hex.EncodeToString(data); err != nil || got != golden {
		t.Fatalf("the payload is %s, %v", got, err)
	}
	back, err := coder{s, plan}.Decode(data)
	if err != nil || !slices.Equal(back.keyed, res.keyed) || len(back.Header) > 0 || back.Selector != res.Selector {
		t.Errorf("it decodes to %+v, %v", back, err)
	}

	// A build that knows nothing of keyed headers reads it so.
	old := new(response)
	if old.stored, err = plan.Decode(data); err != nil {
		t.Fatal(err)
	}
	if old.prepare(s); s.matchesVary(old, request) || s.matchesVary(old, nil) {
		t.Error("an earlier build would serve it")
	}
}
