package redis

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
	"github.com/lamina/lamina/internal/redisconn"
)

// maxRounds bounds how often an operation is sent on, so that nodes that disagree cannot bounce it for ever.
const maxRounds = 5

// A route is where operations go.
type route struct {
	node   *node
	asking bool // each follows an ASKING
}

// A portion is the operations of a batch that take one route, by index and in order.
type portion struct {
	route
	indexes []int
}

// Do implements [backend.Backend].
func (b *Backend) Do(ctx context.Context, ops []backend.Op) {
	if len(ops) == 0 {
		return
	}
	t, err := b.current(ctx)
	if err != nil {
		fail(ops, err)
		return
	}
	if n := t.soleOwner(ops); n != nil {
		route{node: n}.run(ctx, ops)
	} else {
		var portions []portion
		for i := range ops {
			portions = assign(portions, route{node: t.owner(ops[i].Key)}, i)
		}
		runPortions(ctx, ops, portions)
	}
	for round := 1; round < maxRounds; round++ {
		portions := b.reroute(ops)
		if len(portions) == 0 || ctx.Err() != nil {
			return
		}
		runPortions(ctx, ops, portions)
		b.nameNodes(ctx, ops, portions)
	}
}

// nameNodes tells each operation that was sent on which node ran it, as [backend.Replicated] asks.
func (b *Backend) nameNodes(ctx context.Context, ops []backend.Op, portions []portion) {
	if !b.topology.Load().sharded() {
		return
	}
	isDelete := func(i int) bool { return ops[i].Kind == backend.Delete && ops[i].Err == nil }
	for _, p := range portions {
		// A cache would repeat these deletes at each heartbeat, until the node had a slot. It need not: the node
		// gets its failover marker only then, and a promoted replica that lacks the marker is dropped whole.
		if slices.ContainsFunc(p.indexes, isDelete) && b.ownsNoSlot(ctx, p.node) {
			continue
		}
		for _, i := range p.indexes {
			ops[i].Node = p.node.addr
		}
	}
}

// ownsNoSlot reports whether a survey that began after the call has shown that n is none of the primaries.
func (b *Backend) ownsNoSlot(ctx context.Context, n *node) bool {
	if slices.Contains(b.Nodes(), n.addr) {
		return false
	}
	b.mu.Lock()
	s := b.requestSurvey()
	b.mu.Unlock()
	select {
	case <-s.done:
		return s.err == nil && !slices.Contains(b.Nodes(), n.addr)
	case <-ctx.Done():
		return false
	}
}

// soleOwner returns the node that owns all the keys, or nil.
func (t *topology) soleOwner(ops []backend.Op) *node {
	if t.slots == nil {
		return t.primaries[0]
	}
	n := t.owner(ops[0].Key)
	for i := 1; i < len(ops); i++ {
		if t.owner(ops[i].Key) != n {
			return nil
		}
	}
	return n
}

func assign(portions []portion, r route, index int) []portion {
	i := slices.IndexFunc(portions, func(p portion) bool { return p.route == r })
	if i < 0 {
		return append(portions, portion{r, []int{index}})
	}
	portions[i].indexes = append(portions[i].indexes, index)
	return portions
}

func runPortions(ctx context.Context, ops []backend.Op, portions []portion) {
	var wg sync.WaitGroup
	for _, p := range portions[1:] {
		wg.Go(func() { onPart(ops, p.indexes, func(part []backend.Op) { p.run(ctx, part) }) })
	}
	onPart(ops, portions[0].indexes, func(part []backend.Op) { portions[0].run(ctx, part) })
	wg.Wait()
}

// onPart calls do with the operations at the given indexes, if there are any, and copies the results back.
func onPart(ops []backend.Op, indexes []int, do func(part []backend.Op)) {
	if len(indexes) == 0 {
		return
	}
	part := make([]backend.Op, len(indexes))
	for i, index := range indexes {
		part[i] = ops[index]
	}
	do(part)
	for i, index := range indexes {
		ops[index] = part[i]
	}
}

// reroute picks the operations to send again: those that certainly did not run, and after which
// no other on the same key may have. All those of one key take one route, to stay in order.
func (b *Backend) reroute(ops []backend.Op) []portion {
	if !slices.ContainsFunc(ops, func(op backend.Op) bool { return op.Err != nil && unrun(op.Err) }) {
		return nil
	}
	lastRun := make(map[string]int)
	for i := range ops {
		if !unrun(ops[i].Err) {
			lastRun[ops[i].Key] = i
		}
	}
	var portions []portion
	routes := make(map[string]route)
	for i := range ops {
		op := &ops[i]
		if last, ok := lastRun[op.Key]; ok && i <= last {
			continue
		}
		r, ok := routes[op.Key]
		if !ok {
			r = b.routeAfter(op)
			routes[op.Key] = r
		}
		portions = assign(portions, r, i)
	}
	return portions
}

// unrun reports whether err proves that an operation did not run, and that another try may work.
func unrun(err error) bool {
	code := redisconn.Code(err)
	return code == "MOVED" || code == "ASK" || errors.Is(err, errRetired)
}

func (b *Backend) routeAfter(op *backend.Op) route {
	if reply, ok := errors.AsType[*redisconn.ReplyError](op.Err); ok {
		words := strings.Fields(reply.Text) // MOVED 3999 10.0.0.1:6381
		if addr, ok := b.topology.Load().Redirect(reply.Addr, words[len(words)-1]); ok {
			return route{node: b.redirected(op.Key, reply.Addr, addr, words[0] == "MOVED"), asking: words[0] == "ASK"}
		}
	}
	// The lock waits for a topology that is being adopted.
	b.mu.Lock()
	defer b.mu.Unlock()
	return route{node: b.topology.Load().owner(op.Key)}
}

func fail(ops []backend.Op, err error) {
	for i := range ops {
		contract.Reset(&ops[i], err)
	}
}
