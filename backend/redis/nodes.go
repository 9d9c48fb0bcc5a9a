package redis

import (
	"context"
	"fmt"

	"github.com/lamina/lamina/backend"
)

var _ backend.Replicated = (*Backend)(nil)

// soleNode names the node of a backend that is not a cluster. It stays the same through a failover.
const soleNode = "primary"

// maxHangUps is how many connections in a row may end at INFO before the server is taken for a
// proxy that hangs up at it.
const maxHangUps = 3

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
	if hangUps := &n.b.hangUps; !t.Blind && hangUps.Load() < maxHangUps {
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
