package redis_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

// channel is a protocol between releases.
const channel = "shop:gen:deleted"

// untracked is the rule that docs/redis.md gives for a user who may not use CLIENT.
const untracked = "~shop:* resetchannels &shop:* +get +getrange +set +del +pexpire +pttl +ping +info +publish +subscribe"

func awaitSubscribers(t testing.TB, s *testserver.RedisServer, want int64) {
	t.Helper()
	eventually(t, "the subscriptions", func() bool { return s.Do("PUBSUB", "NUMSUB", channel).List[1].Int == want })
}

func TestPubSubStandsInForTracking(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args  []string
		query string
	}{
		"no CLIENT": {args: user(untracked)},
		"RESP2":     {args: user("~* &* +@all"), query: "?protocol=2"},
		"no HELLO":  {args: append(user("~* &* +@all"), "--rename-command", "HELLO", "")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t, c.args...)
			url := withUser(s.URL(), "app:sesame") + c.query
			reader, writer := open(t, url, nil), open(t, url, nil)
			for _, c := range []*client{reader, writer} {
				if op := c.do(set(gen, "1"), watch(gen))[1]; !op.OK || op.Watched {
					t.Fatalf("got %+v, want a key that is found but not watched", op)
				}
			}
			awaitSubscribers(t, s, 2)
			writer.do(append(each(1000, gen, del), del("shop:lease:1"), del(gen))...)
			eventually(t, "the message", func() bool { return reader.changes(gen) == 1 && reader.changes(gen+"999") == 1 })
			reader.do(del(gen + "x"))
			eventually(t, "the answer", func() bool { return writer.changes(gen+"x") == 1 })
			if writer.changes(gen) != 0 || reader.changes("shop:lease:1") != 0 {
				t.Error("the writer heard its own delete, or a lease's was announced")
			}

			losses := reader.losses()
			s.Do("CLIENT", "KILL", "TYPE", "pubsub")
			eventually(t, "the gap to be announced", func() bool { return reader.losses() > losses })
			writer.do(del(gen))
			eventually(t, "a message on the new subscription", func() bool { return reader.changes(gen) == 2 })
		})
	}
}

func TestPubSubFormat(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, s.URL()+"?client_cache=0", nil)
	c.do(watch(gen))
	awaitSubscribers(t, s, 1)
	s.Do("PUBLISH", channel, "someone shop:gen:all shop:gen:tags")
	eventually(t, "both keys", func() bool { return c.changes("shop:gen:all") == 1 && c.changes("shop:gen:tags") == 1 })

	m := s.Monitor()
	c.do(del("shop:gen:all"), del("shop:gen:tags"))
	got := m.Commands()
	if len(got) != 3 || !slices.Equal(got[2][:2], []string{"PUBLISH", channel}) ||
		!slices.Equal(strings.Split(got[2][2], " ")[1:], []string{"shop:gen:all", "shop:gen:tags"}) {
		t.Errorf("sent %q", got)
	}
}

func TestPubSubOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, user("~* &* +@all -client")...)
	url := withUser(cluster.URL(), "app:sesame")
	reader, writer := open(t, url, nil), open(t, url, nil)
	reader.do(watch(gen))
	eventually(t, "deletes on every node to be heard", func() bool {
		heard := 0
		for _, op := range writer.do(each(20, gen, del)...) {
			heard += min(reader.changes(op.Key), 1)
		}
		return heard == 20
	})
}

func TestServerWithoutPubSub(t *testing.T) {
	t.Parallel()
	denied := testserver.Redis(t, user("~* +@all -client -publish -subscribe")...)
	for _, url := range []string{withUser(denied.URL(), "app:sesame"), testserver.Twemproxy(t, testserver.Redis(t)).URL()} {
		c := open(t, url, nil)
		for range 5 {
			c.do(set(gen, "1"), watch(gen), del(gen))
		}
		if c.losses() != 0 {
			t.Errorf("%s: the connection was lost", url)
		}
	}
	if n := denied.Stat("cmdstat_publish:calls=0,usec=0,usec_per_call=0.00,rejected_calls="); n != 1 {
		t.Errorf("PUBLISH was refused %d times, want once", n)
	}
}
