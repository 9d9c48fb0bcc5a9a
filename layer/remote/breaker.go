package remote

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/backend"
)

// A health is the state of one node. A backend that is not [backend.Sharded] is one node.
type health uint8

const (
	up health = iota
	// suspect: a call or one heartbeat failed. Reads skip the node until a heartbeat, which is sent
	// at once, has been answered.
	suspect
	// down: two heartbeats in a row failed. Deletes are queued without being tried.
	down
	// recovering: the node has a new primary. It takes deletes, but is not read until all instances
	// have had time to send theirs again.
	recovering
)

func (h health) String() string { return [...]string{"up", "suspect", "down", "recovering"}[h] }

// anyNode names the one node of a backend that is not sharded, and all those that are not known yet.
const anyNode = ""

// unidentified is the epoch before the first heartbeat.
const unidentified = math.MaxUint64

// A trouble is the state of a node that is not up.
type trouble struct {
	health health
	cause  error
}

// A backendState is the state of all nodes at one moment. It is never changed, only replaced.
type backendState struct {
	troubles  map[string]trouble // by node
	nodes     int                // how many there are
	epoch     uint64             // the backend's, when its primaries were last identified
	failovers uint64             // grows with each change of primary
	recovered uint64             // grows when a node is let in again after one
	replaced  chan struct{}      // closed when there is a newer state
}

func (v *backendState) of(node string) trouble {
	if t, ok := v.troubles[node]; ok {
		return t
	}
	return v.troubles[anyNode]
}

// count returns how many nodes are in the given state.
func (v *backendState) count(h health) int { return len(v.causes(h)) }

// causes returns the nodes that are in one of the given states, each with its cause.
func (v *backendState) causes(states ...health) backend.NodeErrors {
	causes := backend.NodeErrors{}
	for node, t := range v.troubles {
		if slices.Contains(states, t.health) {
			causes[node] = t.cause
		}
	}
	return causes
}

// A breaker keeps reads away from nodes that are failing.
type breaker struct {
	state   atomic.Pointer[backendState]
	probe   chan struct{} // asks for a heartbeat now
	answers atomic.Uint64 // counts the calls that were answered

	mu          sync.Mutex      // orders the replacements of state, and guards what follows
	interrupted map[string]bool // the nodes that have failed, other than by being slow, since they were last identified
}

func (b *breaker) init() {
	b.probe = make(chan struct{}, 1)
	b.interrupted = map[string]bool{}
	b.state.Store(&backendState{nodes: 1, epoch: unidentified, replaced: make(chan struct{})})
}

// replace puts next in force. The caller holds the lock.
func (b *breaker) replace(next backendState) {
	next.replaced = make(chan struct{})
	close(b.state.Swap(&next).replaced)
}

// suspect notes that a call of the node has failed.
func (b *breaker) suspect(node string, cause error, timedOut bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !timedOut {
		b.interrupted[node] = true
	}
	if next := *b.state.Load(); next.of(node).health == up {
		troubles := map[string]trouble{node: {suspect, cause}}
		maps.Copy(troubles, next.troubles)
		next.troubles = troubles
		b.replace(next)
	}
}

func (l *Link) nodeOf(key string) string {
	if l.sharded == nil {
		return anyNode
	}
	return l.sharded.NodeOf(key)
}

// troubleOf returns the state of the node that holds key.
func (l *Link) troubleOf(v *backendState, key string) trouble {
	if len(v.troubles) == 0 {
		return trouble{}
	}
	return v.of(l.nodeOf(key))
}

// obstacle returns why key may not be read now, if anything keeps it from that.
//
// While a delete is queued or being replayed, the backend still holds what this instance has
// invalidated. Where there are several nodes, only the generations that the queue
// covers are off limits. That is enough: the mirror has forgotten them, so any read that rests on
// one must ask for it.
func (l *Link) obstacle(v *backendState, key string) reason {
	switch l.troubleOf(v, key).health {
	case suspect, down:
		return unreachable
	case recovering:
		return failingOver
	}
	if l.queue.pending.Load() > 0 && (v.nodes == 1 || l.queue.covers(l.cfg.Service, key)) {
		return queued
	}
	return none
}

// firstObstacle returns the first obstacle to any of ops.
func (l *Link) firstObstacle(v *backendState, ops []backend.Op) reason {
	for i := range ops {
		if r := l.obstacle(v, ops[i].Key); r != none {
			return r
		}
	}
	return none
}

// outOfReach reports whether the generation at key cannot be checked now.
func (l *Link) outOfReach(key string) bool {
	return l.obstacle(l.breaker.state.Load(), key) != none
}

// identified reports whether every connection in use leads to a primary that v knows of.
func (l *Link) identified(v *backendState) bool {
	return l.replicated == nil || v.epoch == l.replicated.Epoch()
}

// awaitIdentity returns a state that is identified, or the latest when giveUp says so or ctx ends.
func (l *Link) awaitIdentity(ctx context.Context, giveUp func(*backendState) bool) (*backendState, error) {
	for {
		v := l.breaker.state.Load()
		if l.identified(v) || giveUp(v) {
			return v, nil
		}
		if v.epoch != unidentified { // else the first heartbeat is under way
			Signal(l.breaker.probe)
		}
		if err := wait(ctx, v.replaced, l.stopping.Done()); err != nil {
			return v, err
		}
	}
}
