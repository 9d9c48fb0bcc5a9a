package testserver

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
)

// A RedisServer is one Redis process. It saves nothing unless told to, and allows DEBUG.
type RedisServer struct {
	*Server

	// Do uses another kind of socket than clients do, so that a Monitor can leave it out.
	adminNetwork, adminAddr string
	password                string
}

// Redis starts a server. The arguments are Redis's own, such as "--maxmemory", "2mb".
// A "--requirepass" among them is used by [RedisServer.Do].
func Redis(t TB, args ...string) *RedisServer {
	t.Helper()
	r := newRedis(t, args)
	r.launch(args)
	return r
}

// RedisUnix starts a server whose Addr and URL name a Unix socket.
func RedisUnix(t TB, args ...string) *RedisServer {
	t.Helper()
	r := newRedis(t, args)
	r.network, r.adminNetwork = r.adminNetwork, r.network
	r.addr, r.adminAddr = r.adminAddr, r.addr
	r.url = "unix://" + r.addr
	r.launch(args)
	return r
}

func redisBinary() string { return cmp.Or(os.Getenv("LAMINA_TEST_REDIS_SERVER"), "redis-server") }

var isRedis6 = sync.OnceValue(func() bool {
	forkMu.Lock()
	defer forkMu.Unlock()
	version, _ := exec.Command(redisBinary(), "--version").Output() // a missing binary is reported when it is needed
	return strings.Contains(string(version), " v=6.")
})

// NeedRedis7 skips the test on Redis 6, which lacks what is named.
func NeedRedis7(t TB, what string) {
	t.Helper()
	if isRedis6() {
		t.Skipf("testserver: Redis 6 has no %s", what)
	}
}

// newRedis prepares a server whose ports suit args.
func newRedis(t TB, args []string) *RedisServer {
	t.Helper()
	s := newServer(t, redisBinary())
	if slices.Contains(args, "--cluster-enabled") {
		s.addr = freeAddrs(t, portCount-busOffset, 0, busOffset)
	}
	r := &RedisServer{Server: s, adminNetwork: "unix", adminAddr: s.file("redis.sock")}
	s.url = "redis://" + s.addr
	s.argv = append(s.argv, "--bind", "127.0.0.1", "--port", portOf(s.addr), "--unixsocket", r.adminAddr)
	if slices.Contains(args, "--tls-cert-file") {
		s.url = "rediss://" + s.addr
		s.argv = append(s.argv, "--port", "0", "--tls-port", portOf(s.addr))
	}
	s.ready = func() error {
		_, err := r.Try("PING")
		if err != nil && strings.HasPrefix(err.Error(), "NO") { // NOAUTH and NOPERM are answers
			return nil
		}
		return err
	}
	return r
}

func (r *RedisServer) launch(args []string) {
	r.t.Helper()
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		r.password = args[i+1]
	}
	r.argv = append(r.argv, "--save", "", "--repl-diskless-sync-delay", "0")
	if !isRedis6() {
		r.argv = append(r.argv, "--enable-debug-command", "yes")
	}
	r.argv = append(r.argv, args...)
	r.Start()
}

// Do runs one command on a connection of its own, and fails the test on an error.
func (r *RedisServer) Do(args ...string) Reply {
	r.t.Helper()
	reply, err := r.Try(args...)
	if err != nil {
		r.t.Fatalf("testserver: %q: %v", args, err)
	}
	return reply
}

// Try is Do that returns the error, so it may be called from any goroutine.
func (r *RedisServer) Try(args ...string) (Reply, error) {
	conn, err := r.dial()
	if err != nil {
		return Reply{}, err
	}
	defer conn.Close()
	return conn.do(args...)
}

// Stat returns the number that follows label at the start of a line of INFO, or 0 if there is none.
// A label is such as "used_memory:" or "cmdstat_get:calls=".
func (r *RedisServer) Stat(label string) (n int) {
	r.t.Helper()
	_, rest, _ := strings.Cut(r.Do("INFO", "everything").Text, "\n"+label)
	_, _ = fmt.Sscan(strings.Replace(rest, ",", " ", 1), &n)
	return n
}

func (r *RedisServer) dial() (respConn, error) {
	raw, err := net.DialTimeout(r.adminNetwork, r.adminAddr, patience)
	if err != nil {
		return respConn{}, err
	}
	conn := respConn{raw, bufio.NewReader(raw)}
	if r.password != "" {
		_, err = conn.do("AUTH", r.password)
		if err != nil {
			_ = conn.Close()
		}
	}
	return conn, err
}

// awaitText waits until the reply to a command contains want.
func (r *RedisServer) awaitText(want string, args ...string) {
	r.t.Helper()
	await(r.t, fmt.Sprintf("%q from %s on %s", want, args, r.addr), func() error {
		reply, err := r.Try(args...)
		if text := reply.Text + strings.Join(reply.Strings(), " "); err == nil && !strings.Contains(text, want) {
			return fmt.Errorf("got %q", text)
		}
		return err
	})
}
