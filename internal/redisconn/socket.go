package redisconn

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

// gatherFrom is the number of calls in flight from which writes are worth gathering.
const gatherFrom = 8

// A socket is a net.Conn that filters its replies, and tells when it has closed and whether data is moving.
type socket struct {
	net.Conn
	life     context.Context // ends at Close
	end      context.CancelFunc
	progress atomic.Uint64
	inFlight <-chan struct{} // the Conn's
	replies  replyFilter
	commands commandCounter

	// rueidis always opens with HELLO, at which twemproxy hangs up. While skipHello is set, that
	// write goes nowhere and is answered from here. Only the handshake changes these fields.
	skipHello bool
	answer    []byte
}

// openSocket returns when ctx ends, even if a dialer or a TLS callback of the user's does not.
func (c *Config) openSocket(ctx context.Context, addr string, d net.Dialer, config *tls.Config) (*socket, error) {
	o := &c.option
	dial := call[net.Conn]{
		run: func() (net.Conn, error) {
			switch {
			case o.DialCtxFn != nil:
				return o.DialCtxFn(ctx, addr, &d, config)
			case o.DialFn != nil:
				return o.DialFn(addr, &d, config)
			case c.unix:
				return d.DialContext(ctx, "unix", addr)
			case config != nil:
				return (&tls.Dialer{NetDialer: &d, Config: config}).DialContext(ctx, "tcp", addr)
			default:
				return d.DialContext(ctx, "tcp", addr)
			}
		},
		heedsContext: o.DialCtxFn != nil || o.DialFn == nil,
		discard:      func(conn net.Conn) { _ = conn.Close() },
	}
	conn, err := dial.through(ctx, c.callback("dial", addr))
	if err != nil && config != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("connecting with TLS; if the server has none, use redis://: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("connecting: %w", err)
	}
	s := &socket{Conn: conn}
	s.life, s.end = context.WithCancel(context.Background())
	s.replies.in = bufio.NewReaderSize(progressReader{s}, maxLine)
	return s, nil
}

// send writes a command past rueidis, so no reply to it is owed.
func (s *socket) send(words ...string) error {
	command := fmt.Appendf(nil, "*%d\r\n", len(words))
	for _, word := range words {
		command = fmt.Appendf(command, "$%d\r\n%s\r\n", len(word), word)
	}
	_, err := s.Conn.Write(command)
	return err
}

// firstLine sends a PING before rueidis takes the socket, and returns the line that comes back.
// A server that turns a client away says why in that line.
func (s *socket) firstLine() (string, error) {
	if err := s.send("PING"); err != nil {
		return "", err
	}
	line, err := s.replies.in.ReadSlice('\n')
	return strings.TrimSpace(string(line)), err
}

// A progressReader reads from the network, and counts that as a sign of life.
type progressReader struct{ s *socket }

func (r progressReader) Read(p []byte) (int, error) {
	defer r.s.progress.Add(1)
	return r.s.Conn.Read(p)
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.answer) > 0 {
		n := copy(p, s.answer)
		s.answer = s.answer[n:]
		return n, nil
	}
	return s.replies.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if s.skipHello {
		s.skipHello = false
		s.answer = []byte("-ERR unknown command 'HELLO'\r\n")
		return len(p), nil
	}
	s.replies.owed.Add(s.commands.count(p))
	n, err := s.Conn.Write(p)
	// The kernel takes small writes even on a dead link, but a long upload has no other sign of life.
	if n >= bufferSize {
		s.progress.Add(1)
	} else if len(s.inFlight) >= gatherFrom {
		// Left to run, the writer makes a system call for nearly every caller. Yielding lets
		// those that are ready add their commands to the next write, and waits for no one.
		runtime.Gosched()
	}
	return n, err
}

// SetDeadline does nothing. A call ends with its context, and a timer for each would only cost time.
func (s *socket) SetDeadline(time.Time) error { return nil }

// Close never blocks: it skips TLS's goodbye, which waits for a silent peer.
func (s *socket) Close() error {
	s.end()
	if t, ok := s.Conn.(*tls.Conn); ok {
		return t.NetConn().Close()
	}
	return s.Conn.Close()
}
