package redis

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/lamina/lamina/backend"
)

var _ backend.Replicated = (*Backend)(nil)

// soleNode names the node of a backend that is not a cluster. It stays the same through a failover.
const soleNode = "primary"

// maxHangUps is how many connections in a row may end at INFO before the server is taken for a
// proxy that hangs up at it.
const maxHangUps = 3

// identities is what a Backend keeps to tell one server process from the next.
type identities struct {
	epoch   atomic.Uint64 // see [backend.Replicated]
	hangUps atomic.Int32
}

// sharded reports whether each key has a known node of its own.
func (t *topology) sharded() bool { return t.cluster && !t.blind }

// Nodes implements [backend.Sharded]. In a cluster, a node's name is its primary's address.
func (b *Backend) Nodes() []string {
	switch t := b.topology.Load(); {
	case t == nil:
		return nil
	case t.sharded():
		return t.layout.Primaries()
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
func (b *Backend) Epoch() uint64 { return b.identities.epoch.Load() }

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
	if hangUps := &n.b.identities.hangUps; !t.blind && hangUps.Load() < maxHangUps {
		if p, err = c.Describe(ctx); err == nil {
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

// byNode makes the error of a Ping from the result for each of a cluster's primaries.
func byNode(nodes []*node, errs []error) error {
	failed := backend.NodeErrors{}
	for i, err := range errs {
		if err != nil {
			failed[nodes[i].addr] = err
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return failed
}
