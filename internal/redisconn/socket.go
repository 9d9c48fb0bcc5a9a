package redisconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
)

// crowd is the number of calls in flight from which writes are worth gathering.
const crowd = 8

// A socket is a net.Conn that tells when it has closed and whether data is moving.
type socket struct {
	net.Conn
	closed   chan struct{}
	once     sync.Once
	progress atomic.Uint64
	inFlight <-chan struct{} // the Conn's

	// rueidis always opens with HELLO, at which twemproxy hangs up. While skipHello is set, that
	// write goes nowhere and is answered from here. Only the handshake changes these fields.
	skipHello bool
	answer    []byte
}

func (c *Config) openSocket(ctx context.Context, addr string, d net.Dialer, config *tls.Config) (*socket, error) {
	var (
		conn net.Conn
		err  error
	)
	switch dialFn := c.option.DialFn; {
	case c.option.DialCtxFn != nil:
		conn, err = c.option.DialCtxFn(ctx, addr, &d, config)
	case dialFn != nil:
		conn, err = dialFn(addr, &d, config)
	case c.unix:
		conn, err = d.DialContext(ctx, "unix", addr)
	case config != nil:
		conn, err = (&tls.Dialer{NetDialer: &d, Config: config}).DialContext(ctx, "tcp", addr)
	default:
		conn, err = d.DialContext(ctx, "tcp", addr)
	}
	if err != nil {
		return nil, err
	}
	return &socket{Conn: conn, closed: make(chan struct{})}, nil
}

// knock sends a PING before rueidis takes the socket, and returns the line that comes back. A server
// that turns a client away speaks first, and rueidis panics at a reply that it did not ask for.
func (s *socket) knock() (string, error) {
	if _, err := io.WriteString(s.Conn, "*1\r\n$4\r\nPING\r\n"); err != nil {
		return "", err
	}
	line, err := bufio.NewReader(s.Conn).ReadSlice('\n')
	return strings.TrimSpace(string(line)), err
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.answer) > 0 {
		n := copy(p, s.answer)
		s.answer = s.answer[n:]
		return n, nil
	}
	n, err := s.Conn.Read(p)
	s.progress.Add(1)
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.skipHello {
		s.skipHello, s.answer = false, []byte("-ERR unknown command 'HELLO'\r\n")
		return len(p), nil
	}
	n, err := s.Conn.Write(p)
	// The kernel takes small writes even on a dead link, but a long upload has no other sign of life.
	if n >= bufferSize {
		s.progress.Add(1)
	} else if len(s.inFlight) >= crowd {
		// Left to run, the writer makes a system call for nearly every caller. Yielding lets
		// those that are ready add their commands to the next write, and waits for no one.
		runtime.Gosched()
	}
	return n, err
}

// Close never blocks: it skips TLS's goodbye, which waits for a silent peer.
func (s *socket) Close() (err error) {
	s.once.Do(func() {
		conn := s.Conn
		if t, ok := conn.(*tls.Conn); ok {
			conn = t.NetConn()
		}
		close(s.closed)
		err = conn.Close()
	})
	return err
}
