package memcached

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/lamina/lamina/backend"
)

// A server is the bounded pool of connections to one memcached. The client library's own pool has
// no bound and its calls take no context, so each connection gets a client to itself, and a call is
// cancelled by closing its connection.
type server struct {
	Options
	network, addr string
	credentials   string
	seed          uint64        // for choosing a key's server
	slots         chan struct{} // one element for each connection in use

	mu     sync.Mutex // guards the fields below
	idle   []*conn    // the most recently used last
	closed bool
}

// mayBeClosedAfter is the idle time after which the server may have closed a connection. It is well
// below memcached's shortest idle_timeout, which is a second on a coarse clock.
const mayBeClosedAfter = 500 * time.Millisecond

type conn struct {
	socket    net.Conn
	client    *memcache.Client
	idleSince time.Time
}

// acquire takes a slot, which permits calls of use until release.
func (s *server) acquire(ctx context.Context) error {
	if s.tryAcquire() {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(s.Timeout):
		return fmt.Errorf("all %d connections were busy for %v", s.MaxConns, s.Timeout)
	}
}

func (s *server) tryAcquire() bool {
	select {
	case s.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *server) release() { <-s.slots }

// use runs request on a connection. If an idle one turns out to have been closed, a request that
// is repeatable runs again on a new one. Any other must not be sent twice, so it first tests a
// connection that the server's idle_timeout may have closed.
func (s *server) use(ctx context.Context, repeatable bool, request func(*memcache.Client) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := s.takeIdle()
	if c != nil && !repeatable && time.Since(c.idleSince) > mayBeClosedAfter {
		if err := c.run(ctx, (*memcache.Client).Ping); err != nil {
			if err := s.finish(c, err); ctx.Err() != nil || timedOut(err) {
				return err
			}
			s.dropIdle()
			c = nil
		}
	}
	if c != nil {
		err := s.finish(c, c.run(ctx, request))
		if err == nil || answered(err) || ctx.Err() != nil {
			return err
		}
		s.dropIdle() // they would fail in the same way, one call each
		if !repeatable || timedOut(err) {
			return err
		}
	}
	c, err := s.dial(ctx)
	if err != nil {
		return err
	}
	return s.finish(c, c.run(ctx, request))
}

func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// run leaves c unusable if it returns an error.
func (c *conn) run(ctx context.Context, request func(*memcache.Client) error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	err := classify(request(c.client))
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (s *server) dial(ctx context.Context) (*conn, error) {
	dialCtx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	socket, err := s.Dial(dialCtx, s.network, s.addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, client: memcache.NewFromSelector(s)}
	c.client.Timeout = s.Timeout
	c.client.DialContext = func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	if s.credentials != "" {
		// Logging in is a set of any key. A server that wants no login must not keep the password,
		// so the item has already expired.
		login := &memcache.Item{Key: "auth", Value: []byte(s.credentials), Expiration: -1}
		if err := c.run(ctx, func(m *memcache.Client) error { return m.Set(login) }); err != nil {
			return nil, s.finish(c, err)
		}
	}
	return c, nil
}

// finish keeps c for the next request, or closes it after an error. It returns err.
func (s *server) finish(c *conn, err error) error {
	s.mu.Lock()
	keep := err == nil && !s.closed
	if keep {
		c.idleSince = time.Now()
		s.idle = append(s.idle, c)
	}
	s.mu.Unlock()
	if !keep {
		_ = c.socket.Close()
	}
	return err
}

func (s *server) takeIdle() *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.idle) - 1
	if last < 0 {
		return nil
	}
	c := s.idle[last]
	s.idle[last], s.idle = nil, s.idle[:last]
	return c
}

func (s *server) dropIdle() {
	s.mu.Lock()
	idle := s.idle
	s.idle = nil
	s.mu.Unlock()
	for _, c := range idle {
		_ = c.socket.Close()
	}
}

func (s *server) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.dropIdle()
}

func (s *server) ping(ctx context.Context) error {
	err := s.acquire(ctx)
	if err == nil {
		defer s.release()
		err = s.use(ctx, true, (*memcache.Client).Ping)
	}
	return s.explain(ctx, err)
}

// explain names the server in err, and says so if Close is the cause.
func (s *server) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(context.Cause(ctx), errClosed) {
		err = errClosed
	}
	return fmt.Errorf("memcached: %s: %w", s.addr, err)
}

func answered(err error) bool {
	return errors.Is(err, backend.ErrRefused) || errors.Is(err, backend.ErrAuth)
}

// A server is its clients' [memcache.ServerSelector], and the one address that it selects.
// The library's own selector would resolve the host name once, and fail while DNS is down.

func (s *server) PickServer(string) (net.Addr, error) { return s, nil }
func (s *server) Each(f func(net.Addr) error) error   { return f(s) }
func (s *server) Network() string                     { return s.network }
func (s *server) String() string                      { return s.addr }
