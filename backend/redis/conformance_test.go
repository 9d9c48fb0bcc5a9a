package redis_test

import (
	"strings"
	"testing"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/backendtest"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

func opener(url string, opts *redis.Options) func() (backend.Backend, error) {
	return func() (backend.Backend, error) { return redis.Open(url, opts) }
}

// disturb lets the suite disturb servers that it reaches directly.
func disturb(cannotPush bool, servers ...*testserver.RedisServer) *backendtest.Options {
	each := func(args ...string) {
		for _, s := range servers {
			_, _ = s.Try(args...) // in a cluster, only a key's owner accepts it
		}
	}
	return &backendtest.Options{
		CannotPush:   cannotPush,
		Disconnect:   func() { each("CLIENT", "KILL", "TYPE", "normal") },
		Flush:        func() { each("FLUSHALL") },
		PutWrongType: func(key string) { each("RPUSH", key, "x") },
		Stall: func() func() {
			for _, s := range servers {
				s.Freeze()
			}
			return func() {
				for _, s := range servers {
					s.Thaw()
				}
			}
		},
	}
}

func withUser(url, userinfo string) string {
	return strings.Replace(url, "://", "://"+userinfo+"@", 1)
}

func TestConformanceOnOneServer(t *testing.T) {
	t.Parallel()
	user := func(rules string) []string {
		return strings.Fields("--user app on >sesame ~backendtest:* " + rules)
	}
	for name, c := range map[string]struct {
		args        []string
		user, query string
		cannotPush  bool
	}{
		"standalone":             {args: []string{"--requirepass", "sesame"}, user: ":sesame"},
		"documented permissions": {args: user("+get +getex +mget +set +del +pexpire +pttl +ping +client|tracking +client|caching"), user: "app:sesame"},
		"no GETEX or MGET":       {args: user("+@all -getex -mget"), user: "app:sesame"},
		"no CLIENT or CLUSTER":   {args: user("+@all -client -cluster"), user: "app:sesame", cannotPush: true},
		"no HELLO":               {args: []string{"--rename-command", "HELLO", "", "--requirepass", "sesame"}, user: ":sesame", cannotPush: true},
		"RESP2":                  {args: user("+@all"), user: "app:sesame", query: "?protocol=2", cannotPush: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t, c.args...)
			opts := disturb(c.cannotPush, s)
			opts.OpenUnauthorized = opener(withUser(s.URL(), c.user+"-not")+c.query, nil)
			backendtest.Run(t, opener(withUser(s.URL(), c.user)+c.query, nil), opts)
		})
	}
}

func TestConformanceOnUnixSocket(t *testing.T) {
	t.Parallel()
	s := testserver.RedisUnix(t)
	backendtest.Run(t, opener(s.URL(), nil), disturb(false, s))
}

func TestConformanceOverTLS(t *testing.T) {
	t.Parallel()
	s := testserver.RedisTLS(t)
	backendtest.Run(t, opener(s.URL(), &redis.Options{TLS: s.TLSConfig()}), disturb(false, s.RedisServer))
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	c := testserver.Cluster(t)
	backendtest.Run(t, opener(c.URL(), nil), disturb(false, c.Nodes...))
}

func TestConformanceOnSentinel(t *testing.T) {
	t.Parallel()
	s := testserver.Sentinel(t)
	backendtest.Run(t, opener(s.URL(), nil), disturb(false, s.Primary()))
}

func TestConformanceOnTwemproxy(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	proxy := testserver.Twemproxy(t, s)
	link := testserver.Link(t, proxy.Addr())
	opts := disturb(true, s)
	opts.Disconnect = link.Kill
	backendtest.Run(t, opener(link.URL(), nil), opts)
}
