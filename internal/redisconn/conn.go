package redisconn

import (
	"context"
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
	CanPush bool // the server offers pushes, which [Conn.Track] asks for
	Cluster bool // the server said that it is a cluster node
	Replica bool // the server said that it is a replica
	Fragile bool // the server hangs up on a command that it does not know, as twemproxy does

	config   *Config
	client   rueidis.Client
	socket   *socket
	probe    []string // the command that Probe sends
	sentinel bool
	tracking tracking
	sharing  sharing
	twinning twinning

	inFlight  chan struct{} // one element, or place, for each call that may hold a slot of the ring
	abandoned atomic.Int32  // how many of those have no caller any more

	mu      sync.Mutex // orders the start of a worker with Close
	workers sync.WaitGroup
}

// B returns a builder of commands.
func (c *Conn) B() rueidis.Builder { return c.client.B() }

// Command makes a command. Unlike the typed builders it hashes no key, which one server does not need.
func (c *Conn) Command(words ...string) rueidis.Completed { return c.B().Arbitrary(words...).Build() }

// Ask is Do for the command made of words.
func (c *Conn) Ask(ctx context.Context, words ...string) rueidis.RedisResult {
	return c.Do(ctx, c.Command(words...))
}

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
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Done():
		return net.ErrClosed
	}
}

// leave frees a call's place, at once unless its caller may have gone before the reply.
func (c *Conn) leave(ctx context.Context, err error) {
	if err == nil || ctx.Err() == nil {
		<-c.inFlight
		return
	}
	if c.abandoned.Add(1) == 1 {
		c.background(c.settle)
	}
}

// background runs work on a goroutine that Close waits for. It returns false if the connection has ended.
func (c *Conn) background(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Ended() {
		return false
	}
	c.workers.Go(work)
	return true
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

// Activity reports whether a reply is awaited, and a count that grows while data moves.
func (c *Conn) Activity() (waiting bool, progress uint64) {
	return len(c.inFlight) > 0, c.socket.progress.Load()
}

// Context ends when the connection does.
func (c *Conn) Context() context.Context { return c.socket.life }

// Done is closed when the connection ends.
func (c *Conn) Done() <-chan struct{} { return c.socket.life.Done() }

// Ended reports whether the connection has ended.
func (c *Conn) Ended() bool { return c.socket.life.Err() != nil }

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
	c.workers.Wait()
}
