package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// ErrRecovering is why a node is not read for a while after its primary has changed.
var ErrRecovering = errors.New("the backend is recovering from a failover")

// A Node is the state of one node at a heartbeat.
type Node struct {
	Name string

	// Err is why the node may not be read. Identify does not ask a node that has one. It sets it for a
	// node that does not answer, or that is recovering.
	Err error

	// Interrupted says that the node has failed since it was last identified.
	Interrupted bool
}

// A Report is the outcome of a Identify.
type Report struct {
	// Changed says that a primary has changed, so that generations must be read again.
	Changed bool

	// Recovered says that a node whose recovery had kept reads off it may be read again.
	Recovered bool

	// Again is when a recovery is due to end, or zero.
	Again time.Time
}

// Identify asks the nodes' primaries who they are, where that is due, and recovers from any change.
// epoch is the backend's, read before its nodes were listed. The outcome holds while it stays so.
func (g *Guard) Identify(ctx context.Context, epoch uint64, nodes []Node) (r Report) {
	answers := g.askAll(ctx, epoch, nodes)
	for i, n := range nodes {
		if a := answers[i]; a != nil {
			r.Changed = g.accept(n, a, epoch) || r.Changed
		} else if p := g.primaries[n.Name]; n.Err != nil && p != nil && !p.Anonymous && !p.Followed {
			g.record.close(n.Name)
			g.record.release(n.Name) // it had no replica, and a snapshot is dropped whole
		}
	}
	g.dismiss(nodes)
	resent := g.resend(ctx, nodes)

	for i, n := range nodes {
		p := g.primaries[n.Name]
		if n.Err != nil || !p.recovering {
			continue
		}
		held := time.Now().Before(p.holdUntil)
		p.recovering = held || !resent
		if p.recovering {
			nodes[i].Err = ErrRecovering
			p.keptOut = true
		} else if p.keptOut {
			r.Recovered = true
		}
		if held && (r.Again.IsZero() || p.holdUntil.Before(r.Again)) {
			r.Again = p.holdUntil
		}
	}
	return r
}

// An answer is what one node's primary said, beside what was known of the node.
type answer struct {
	evidence
	beforeNode string // the name under which before is known
	markerKey  string
}

// askAll returns an answer for each node that was due and gave one.
func (g *Guard) askAll(ctx context.Context, epoch uint64, nodes []Node) []*answer {
	eager := g.eager.Swap(false)
	answers := make([]*answer, len(nodes))
	unchanged := slices.Clone(nodes) // each goroutine writes to its node, and reads all
	var asking sync.WaitGroup
	for i := range nodes {
		n := &nodes[i]
		if p := g.primaries[n.Name]; n.Err == nil && (eager || n.Interrupted || p == nil || p.due(epoch)) {
			g.record.close(n.Name)
			asking.Go(func() { answers[i], n.Err = g.ask(ctx, n.Name, unchanged) })
		}
	}
	asking.Wait()
	return answers
}

// due reports whether the primary should be asked again.
func (p *primary) due(epoch uint64) bool {
	every := refreshEvery
	if p.Followed || p.Anonymous || p.Fullness > 0 {
		every = askEvery
	}
	return epoch != p.epoch || time.Since(p.seen) >= every
}

// ask gathers the evidence on one node. It writes only to that node's counters.
func (g *Guard) ask(ctx context.Context, node string, nodes []Node) (_ *answer, err error) {
	a := &answer{beforeNode: g.predecessor(node, nodes)}
	a.before = g.primaries[a.beforeNode]
	a.sole = len(nodes) == 1
	bounded, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	a.now, err = g.Backend.Primary(bounded, node)
	if err != nil {
		return nil, err
	}
	a.markerKey = g.markerKey(node, "")
	known := a.before != nil
	if known && a.before.Anonymous {
		a.signs, err = g.readSigns(ctx, a.before)
	}
	switch {
	case err != nil || a.now.Anonymous:
	case known && !sameTurn(a.before.Primary, a.now), !known && (a.now.Restored || a.now.Parent != ""):
		a.marker, err = g.readMarker(ctx, a.markerKey)
	}
	if err != nil {
		return nil, err
	}
	if a.before != nil {
		a.since = time.Since(a.before.seen)
	}
	return a, nil
}

// predecessor returns the name under which the node's keys were last known. In a cluster, a
// promoted replica is a node with a new name, which holds the marker of a node that has left.
func (g *Guard) predecessor(node string, nodes []Node) string {
	if g.primaries[node] == nil {
		for name, p := range g.primaries {
			if !listed(nodes, name) && g.Backend.NodeOf(p.markerKey) == node {
				return name
			}
		}
	}
	return node
}

func listed(nodes []Node, name string) bool {
	return slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == name })
}

// accept takes in a node's answer, and reports whether its primary has changed.
func (g *Guard) accept(n Node, a *answer, epoch uint64) (changed bool) {
	var v verdict
	var fresh bool // this instance has not used the primary yet
	switch e := a.evidence; {
	case e.now.Anonymous:
		v, fresh = judgeAnonymous(e, n.Interrupted)
		g.anonymous.Do(func() {
			g.Logger.Info("cache: the backend does not say which server it is, so a failover may drop every entry; " +
				"on Redis, allow INFO")
		})
	case e.before == nil || e.before.Anonymous:
		e.before = nil
		v, fresh = judge(e), true
	case !sameTurn(e.before.Primary, e.now):
		v, fresh = judge(e), true
	}

	p := a.before
	if fresh {
		p = g.beginRecovery(n.Name, a, v)
	}
	delete(g.primaries, a.beforeNode)
	g.primaries[n.Name] = p
	p.markerKey = a.markerKey
	if a.now.Anonymous && (len(p.counters) == 0 || g.Backend.NodeOf(p.counters[0].key) != n.Name) {
		p.counters = g.newCounters(n.Name, a.sole)
	}
	g.direct.Store(!a.now.Anonymous || !a.sole)
	if g.direct.Load() || v.drop != "" {
		g.witnesses.forget(time.Now())
	}
	// A server that has always been alone needs no marker: its own account says so.
	wanted := a.now.Followed || a.now.Restored || a.now.Parent != ""
	p.markerDue = p.markerDue || a.now.Anonymous || wanted && (p.epoch != epoch || time.Since(p.marked) >= refreshEvery)
	p.Primary = a.now
	p.seen = time.Now()
	p.epoch = epoch
	g.forget(n.Name, p)
	return fresh && (a.before != nil || v != verdict{})
}

// beginRecovery starts the recovery of a node that has a primary which this instance has not used.
func (g *Guard) beginRecovery(node string, a *answer, v verdict) *primary {
	p := &primary{recovering: true, markerDue: v.drop != ""}
	if v.wait {
		p.holdUntil = time.Now().Add(hold)
	}
	switch {
	case v.drop != "":
		g.record.lose(node, g.Service.All())
		g.dropped.Add(1)
		g.Logger.Warn("cache: the backend may have lost invalidations; every entry is dropped",
			"node", node, "reason", v.drop)
	case a.before != nil || v.wait:
		g.record.lose(node)
		g.resent.Add(1)
		g.Logger.Warn("cache: the backend may have failed over; recent invalidations are sent again", "node", node)
	case a.now.Parent != "" && time.Since(g.started) > hold:
		// The first contact is so late that a whole recovery may have passed since this instance's first deletes.
		g.record.lose(node)
	default:
		return p // the first contact, and all is well
	}
	if a.before != nil && v.drop == "" {
		p.horizon = min(a.before.horizon, a.now.ParentOffset)
		if a.now.Anonymous {
			p.counters = a.before.counters
		}
	}
	return p
}

// forget takes the deletes out of the node's record that need it no longer.
func (g *Guard) forget(node string, p *primary) {
	if p.Replicas >= p.replicas || time.Since(p.replicasSeen) > reach {
		p.replicas, p.replicasSeen = p.Replicas, p.seen
	}
	complete := p.Replicas > 0 && p.Replicas == p.replicas
	forgotten := g.record.review(node, p.Offset, func(b *segment) bool {
		switch age := time.Since(b.closed); {
		case p.Anonymous:
			return age > anonymousLag
		case !p.Followed:
			return true
		default:
			return age > reach || complete && b.offset <= p.Confirmed
		}
	})
	if complete {
		p.horizon = max(p.horizon, p.Confirmed)
	}
	if p.Followed {
		p.horizon = max(p.horizon, forgotten)
	}
	if p.replicas == 0 && !p.Anonymous {
		g.record.release(node) // there is no replica to wait for
	}
}

// dismiss deals with the nodes that have left. Their keys are on other nodes now.
func (g *Guard) dismiss(nodes []Node) {
	for _, node := range g.record.nodes() {
		if !listed(nodes, node) {
			g.record.lose(node)
		}
	}
	if !slices.ContainsFunc(nodes, func(n Node) bool { return n.Err != nil }) {
		maps.DeleteFunc(g.primaries, func(name string, p *primary) bool {
			return !listed(nodes, name) && time.Since(p.seen) > reach
		})
	}
}

// resend sends the lost deletes to the nodes that answer, and reports whether none is left.
func (g *Guard) resend(ctx context.Context, nodes []Node) bool {
	lost := g.record.lostKeys()
	if len(lost) == 0 {
		return true
	}
	var ready, failed []string
	for _, key := range lost {
		node := g.Backend.NodeOf(key)
		if slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == node && n.Err == nil }) {
			ready = append(ready, key)
		} else {
			failed = append(failed, key)
		}
	}
	failed = append(failed, g.Resend(ctx, ready)...)
	g.record.resent(failed)
	return len(failed) == 0
}
