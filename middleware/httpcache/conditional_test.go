package httpcache_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A member is what authentication puts in the context.
type member struct{ team, badge string }

func memberIn(ctx context.Context) member {
	m, _ := ctx.Value(signedInKey{}).(member)
	return m
}

func teamOfMember(identity bool) []*keyspace.Dimension {
	from := func(ctx context.Context) (string, bool) { return memberIn(ctx).team, true }
	return []*keyspace.Dimension{keyspace.NewDimension("team", &keyspace.DimensionOptions{Identity: identity, From: from})}
}

func showBadge(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Etag", `"1"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(memberIn(r.Context()).badge))
}

func (s *site) getAs(badge, header string) string {
	r := request(http.MethodGet, "/", header)
	return s.do(r.WithContext(context.WithValue(r.Context(), signedInKey{}, member{"acme", badge}))).Body.String()
}

// expectOwnBadge sends one member's request with the header, and expects the next member not to get that page.
func (s *site) expectOwnBadge(header string) {
	s.t.Helper()
	s.getAs("admin", header)
	if got := s.getAs("guest", ""); got != "guest" {
		s.t.Errorf("the guest got the page %q", got)
	}
}

var firstRequests = map[string]string{
	"plain":        "",
	"another ETag": `If-None-Match: "0"`,
	"its ETag":     `If-None-Match: "1"`,
	"a range":      "Range: bytes=0-1",
}

// The handler reads more of a context value than the dimension's From takes of it.
func TestAConditionalMissSeesWhatItsHandlerReads(t *testing.T) {
	for kind, opts := range map[string]httpcache.Options{
		"public":   {TTL: time.Hour, Scope: teamOfMember(false), Public: true},
		"identity": {TTL: time.Hour, Scope: teamOfMember(true)},
	} {
		for name, header := range firstRequests {
			t.Run(kind+"/"+name, func(t *testing.T) { newSite(t, opts, showBadge).expectOwnBadge(header) })
			t.Run(kind+"/nested/"+name, func(t *testing.T) {
				c := newCache(t, nil)
				inner := opts
				inner.Name = "inner"
				nested := must(httpcache.New(c, inner)).Handler(http.HandlerFunc(showBadge))
				siteOn(t, c, opts, nested.ServeHTTP).expectOwnBadge(header)
			})
		}
	}
}

func TestAPageFollowsWhatALoadThatItStartedReads(t *testing.T) {
	c := newCache(t, nil)
	scope := teamOfMember(true)
	badges := must(cache.Define(c, cache.Spec[int, string]{
		Name: "badge", TTL: time.Hour, Scope: scope,
		Load: func(ctx context.Context, _ int) (string, error) { return memberIn(ctx).badge, nil },
	}))
	s := siteOn(t, c, httpcache.Options{TTL: time.Hour, Scope: scope}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(must(badges.Get(r.Context(), 1))))
	})
	s.expectOwnBadge("")
	s.getAs("guest", "")
	s.expectRuns(2)
}
