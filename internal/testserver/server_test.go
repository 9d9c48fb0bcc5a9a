package testserver

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

func connect(t *testing.T, network, addr string) respConn {
	t.Helper()
	conn, err := net.Dial(network, addr)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return respConn{conn, bufio.NewReader(conn)}
}

// expect checks that the reply to a command, or its error, starts with want.
func expect(t *testing.T, conn respConn, want string, args ...string) {
	t.Helper()
	reply, err := conn.do(args...)
	if err != nil {
		reply.Text = err.Error()
	}
	if !strings.HasPrefix(reply.Text, want) {
		t.Fatalf("%q: got %q, want %q", args, reply.Text, want)
	}
}

// expectSilence sends PING and checks that neither an answer nor a close follows.
func expectSilence(t *testing.T, conn respConn) {
	t.Helper()
	_, err := conn.Write([]byte("PING\r\n"))
	must(t, err)
	must(t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if reply, err := conn.read(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %+v, %v; want silence", reply, err)
	}
	must(t, conn.SetDeadline(time.Now().Add(patience)))
}

func expectPong(t *testing.T, conn respConn) {
	t.Helper()
	if reply, err := conn.read(); reply.Text != "PONG" {
		t.Fatalf("got %+v, %v; want PONG", reply, err)
	}
}

func TestFreezeAndRestart(t *testing.T) {
	t.Parallel()
	r := Redis(t)
	conn := connect(t, "tcp", r.Addr())
	expect(t, conn, "OK", "SET", "k", "v")
	r.Freeze()
	r.Freeze()
	expectSilence(t, conn)
	r.Thaw()
	expectPong(t, conn)
	r.Stop()
	r.Start()
	expect(t, connect(t, "tcp", r.Addr()), "0", "EXISTS", "k")
}

func TestMonitor(t *testing.T) {
	t.Parallel()
	for _, r := range []*RedisServer{Redis(t), RedisUnix(t)} {
		m := r.Monitor()
		conn := connect(t, r.network, r.Addr())
		expect(t, conn, "PONG", "PING")
		m.Reset()
		r.Do("SET", "not", "recorded")
		expect(t, conn, "OK", "set", "k", "a \"b\"] \xff\n")
		if got, want := m.Commands(), [][]string{{"SET", "k", "a \"b\"] \xff\n"}}; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q, want %q", r.URL(), got, want)
		}
	}
}

func TestTLSWithPassword(t *testing.T) {
	t.Parallel()
	r := RedisTLS(t, "--requirepass", "sesame")
	r.Do("SET", "k", "v")
	raw, err := tls.Dial("tcp", r.Addr(), r.TLSConfig())
	must(t, err)
	defer raw.Close()
	expect(t, respConn{raw, bufio.NewReader(raw)}, "NOAUTH", "GET", "k")
}

func TestClusterMovesSlots(t *testing.T) {
	t.Parallel()
	c := Cluster(t)
	slot := c.Slot("k")
	c.Nodes[c.Owner(slot)].Do("SET", "k", "v")
	for range 3 {
		from := c.Owner(slot)
		to := (from + 1) % 3
		old := connect(t, "tcp", c.Addrs()[from])
		finish := c.BeginMove(slot, to)
		expect(t, old, "ASK", "GET", "k")
		finish()
		expect(t, old, "MOVED "+strconv.Itoa(slot)+" "+c.Addrs()[to], "GET", "k")
		expect(t, connect(t, "tcp", c.Addrs()[to]), "v", "GET", "k")
	}
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := Sentinel(t)
	for range 2 {
		old := s.Primary()
		s.Failover()
		expect(t, connect(t, "tcp", old.Addr()), "READONLY", "SET", "k", "v")
		expect(t, connect(t, "tcp", s.Primary().Addr()), "OK", "SET", "k", "v")
	}
}

func TestTwemproxy(t *testing.T) {
	t.Parallel()
	r := Redis(t)
	r.Do("SET", "k", "v")
	expect(t, connect(t, "tcp", Twemproxy(t, r).Addr()), "v", "GET", "k")
}

func TestMemcached(t *testing.T) {
	t.Parallel()
	conn := connect(t, "tcp", Memcached(t).Addr())
	_, err := conn.Write([]byte("version\r\n"))
	must(t, err)
	if line, err := conn.in.ReadString('\n'); !strings.HasPrefix(line, "VERSION") {
		t.Fatalf("got %q, %v", line, err)
	}
}

func TestLink(t *testing.T) {
	t.Parallel()
	link := Link(t, Redis(t).Addr())
	conn := connect(t, "tcp", link.Addr())
	for _, hold := range []func(){link.Hold, link.HoldRequests} {
		hold()
		expectSilence(t, conn)
		link.Release()
		expectPong(t, conn)
	}

	link.Delay(20 * time.Millisecond)
	start := time.Now()
	expect(t, conn, "PONG", "PING")
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("a delayed round trip took only %v", took)
	}
	link.Delay(0)

	link.Kill()
	if _, err := conn.do("PING"); err == nil {
		t.Error("a killed connection still works")
	}
	conn = connect(t, "tcp", link.Addr())
	link.Silence()
	expectSilence(t, conn)
	link.Heal()
	expect(t, connect(t, "tcp", link.Addr()), "PONG", "PING")
}

// ending is a TB that records how a test would have ended.
type ending struct {
	TB
	how chan string
}

func (e ending) Fatalf(format string, args ...any) { e.end("fail: "+format, args) }
func (e ending) Skipf(format string, args ...any)  { e.end("skip: "+format, args) }

func (e ending) end(format string, args []any) {
	e.how <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestMissingBinary(t *testing.T) {
	t.Setenv("LAMINA_TEST_REDIS_SERVER", "no-such-server")
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		e := ending{t, make(chan string)}
		go Redis(e)
		if got := <-e.how; !strings.HasPrefix(got, want) || !strings.Contains(got, "no-such-server") {
			t.Errorf("CI=%q: got %q, want a %s that names the binary", ci, got, want)
		}
	}
}
