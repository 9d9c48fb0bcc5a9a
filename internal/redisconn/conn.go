package redisconn

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"
)

// maxInFlight leaves room in the ring for the PINGs of settle and of rueidis's own shutdown.
// rueidis ignores a context while its ring is full, so it must never be.
const maxInFlight = 1<<ringScale - 6

// A Conn is one connection to one server. Once it has ended, every call fails.
type Conn struct {
	Addr    string
	Tracked bool // the server pushes changes to the keys that are read
	Cluster bool // the server said that it is a cluster node
	Replica bool // the server said that it is a replica

	client  rueidis.Client
	socket  *socket
	hello   string // the protocol version with which HELLO works, if it does
	primary string // the name to ask a sentinel for

	inFlight  chan struct{} // one element for each call that may hold a slot of the ring
	abandoned atomic.Int32  // how many of those have no caller any more

	mu       sync.Mutex // orders the start of a settle with Close
	settling sync.WaitGroup
}

// B returns a builder of commands.
func (c *Conn) B() rueidis.Builder { return c.client.B() }

// Do runs one command. It returns as soon as ctx ends.
func (c *Conn) Do(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
	if err := c.enter(ctx); err != nil {
		return rueidis.NewErrorResult(err)
	}
	result := c.client.Do(ctx, cmd)
	c.leave(ctx, result.NonRedisError())
	return result
}

// DoMulti runs commands in order, with no other caller's in between. It returns as soon as ctx
// ends. After an error, which means that some replies are missing, cmds may still be in use.
func (c *Conn) DoMulti(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	if err := c.enter(ctx); err != nil {
		return nil, err
	}
	results := c.client.DoMulti(ctx, cmds...)
	err := results[len(results)-1].NonRedisError()
	c.leave(ctx, err)
	return results, err
}

func (c *Conn) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c.inFlight <- struct{}{}:
		return nil
	default:
	}
	select {
	case c.inFlight <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Done():
		return net.ErrClosed
	}
}

func (c *Conn) leave(ctx context.Context, err error) {
	if err == nil || !errors.Is(err, ctx.Err()) {
		<-c.inFlight
		return
	}
	if c.abandoned.Add(1) == 1 {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.Ended() {
			c.settling.Go(c.settle)
		}
	}
}

// settle frees the places of abandoned calls. rueidis does not say when their replies arrive, but
// replies come in order, so they all have once a later PING is answered, even by a refusal.
func (c *Conn) settle() {
	for n := c.abandoned.Load(); n > 0; n = c.abandoned.Add(-n) {
		c.client.Do(context.Background(), c.B().Ping().Build())
		for range n {
			<-c.inFlight
		}
	}
}

// Probe makes one round trip, and reports whether the server now says that it is a replica.
// It uses HELLO, which tells the role and which no ACL can deny, or else PING.
func (c *Conn) Probe(ctx context.Context) (replica bool, err error) {
	if c.hello == "" {
		if err := c.Do(ctx, c.B().Ping().Build()).Error(); err != nil {
			return false, c.Explain(err)
		}
		return false, nil
	}
	_, replica, err = c.sayHello(ctx, c.hello)
	return replica, err
}

func (c *Conn) sayHello(ctx context.Context, version string) (cluster, replica bool, err error) {
	fields, err := c.Do(ctx, c.B().Arbitrary("HELLO", version).Build()).AsMap()
	if err != nil {
		return false, false, c.Explain(err)
	}
	is := func(name, want string) bool {
		field, ok := fields[name]
		got, err := field.ToString()
		return ok && err == nil && got == want
	}
	return is("mode", "cluster"), is("role", "replica"), nil
}

// Activity reports whether a reply is awaited, and a count that grows while data moves.
func (c *Conn) Activity() (waiting bool, progress uint64) {
	return len(c.inFlight) > 0, c.socket.progress.Load()
}

// Done is closed when the connection ends.
func (c *Conn) Done() <-chan struct{} { return c.socket.closed }

// Ended reports whether the connection has ended.
func (c *Conn) Ended() bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// Abort ends the connection without waiting. Close must still be called.
func (c *Conn) Abort() { _ = c.socket.Close() }

// Close ends the connection, fails the calls in flight, and releases its goroutines.
func (c *Conn) Close() {
	c.mu.Lock()
	c.Abort()
	c.mu.Unlock()
	if c.client != nil {
		c.client.Close()
	}
	c.settling.Wait()
}
