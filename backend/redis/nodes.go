package redis

import (
	"context"
	"fmt"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

var _ backend.Replicated = (*Backend)(nil)

// soleNode names the node of a backend that is not a cluster. It stays the same through a failover.
const soleNode = "primary"

// maxHangUps is how many connections in a row may end at INFO before the server is taken for a
// proxy that hangs up at it.
const maxHangUps = 3

// The pause between two checks of a supposed proxy grows from the first of these to the second.
const firstRecheckPause, maxRecheckPause = time.Second, time.Hour

// sharded reports whether each key has a known node of its own.
func (t *topology) sharded() bool { return t.Cluster && !t.Blind }

// Nodes implements [backend.Sharded]. In a cluster, a node's name is its primary's address.
func (b *Backend) Nodes() []string {
	switch t := b.topology.Load(); {
	case t == nil:
		return nil
	case t.sharded():
		return t.Primaries()
	}
	return []string{soleNode}
}

// NodeOf implements [backend.Sharded].
func (b *Backend) NodeOf(key string) string {
	if t := b.topology.Load(); t != nil && t.sharded() {
		return t.owner(key).addr
	}
	return soleNode
}

// Epoch implements [backend.Replicated].
func (b *Backend) Epoch() uint64 { return b.epoch.Load() }

// Primary implements [backend.Replicated], with INFO.
func (b *Backend) Primary(ctx context.Context, name string) (backend.Primary, error) {
	t, err := b.current(ctx)
	if err != nil {
		return backend.Primary{}, err
	}
	for _, n := range t.primaries {
		if n.addr == name || !t.sharded() {
			return n.describe(ctx, t)
		}
	}
	return backend.Primary{}, fmt.Errorf("redis: %s is no longer a primary", name)
}

func (n *node) describe(ctx context.Context, t *topology) (backend.Primary, error) {
	c, err := n.connect(ctx, false)
	if err != nil {
		return backend.Primary{}, err
	}
	// In a cluster whose layout is unknown, one server cannot speak for the others.
	p := backend.Primary{Anonymous: true}
	switch hangUps := &n.b.hangUps; {
	case t.Blind:
	case c.Fragile || hangUps.Load() >= maxHangUps:
		n.recheckProxy(c)
	default:
		p, err = c.Describe(ctx)
		if err == nil {
			hangUps.Store(0)
		} else if c.Ended() {
			hangUps.Add(1)
		}
	}
	if p.Anonymous {
		p.Process = fmt.Sprint("connection ", n.connectedAt.Load())
	}
	return p, err
}

// recheckProxy asks again, if that is due, whether the server of c hangs up as a proxy does. It may only have been
// restarting, or behind a bad link. The question has a connection of its own, so that a proxy's answer costs nothing.
func (n *node) recheckProxy(c *redisconn.Conn) {
	b := n.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if n.retired || time.Since(n.rechecked) < n.recheckPause {
		return
	}
	n.rechecked = time.Now()
	n.recheckPause = min(max(4*n.recheckPause, firstRecheckPause), maxRecheckPause)
	b.workers.Go(func() {
		if !n.answersInfo() {
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.hangUps.Store(0)
		n.recheckPause = firstRecheckPause
		if c.Fragile {
			n.drop(c) // it was opened without HELLO, and gets no pushes
		}
	})
}

// answersInfo reports whether a new connection outlasts both HELLO and INFO.
func (n *node) answersInfo() bool {
	c, err := n.b.config.Dial(n.b.ctx, n.addr, redisconn.Plain, nil)
	if err != nil {
		return false
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(n.b.ctx, surveyTimeout)
	defer cancel()
	_, err = c.Describe(ctx)
	return err == nil && !c.Fragile
}
