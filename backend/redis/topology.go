package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/internal/redisconn"
)

// A topology is the layout in force, with its nodes.
type topology struct {
	redisconn.Layout
	primaries []*node
	slots     *[redisconn.SlotCount]atomic.Pointer[node] // nil outside a cluster
}

// owner returns the node for a key. For a slot with no known owner, any node will redirect or refuse.
func (t *topology) owner(key string) *node {
	if t.slots != nil {
		if n := t.slots[slotOf(key)].Load(); n != nil {
			return n
		}
	}
	return t.primaries[0]
}

// current returns the topology, waiting for the first one.
func (b *Backend) current(ctx context.Context) (*topology, error) {
	for {
		if t := b.topology.Load(); t != nil {
			return t, nil
		}
		b.mu.Lock()
		s := b.requestSurvey()
		b.mu.Unlock()
		select {
		case <-s.done:
			if s.err != nil && !errors.Is(s.err, context.DeadlineExceeded) && b.topology.Load() == nil {
				return nil, s.err
			}
		case <-b.located:
		case <-ctx.Done():
			return nil, fmt.Errorf("redis: still asking %v for the primaries: %w", b.config.Seeds(), ctx.Err())
		}
	}
}

// adopt puts a layout in force, and announces Lost if it replaces another. b.mu is held.
func (b *Backend) adopt(layout redisconn.Layout) {
	b.replicas = layout.Replicas
	old := b.topology.Load()
	if old != nil && old.Equal(layout) {
		return
	}
	t := &topology{Layout: layout}
	used := false
	addrs := layout.Primaries()
	for addr, n := range b.nodes {
		used = used || n.used
		if !slices.Contains(addrs, addr) {
			n.retire()
			delete(b.nodes, addr)
		}
	}
	for _, addr := range addrs {
		n := b.nodeAt(addr)
		n.vouched.Store(!layout.Blind)
		t.primaries = append(t.primaries, n)
	}
	if layout.Cluster {
		t.slots = new([redisconn.SlotCount]atomic.Pointer[node])
		for _, r := range layout.Ranges {
			n := b.nodes[r.Addr]
			for slot := r.First; slot <= r.Last; slot++ {
				t.slots[slot].Store(n)
			}
		}
	}

	// Whoever sees the new topology sees a new epoch, and whoever sees the last one, the new topology.
	b.epoch.Add(1)
	b.topology.Store(t)
	b.epoch.Add(1)
	if old == nil {
		close(b.located)
	}
	if used {
		b.listeners.Lost()
	}
	for _, n := range t.primaries {
		if n.conn.Load() == nil {
			n.dial()
		}
	}
}

// nodeAt returns the node that serves keys at addr. b.mu is held.
func (b *Backend) nodeAt(addr string) *node {
	n := b.nodes[addr]
	if n == nil {
		n = b.newNode(addr, redisconn.Tracked)
		b.nodes[addr] = n
	}
	return n
}

// movable reports whether the primaries can be other than they are.
func (b *Backend) movable(t *topology) bool {
	return t.Cluster || b.config.Sentinel()
}

// suspectTopology has the topology checked in the background. b.mu is held.
func (b *Backend) suspectTopology() {
	if b.movable(b.topology.Load()) {
		b.requestSurvey()
	}
}

// redirected returns the node to which a MOVED or ASK reply points, and learns from a MOVED.
func (b *Backend) redirected(key, from, addr string, moved bool) *node {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.topology.Load()
	if !t.Cluster {
		// A server without HELLO has only now shown itself to be in a cluster.
		b.adopt(redisconn.Layout{Ranges: t.Ranges, Cluster: true, Blind: true})
		t = b.topology.Load()
		b.requestSurvey()
	}
	n := b.nodeAt(addr)
	switch {
	case moved && t.Blind:
		t.slots[slotOf(key)].Store(n)
	case moved && (t.owner(key) != n || addr == from): // the latter if the owner's host is unknown
		b.requestSurvey()
	}
	return n
}

// slotOf returns the cluster slot of a key. rueidis exposes its hash only through a command.
func slotOf(key string) uint16 {
	cmd := rueidis.Completed{}.SetSlot(key)
	return cmd.Slot()
}
