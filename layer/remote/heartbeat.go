package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer/remote/failover"
)

const (
	maxHeartbeatInterval = time.Second
	healthTimeout        = 5 * time.Second
)

// A beat is the outcome of one heartbeat.
type beat struct {
	sent   time.Duration
	epoch  uint64
	nodes  []failover.Node // each with why it may not be read, if so
	failed backend.NodeErrors
	failover.Report
}

// heartbeat pings the backend until ctx ends.
func (l *Link) heartbeat(ctx context.Context) {
	interval := min(l.mirror.MaxStaleness()/4, maxHeartbeatInterval)
	var last beat
	for probed := false; ; {
		b := l.beat(ctx, probed || len(last.failed) > 0)
		if ctx.Err() != nil {
			return
		}
		v := l.conclude(b, last)
		last = b
		if l.guard != nil {
			l.guard.WriteMarkers(ctx)
			l.touch(ctx, v)
		}

		wait, probe := interval, l.breaker.probe
		switch downs := v.count(down); {
		case v.count(suspect) > 0:
			wait = 0
		case downs == v.nodes:
			wait, probe = interval/2, nil
		case downs > 0:
			wait = interval / 2
		}
		if !b.Again.IsZero() {
			wait = min(wait, time.Until(b.Again))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			probed = false
		case <-probe:
			probed = true
		}
	}
}

// beat pings the nodes, and has the guard identify the primaries of those that answer.
func (l *Link) beat(ctx context.Context, thorough bool) beat {
	b := beat{sent: l.mirror.Now(), failed: backend.NodeErrors{}}
	err := l.ping(ctx, l.cfg.Timeout, thorough)
	byNode, attributed := errors.AsType[backend.NodeErrors](err)

	if l.replicated != nil {
		b.epoch = l.replicated.Epoch() // before the nodes are listed, so that a change of them is noticed
	}
	var names []string
	if l.sharded != nil {
		names = l.sharded.Nodes()
	}
	l.breaker.mu.Lock()
	for _, name := range names {
		n := failover.Node{Name: name, Err: err, Interrupted: l.breaker.interrupted[name]}
		if attributed {
			n.Err = byNode[name]
		}
		b.nodes = append(b.nodes, n)
	}
	l.breaker.mu.Unlock()

	switch {
	case len(names) == 0:
		b.nodes = []failover.Node{{Name: anyNode, Err: err}}
	case l.guard != nil:
		b.Report = l.guard.Identify(ctx, b.epoch, b.nodes)
	}
	for _, n := range b.nodes {
		if n.Err != nil && !errors.Is(n.Err, failover.ErrRecovering) {
			b.failed[n.Name] = n.Err
		}
	}
	return b
}

// conclude puts the outcome of a heartbeat in force, and tells the mirror and the log.
func (l *Link) conclude(b, last beat) *backendState {
	next := backendState{troubles: map[string]trouble{}, nodes: len(b.nodes), epoch: b.epoch}
	for _, n := range b.nodes {
		switch {
		case n.Err == nil:
		case b.failed[n.Name] == nil:
			next.troubles[n.Name] = trouble{recovering, n.Err}
		case cmp.Or(last.failed[n.Name], last.failed[anyNode]) == nil:
			next.troubles[n.Name] = trouble{suspect, n.Err}
		default:
			next.troubles[n.Name] = trouble{down, fmt.Errorf("the backend is down: %w", n.Err)}
		}
	}

	l.breaker.mu.Lock()
	before := l.breaker.state.Load()
	next.failovers = before.failovers
	if b.Changed {
		next.failovers++
	}
	next.recovered = before.recovered
	if b.Changed && before.epoch != unidentified || b.Recovered {
		next.recovered++
	}
	for _, n := range b.nodes {
		if err := b.failed[n.Name]; err == nil && n.Interrupted {
			delete(l.breaker.interrupted, n.Name)
		} else if err != nil && (next.of(n.Name).health == down || !errors.Is(err, context.DeadlineExceeded)) {
			l.breaker.interrupted[n.Name] = true
		}
	}
	// From now on heartbeats vouch for other nodes than before, so nothing read earlier may rely on
	// them. The first call comes before a node's reads resume, the second after they stop.
	moved := b.Changed || !maps.Equal(before.absent(), next.absent())
	if moved {
		l.mirror.Lost()
	}
	l.breaker.replace(next)
	if moved {
		l.mirror.Lost()
	}
	l.breaker.mu.Unlock()

	if next.count(suspect) == 0 && len(b.failed) < len(b.nodes) {
		l.mirror.Heard(b.sent)
	}
	if len(b.failed) == 0 {
		l.behind.Store(false)
	}
	if len(before.troubles) > len(next.troubles) {
		l.mirror.Rejudge()
	}
	if before.count(down)+before.count(suspect) > len(b.failed) {
		Signal(l.queue.back)
	}
	l.report(before, &next, b.failed)
	return &next
}

// absent returns the nodes that are down or recovering.
func (v *backendState) absent() map[string]health {
	nodes := map[string]health{}
	for node, t := range v.troubles {
		if t.health != suspect {
			nodes[node] = t.health
		}
	}
	return nodes
}

// ping asks whether the backend is there. A proxy answers a ping itself, and so does a server that
// has paused its clients' writes, so a thorough ping reads the service's generation as well.
//
// So does any ping while local entries rely on pushes from a lone server. Its data can be swapped
// for other data with no push, as by Redis's SWAPDB, and the generation's value then gives that away.
func (l *Link) ping(ctx context.Context, limit time.Duration, thorough bool) error {
	first, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := l.protect(func() error { return l.cfg.Backend.Ping(first) })
	key := l.cfg.Service.All()
	byNode, attributed := errors.AsType[backend.NodeErrors](err)
	if err != nil && (!attributed || byNode[l.nodeOf(key)] != nil) {
		return err
	}
	var watched uint64
	if l.replicated != nil && l.breaker.state.Load().nodes == 1 {
		watched = l.mirror.Watched(key)
	}
	if !thorough && watched == 0 {
		return err
	}

	ctx, cancel = context.WithTimeout(ctx, limit)
	defer cancel()
	ops := []backend.Op{{Kind: backend.Get, Key: key}}
	l.do(ctx, ops)
	switch op := ops[0]; {
	case !answered(op.Err) && l.sharded != nil:
		failed := backend.NodeErrors{l.nodeOf(key): op.Err}
		maps.Copy(failed, byNode)
		return failed
	case !answered(op.Err):
		return op.Err
	case op.Err != nil || watched == 0:
	case watched != envelope.ParseGeneration(op.Value) && watched == l.mirror.Watched(key):
		l.mirror.Lost()
	}
	return err
}

// Health asks the backend, and waits for its answer for five seconds at most.
func (l *Link) Health(ctx context.Context) error {
	if l.cfg.Backend == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := l.ping(ctx, healthTimeout, true); err != nil {
		return fmt.Errorf("cache: the backend is not usable: %w", err)
	}
	if len(l.breaker.state.Load().troubles) > 0 {
		Signal(l.breaker.probe)
	}
	return nil
}

// touch reads the generations that local hits have relied on, so that a backend which is short of
// memory does not take them for idle.
func (l *Link) touch(ctx context.Context, v *backendState) {
	var ops []backend.Op
	for _, key := range l.mirror.TakeUsed(l.guard.MayEvict()) {
		if l.obstacle(v, key) == none {
			ops = append(ops, backend.Op{Kind: backend.Get, Key: key})
		}
	}
	if len(ops) > 0 {
		ctx, cancel := context.WithTimeout(ctx, l.cfg.Timeout)
		defer cancel()
		l.do(ctx, ops)
	}
}
