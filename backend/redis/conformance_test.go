package redis_test

import (
	"context"
	"strings"
	"testing"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/backendtest"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

func opener(url string, opts *redis.Options) func() (backend.Backend, error) {
	return func() (backend.Backend, error) { return redis.OpenPatient(url, opts) }
}

// disturb lets the suite disturb the servers, and the links to them.
func disturb(links []*testserver.Relay, servers ...*testserver.RedisServer) *backendtest.Options {
	onServers := func(args ...string) {
		for _, s := range servers {
			_, _ = s.Try(args...) // in a cluster, only a key's owner accepts it
		}
	}
	onLinks := func(f func(*testserver.Relay)) func() {
		return func() {
			for _, link := range links {
				f(link)
			}
		}
	}
	opts := &backendtest.Options{
		Flush:        func() { onServers("FLUSHALL") },
		PutWrongType: func(key string) { onServers("RPUSH", key, "x") },
	}
	if links != nil {
		opts.Disconnect = onLinks((*testserver.Relay).Kill)
		opts.Stall = func() func() {
			onLinks((*testserver.Relay).Hold)()
			return onLinks((*testserver.Relay).Release)
		}
	}
	return opts
}

// user returns the arguments for a server with the user app, whose password is sesame.
func user(rules string) []string { return strings.Fields("--user app on >sesame " + rules) }

// documented is the rule that docs/redis.md gives for one server.
const documented = "+get +getrange +mget +set +del +pexpire +pttl +ping +info +client|tracking +client|caching"

func TestConformanceOnOneServer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args        []string
		user, query string
		cannotPush  bool
	}{
		"standalone":             {args: []string{"--requirepass", "sesame"}, user: ":sesame"},
		"documented permissions": {args: user("~backendtest:* " + documented), user: "app:sesame"},
		"no GETRANGE or MGET":    {args: user("~* +@all -getrange -mget"), user: "app:sesame"},
		"no CLIENT or CLUSTER":   {args: user("~* +@all -client -cluster"), user: "app:sesame", cannotPush: true},
		"no HELLO":               {args: []string{"--rename-command", "HELLO", "", "--requirepass", "sesame"}, user: ":sesame", cannotPush: true},
		"RESP2":                  {args: user("~* +@all"), user: "app:sesame", query: "?protocol=2", cannotPush: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t, c.args...)
			link := testserver.Link(t, s.Addr())
			opts := disturb([]*testserver.Relay{link}, s)
			opts.CannotPush = c.cannotPush
			opts.OpenUnauthorized = opener(withUser(s.URL(), c.user+"-not")+c.query, nil)
			backendtest.Run(t, opener(withUser(link.URL(), c.user)+c.query, nil), opts)
		})
	}
}

// asGenerations puts every key under a cache's prefix for generations.
type asGenerations struct{ backend.Pusher }

const generations = "shop:gen:"

func (g asGenerations) Do(ctx context.Context, ops []backend.Op) {
	for i := range ops {
		ops[i].Key = generations + ops[i].Key
	}
	g.Pusher.Do(ctx, ops)
	for i := range ops {
		ops[i].Key = ops[i].Key[len(generations):]
	}
}

func (g asGenerations) Listen(l backend.Listener) { g.Pusher.Listen(withoutPrefix{l}) }

type withoutPrefix struct{ backend.Listener }

func (w withoutPrefix) Changed(key string) { w.Listener.Changed(strings.TrimPrefix(key, generations)) }

func TestConformanceOfGenerations(t *testing.T) {
	t.Parallel()
	for _, query := range []string{"", "?tracking=keys"} {
		t.Run(query, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t, user("~shop:* "+documented)...)
			link := testserver.Link(t, s.Addr())
			opts := disturb([]*testserver.Relay{link}, s)
			opts.PutWrongType = nil
			backendtest.Run(t, func() (backend.Backend, error) {
				b, err := redis.OpenPatient(withUser(link.URL(), "app:sesame")+query, nil)
				return asGenerations{b}, err
			}, opts)
		})
	}
}

func TestConformanceOnUnixSocket(t *testing.T) {
	t.Parallel()
	s := testserver.RedisUnix(t)
	backendtest.Run(t, opener(s.URL(), nil), disturb(nil, s))
}

func TestConformanceOverTLS(t *testing.T) {
	t.Parallel()
	s := testserver.RedisTLS(t)
	link := testserver.Link(t, s.Addr())
	backendtest.Run(t, opener("rediss://"+link.Addr(), &redis.Options{TLS: s.TLSConfig()}),
		disturb([]*testserver.Relay{link}, s.RedisServer))
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	c := testserver.Cluster(t, user("~backendtest:* +cluster|slots +asking "+documented)...)
	opts, links := through(t, c.Nodes...)
	suite := disturb(links, c.Nodes...)
	suite.OpenUnauthorized = opener(withUser(c.URL(), "app:not"), nil)
	backendtest.Run(t, opener(withUser(c.URL(), "app:sesame"), opts), suite)
}

func TestConformanceOnSentinel(t *testing.T) {
	t.Parallel()
	s := testserver.Sentinel(t)
	opts, links := through(t, s.Primary())
	backendtest.Run(t, opener(s.URL(), opts), disturb(links, s.Primary()))
}

func TestConformanceOnTwemproxy(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	link := testserver.Link(t, testserver.Twemproxy(t, s).Addr())
	opts := disturb([]*testserver.Relay{link}, s)
	opts.CannotPush = true
	backendtest.Run(t, opener(link.URL(), nil), opts)
}
