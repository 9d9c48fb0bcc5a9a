package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// bufferBytes is the size of the buffers that bodies pass through.
const bufferBytes = 32 << 10

// A bufferPool is an [httputil.BufferPool].
type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[bufferBytes]byte); ok {
		return b[:]
	}
	return make([]byte, bufferBytes)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferBytes]byte)(b[:bufferBytes])) }

// A clientConn can gather several writes into one system call. net/http sends a response of over 4 KiB
// in at least two, and each costs about as much as all the rest of a hit.
type clientConn struct {
	*net.TCPConn

	mu        sync.Mutex // guards what follows. TLS may write while it reads, on another goroutine.
	gathering bool
	gathered  []byte // from buffers; nil until something is written
}

type clientListener struct{ *net.TCPListener }

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &clientConn{TCPConn: conn}, nil
}

type connKey struct{}

// withConn is an [http.Server.ConnContext].
func withConn(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, conn)
}

// connOf returns the connection of r, or nil if other requests share it.
func connOf(r *http.Request) *clientConn {
	if r.ProtoMajor != 1 {
		return nil
	}
	conn, _ := r.Context().Value(connKey{}).(*clientConn)
	return conn
}

func (c *clientConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathering && c.gathered == nil {
		c.gathered = buffers.Get()[:0]
	}
	if len(c.gathered)+len(p) <= cap(c.gathered) {
		c.gathered = append(c.gathered, p...)
		return len(p), nil
	}
	if len(c.gathered) == 0 {
		return c.TCPConn.Write(p)
	}
	both := net.Buffers{c.gathered, p}
	c.gathered = c.gathered[:0]
	if _, err := both.WriteTo(c.TCPConn); err != nil {
		return 0, err
	}
	return len(p), nil
}

// gather keeps what is written until send.
func (c *clientConn) gather() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gathering = true
}

// written reports whether anything has been written since gather.
func (c *clientConn) written() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.gathered != nil
}

// send writes what has been gathered. If that fails it closes the connection, since the server
// believes those bytes sent, and would go on after the gap.
func (c *clientConn) send() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.gathered) > 0 {
		_, err = c.TCPConn.Write(c.gathered)
	}
	if err != nil {
		_ = c.Close() // the write's error is the one to report
	}
	if c.gathered != nil {
		buffers.Put(c.gathered)
	}
	c.gathering, c.gathered = false, nil
	return err
}
