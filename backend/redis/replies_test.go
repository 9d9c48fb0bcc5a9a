package redis_test

import (
	"bytes"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

// Each of these but the last few makes an unguarded rueidis panic on its own goroutine.
func TestNoReplyEndsTheProcess(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	s.Do("SET", "k", "marker")
	const marker = "$6\r\nmarker\r\n"
	for name, reply := range map[string]string{
		"a stray line after":   marker + "+OK\r\n",
		"a stray line before":  "-ERR stray\r\n" + marker,
		"a negative string":    "$-2\r\n",
		"a negative array":     "*-2\r\n",
		"a negative map":       "%-1\r\n",
		"a huge string":        "$9223372036854775807\r\n",
		"a huge array":         "*9999999999999\r\n",
		"a huge chunk":         "$?\r\n;-5\r\n",
		"endless nesting":      strings.Repeat("*1\r\n", 100_000),
		"a huge push":          ">2\r\n$10\r\ninvalidate\r\n*99999999999\r\n",
		"an endless line":      "+" + strings.Repeat("x", 100_000),
		"a number for a value": ":1\r\n",
		"HTTP":                 "HTTP/1.1 400 Bad Request\r\n\r\n",
	} {
		var armed atomic.Bool
		c := open(t, s.URL(), tapping(func(c *tap) {
			c.read = func(data []byte) []byte {
				if bytes.HasSuffix(data, []byte(marker)) && armed.Swap(false) {
					return []byte(reply)
				}
				return data
			}
		}))
		c.ping()
		armed.Store(true)
		if op := c.try(watch("k"))[0]; !unreached(op.Err) {
			t.Errorf("%s: got %+v, want a lost connection", name, op)
		}
		c.recover()
		if op := c.do(watch("k"))[0]; string(op.Value) != "marker" || c.losses() == 0 {
			t.Errorf("%s: afterwards %+v, and %d losses", name, op, c.losses())
		}
	}
}

// Redis 6 pushes from within the reply to MGET, for each watched key that it finds expired.
func TestPushesAnywhereAreHeard(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	const pushes = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nx\r\n" + ">3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n"
	c := open(t, s.URL(), rewriting("_\r\n", pushes+"_\r\n"))
	for _, op := range c.do(each(100, "k", watch)...) {
		if op.OK {
			t.Fatalf("got %+v", op)
		}
	}
	if c.changes("x") != 100 || c.losses() != 0 {
		t.Errorf("%d pushes and %d losses, want 100 and 0", c.changes("x"), c.losses())
	}
}

func TestManyWatchedKeysExpireAtOnce(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	s.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0")
	c := open(t, s.URL(), nil)
	c.do(each(100, "k", setOwnName)...)
	for _, op := range each(100, "k", watch) {
		s.Do("PEXPIRE", op.Key, "300")
	}
	eventually(t, "the keys to expire", func() bool { return !c.do(each(100, "k", watch)...)[99].OK })
	if c.ping(); c.losses() != 0 {
		t.Error("the connection was lost")
	}
}

func TestProxyWithoutItsServerIsNotReached(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	c := open(t, testserver.Twemproxy(t, s).URL(), nil)
	c.do(set("k", "v"))
	s.Stop()
	for range 2 { // the first attempt may find the old connection
		for _, op := range c.try(get("k"), watch(gen), del("k")) {
			if !unreached(op.Err) {
				t.Errorf("kind %d: got %v, want an error that is no refusal", op.Kind, op.Err)
			}
		}
	}

	other := open(t, testserver.Redis(t).URL(), rewriting("_\r\n", "-ERR shard 7 is away\r\n"))
	if err := other.try(get(gen))[0].Err; !unreached(err) {
		t.Errorf("a read failed in unknown words: got %v, want an error that is no refusal", err)
	}
}

func TestErrorsInTheWordsOfKvrocks(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--requirepass", "sesame")
	s.Do("RPUSH", "list", "x")
	c := open(t, withUser(s.URL(), ":sesame"), rewriting("-WRONGTYPE", "-ERR Invalid argument: WRONGTYPE"))
	if err := c.try(get("list"))[0].Err; !errors.Is(err, backend.ErrWrongType) {
		t.Errorf("reading a list: %v", err)
	}
	c = open(t, withUser(s.URL(), ":not"), rewriting("-WRONGPASS", "-ERR Invalid password"))
	if err := c.pingWithin(patience); !errors.Is(err, backend.ErrAuth) {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestReplicaIsRefusedWhateverItSays(t *testing.T) {
	t.Parallel()
	host, port, _ := net.SplitHostPort(testserver.FreeAddr(t))
	replica := testserver.Redis(t, "--replicaof", host, port)
	noHello := testserver.Redis(t, "--replicaof", host, port, "--rename-command", "HELLO", "")
	for name, c := range map[string]*client{
		"slave":    open(t, replica.URL(), rewriting("$7\r\nreplica\r\n", "$5\r\nslave\r\n")),
		"no role":  open(t, replica.URL(), rewriting("$4\r\nrole\r\n", "$4\r\nmood\r\n")),
		"no HELLO": open(t, noHello.URL(), nil),
	} {
		if err := c.try(get("k"))[0].Err; !errors.Is(err, backend.ErrRefused) || !strings.Contains(err.Error(), "replica") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
