package redis

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/redisconn"
)

const (
	// After a failed dial, Do fails at once for this long.
	redialAfter = 100 * time.Millisecond

	// A dial or a connection that has been silent for this long is raced by a new dial. It is not
	// cut off, so a slow handshake can finish, and a server that only paused keeps its watches.
	defaultRaceAfter = 500 * time.Millisecond
)

// errRetired means that nothing was sent, because the node left the topology.
var errRetired = errors.New("redis: the server no longer holds the key")

// A node is one address, and the connection to it. It dials only when there is a call to serve.
type node struct {
	b       *Backend
	addr    string
	use     redisconn.Use // Tracked for a node that serves keys
	conn    atomic.Pointer[redisconn.Conn]
	vouched atomic.Bool // Ping covers this node and its slots, so a Watch here can be trusted

	connectedAt atomic.Uint64 // the epoch that began with conn
	lanes       *lanes        // nil unless use is Tracked

	// Guarded by b.mu.
	dials    context.Context // ends when a dial has won, or the node is retired
	endDials context.CancelFunc
	pending  int       // dials under way
	started  time.Time // of the latest one
	failure  dialFailure
	outcome  chan struct{} // closed and replaced when a dial ends
	silentAt uint64        // the connection's progress when it was found silent, or 0
	used     bool          // it has had a connection, so keys may have been watched
	retired  bool

	rechecked    time.Time // when it was last asked whether it really is a proxy
	recheckPause time.Duration
}

// A dialFailure is the newest of the dials that have failed since one last won, or the zero value.
type dialFailure struct {
	err     error
	started time.Time
	ended   time.Time // of the last failure that left no newer dial under way
}

// answers reports whether a call that began at the given time should fail with f, and not dial.
// An eager call does so only if the dial began after it, since the server may have started in between.
func (f *dialFailure) answers(called time.Time, eager bool) bool {
	if eager {
		return !f.started.Before(called)
	}
	return f.ended.After(called.Add(-redialAfter))
}

func (b *Backend) newNode(addr string, use redisconn.Use) *node {
	n := &node{b: b, addr: addr, use: use, outcome: make(chan struct{}), retired: b.ctx.Err() != nil}
	n.dials, n.endDials = context.WithCancel(b.ctx)
	if use == redisconn.Tracked {
		n.lanes = b.newLanes(addr)
	}
	return n
}

// connect returns the connection, waiting for a dial if there is none.
// Unless eager, it does not dial just after a failure. If eager, it reports no failure from before the call.
func (n *node) connect(ctx context.Context, eager bool) (*redisconn.Conn, error) {
	if c := n.conn.Load(); c != nil && !c.Ended() {
		return c, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("redis: %s: %w", n.addr, err)
	}
	called := time.Now()
	again := time.NewTicker(n.b.raceAfter / 2)
	defer again.Stop()
	for {
		c, outcome, err := n.poll(called, eager)
		if c != nil || err != nil {
			return c, err
		}
		select {
		case <-outcome:
		case <-again.C:
		case <-ctx.Done():
			return nil, fmt.Errorf("redis: %s: still connecting: %w", n.addr, ctx.Err())
		}
	}
}

// poll returns the connection, or the error of a dial that answers the call, or what to wait for.
func (n *node) poll(called time.Time, eager bool) (*redisconn.Conn, <-chan struct{}, error) {
	n.b.mu.Lock()
	defer n.b.mu.Unlock()
	if c := n.conn.Load(); c != nil {
		if !c.Ended() {
			return c, nil, nil
		}
		n.drop(c)
	}
	switch {
	case n.b.ctx.Err() != nil:
		return nil, nil, errClosed
	case n.retired:
		return nil, nil, errRetired
	case n.failure.answers(called, eager):
		return nil, nil, n.failure.err
	}
	n.dial()
	return nil, n.outcome, nil
}

// dial starts a dial, unless a recent one is under way. b.mu is held.
func (n *node) dial() {
	if n.retired || n.pending > 0 && time.Since(n.started) < n.b.raceAfter*9/10 {
		return
	}
	n.pending++
	n.started = time.Now()
	ctx, started := n.dials, n.started
	n.b.workers.Go(func() {
		c, err := n.b.config.Dial(ctx, n.addr, n.use, &n.b.listeners)
		if err == nil {
			defer c.Close()
			err = n.vet(ctx, c)
		}
		if n.install(ctx, c, err, started) {
			n.supervise(c)
		}
	})
}

// vet refuses a replica, and learns the layout from a lone seed that turns out to be in a cluster.
func (n *node) vet(ctx context.Context, c *redisconn.Conn) error {
	if n.use != redisconn.Tracked && n.use != redisconn.Large {
		return nil
	}
	if t := n.b.topology.Load(); c.Cluster && !t.Cluster {
		ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
		layout, err := n.b.question(ctx, c)
		if err != nil {
			return err
		}
		n.b.mu.Lock()
		if n.b.topology.Load() == t {
			n.b.adopt(layout)
		}
		n.b.mu.Unlock()
	}
	if c.Replica {
		return redisconn.ReplicaError(n.addr)
	}
	return nil
}

// install records the end of a dial, and reports whether c has become the node's connection.
func (n *node) install(dials context.Context, c *redisconn.Conn, err error, started time.Time) bool {
	n.b.mu.Lock()
	defer n.b.mu.Unlock()
	if dials.Err() != nil {
		return false
	}
	n.pending--
	defer n.wake()
	if err != nil {
		if !started.Before(n.failure.started) {
			n.failure.err, n.failure.started = err, started
		}
		// An old dial that timed out says nothing of a newer one.
		if n.pending == 0 || started.Equal(n.started) {
			n.failure.ended = time.Now()
		}
		if n.use == redisconn.Tracked {
			n.b.suspectTopology()
		}
		return false
	}
	n.endDials()
	n.dials, n.endDials = context.WithCancel(n.b.ctx)
	n.pending = 0
	n.failure = dialFailure{}
	if n.healthy() {
		return false
	}
	n.drop(n.conn.Load())
	n.used = true
	if n.use == redisconn.Tracked { // before c can carry an operation
		n.connectedAt.Store(n.b.epoch.Add(1))
	}
	n.conn.Store(c)
	return true
}

// healthy reports whether the node has a connection that is not known to be silent. b.mu is held.
func (n *node) healthy() bool {
	c := n.conn.Load()
	if c == nil || c.Ended() {
		return false
	}
	_, progress := c.Activity()
	return n.silentAt == 0 || progress != n.silentAt
}

// supervise runs until c ends, and starts dials while c owes a reply and is silent.
func (n *node) supervise(c *redisconn.Conn) {
	defer n.hangUp(c)
	tick := time.NewTimer(n.b.raceAfter)
	defer tick.Stop()
	var (
		waited bool
		before uint64
	)
	for {
		select {
		case <-c.Done():
			return
		case <-tick.C:
		}
		waiting, progress := c.Activity()
		if waited && waiting && progress == before {
			n.b.mu.Lock()
			if n.conn.Load() == c {
				n.silentAt = progress
				n.dial()
			}
			n.b.mu.Unlock()
		}
		waited, before = waiting, progress
		tick.Reset(n.b.raceAfter)
	}
}

func (n *node) hangUp(c *redisconn.Conn) {
	n.b.mu.Lock()
	defer n.b.mu.Unlock()
	n.drop(c)
}

// drop ends c if it is the node's connection. The socket closes before Lost is announced, so no
// Watch that starts after Lost can use it; and b.mu is held, so no replacement is installed sooner.
func (n *node) drop(c *redisconn.Conn) {
	if c == nil || !n.conn.CompareAndSwap(c, nil) {
		return
	}
	c.Abort()
	n.silentAt = 0
	for _, lane := range n.lanes.nodes() { // the address may lead to another server now
		lane.drop(lane.conn.Load())
	}
	if n.use == redisconn.Tracked && !n.retired {
		n.b.listeners.Lost()
	}
}

// retire ends the node for good. Its caller holds b.mu, and announces Lost if that is due.
func (n *node) retire() {
	n.retired = true
	n.vouched.Store(false)
	n.endDials()
	n.drop(n.conn.Load())
	for _, lane := range n.lanes.nodes() {
		lane.retire()
	}
	n.wake()
}

func (n *node) wake() {
	close(n.outcome)
	n.outcome = make(chan struct{})
}
