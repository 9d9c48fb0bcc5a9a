package statuspage_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/statuspage"
)

// awaitText waits until the overview has all the parts.
func (s *site) awaitText(parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		for deadline := time.Now().Add(time.Minute); !strings.Contains(s.html(), part); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				s.t.Fatalf("%q never came to be in:\n%s", part, withoutStyle(s.html()))
			}
		}
	}
}

func TestThePageFollowsAnOutage(t *testing.T) {
	server := testserver.Redis(t)
	b, err := redis.Open(server.URL(), nil)
	noErr(t, err)
	s := newSite(t, cache.Config{Backend: b, MaxStaleness: time.Second}, statuspage.Options{AllowActions: true})
	define(s, cache.Spec[int, string]{})
	s.awaitText("<code>primary</code>", `class="pill up"`)

	server.Stop()
	s.awaitText("The backend is down.")
	wantText(t, s.json("POST", "action", "invalidate", "entity", "item", "id", "1").text, "so it is queued")
	s.report().want("backend.queue", 1)
	s.report().want("backend.nodes.first.health", "down")
	s.report().at("backend.nodes.first.cause")
	s.explain("item", "id", "1").want("l2.status", "unknown")

	server.Start()
	s.awaitText(`class="pill up"`)
	noErr(t, s.Drain(t.Context()))
	wantNoText(t, s.html(), "is down", "are queued")
}

func TestThePageShowsNoPassword(t *testing.T) {
	server := testserver.Redis(t)
	b, err := redis.Open("redis://someone:s3cr3t@"+server.Addr(), nil) // there is no such user
	noErr(t, err)
	s := newSite(t, cache.Config{Backend: b, MaxStaleness: time.Second}, statuspage.Options{})
	define(s, cache.Spec[int, string]{})
	s.awaitText("is down", "WRONGPASS")
	wantNoText(t, s.html()+s.report().text+s.explain("item", "id", "1").text, "s3cr3t")
}
