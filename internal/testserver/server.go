// Package testserver starts real servers for tests and benchmarks.
//
// Each server listens on a free loopback port and stops when the test ends. On Linux it also dies
// with the test process. A test whose server is not installed is skipped, or fails if CI=true.
// LAMINA_TEST_REDIS_SERVER names the Redis binary, which may be Valkey's.
package testserver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"
)

// patience bounds every wait. It is long because a loaded machine must not fail a test.
const patience = 60 * time.Second

// A Server is a running process.
type Server struct {
	t       TB
	argv    []string
	dir     string
	network string
	addr    string
	url     string
	ready   func() error

	mu      sync.Mutex // guards the fields below
	process *os.Process
	exited  chan struct{}
	frozen  bool
}

func newServer(t TB, binary string) *Server {
	t.Helper()
	path, err := exec.LookPath(binary)
	if err != nil {
		if ci, _ := strconv.ParseBool(os.Getenv("CI")); ci {
			t.Fatalf("testserver: %v; with CI=true every server must be installed", err)
		}
		t.Skipf("testserver: %s is not installed; `make test` installs it", binary)
	}
	// Not t.TempDir: its names are too long for a Unix socket.
	dir, err := os.MkdirTemp("", "lamina")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &Server{t: t, argv: []string{path}, dir: dir, network: "tcp", addr: FreeAddr(t)}
	s.ready = func() error {
		conn, err := net.DialTimeout(s.network, s.addr, patience)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	t.Cleanup(s.Stop)
	return s
}

// Addr returns host:port, or the path of a Unix socket.
func (s *Server) Addr() string { return s.addr }

// URL returns what a backend's Open takes. It holds no password.
func (s *Server) URL() string { return s.url }

// Start starts a stopped server on the same address, and waits until it answers.
func (s *Server) Start() {
	s.t.Helper()
	exited, err := s.spawn()
	must(s.t, err)
	await(s.t, s.argv[0]+" to start", func() error {
		select {
		case <-exited:
			log, _ := os.ReadFile(s.file("log"))
			s.t.Fatalf("testserver: %s exited:\n%s", s.argv[0], log)
		default:
		}
		return s.ready()
	})
}

func (s *Server) spawn() (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		return nil, errors.New("the server is already running")
	}
	log, err := os.Create(s.file("log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(s.argv[0], s.argv[1:]...)
	cmd.Dir = s.dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = dieWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux kills the child when the thread that started it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		forkMu.Lock()
		err := cmd.Start()
		forkMu.Unlock()
		started <- err
		if err == nil {
			_ = cmd.Wait() // always "killed", or explained by the log
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	s.process, s.exited = cmd.Process, exited
	return exited, nil
}

// Stop kills the server, frozen or not, which loses its data. Its port stays reserved.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		_ = s.process.Kill() // fails only if it has already exited
		<-s.exited
		s.process = nil
		s.frozen = false
	}
}

// Freeze suspends the server with SIGSTOP. Connections stay open and get no answer.
func (s *Server) Freeze() {
	s.t.Helper()
	s.signal(freeze, true)
}

// Thaw resumes a frozen server.
func (s *Server) Thaw() {
	s.t.Helper()
	s.signal(thaw, false)
}

func (s *Server) signal(send func(*os.Process) error, frozen bool) {
	s.t.Helper()
	s.mu.Lock()
	process, was := s.process, s.frozen
	s.frozen = frozen
	s.mu.Unlock()
	if process == nil {
		s.t.Fatalf("testserver: %s is not running", s.argv[0])
	}
	if was != frozen {
		must(s.t, send(process))
	}
}

func (s *Server) file(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) writeFile(name, format string, args ...any) string {
	s.t.Helper()
	must(s.t, os.WriteFile(s.file(name), fmt.Appendf(nil, format, args...), 0o600))
	return s.file(name)
}

func must(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testserver: %v", err)
	}
}

// await polls until check returns nil. Servers offer no event for what is awaited here.
func await(t TB, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("testserver: waited %v for %s: %v", patience, what, err)
		}
	}
}
