package redis

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

// A connection serves its commands and pushes in order, so large values travel on connections of
// their own. A read does not know its value's size. Unless its entity's values have all been small, it
// asks for the start of the value, and if that is not all, reads it again on the other connection.
const (
	largeValue = 128 << 10
	largeBatch = 4 << 20  // the most that the values of one batch may take on the main connection
	heavyBatch = 16 << 10 // a batch whose values take more shares no round trip with other callers

	// Redis can be set to hang up on a value of this size, but not on a smaller one.
	riskyValue = 1 << 20
)

// lanes are a node's connections for large values. Each is dialed when it is first needed.
type lanes struct {
	shared *node
	trial  *node         // takes a value larger than any that the server has accepted, alone
	turn   chan struct{} // holds an element while trial is in use

	accepted atomic.Int64 // the largest value that the server is known to take
}

func (b *Backend) newLanes(addr string) *lanes {
	return &lanes{
		shared: b.newNode(addr, redisconn.Large), trial: b.newNode(addr, redisconn.Large), turn: make(chan struct{}, 1),
	}
}

// nodes returns the lanes, of which a nil l has none.
func (l *lanes) nodes() []*node {
	if l == nil {
		return nil
	}
	return []*node{l.shared, l.trial}
}

// startSize returns how much of each value a batch may read on the main connection.
func startSize(ops []backend.Op) int {
	gets := 0
	for i := range ops {
		if ops[i].Kind == backend.Get {
			gets++
		}
	}
	return max(1, min(largeValue, largeBatch/max(gets, 1)))
}

// largeWrites returns the indexes of the writes that belong on a lane. A key with several
// operations stays on the main connection, which keeps them in order.
func largeWrites(ops []backend.Op) (indexes []int) {
	size := func(op *backend.Op) int {
		if op.Kind != backend.Set && op.Kind != backend.Add {
			return 0
		}
		return len(op.Value)
	}
	total := 0
	for i := range ops {
		total += size(&ops[i])
	}
	if total < largeValue {
		return nil
	}
	uses := make(map[string]int, len(ops))
	for i := range ops {
		uses[ops[i].Key]++
	}
	for i := range ops {
		op := &ops[i]
		if uses[op.Key] == 1 && (size(op) >= largeValue || total > largeBatch && op.Kind == backend.Set) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// runLarge runs the large writes of a batch, and then its other operations. So a lease is given up
// only when the entry that it was held for is there.
func (r route) runLarge(ctx context.Context, ops []backend.Op, large []int) {
	l := r.node.lanes
	var safe, rest []int
	for i := range ops {
		if _, isLarge := slices.BinarySearch(large, i); !isLarge {
			rest = append(rest, i)
		} else if !r.tryAlone(ctx, ops[i:i+1]) {
			safe = append(safe, i)
		}
	}
	onPart(ops, safe, func(part []backend.Op) {
		if r.onLane(ctx, l.shared).exchange(ctx, part, false) != nil && ctx.Err() == nil {
			l.accepted.Store(0) // the server's limit may have been lowered
		}
	})
	onPart(ops, rest, func(part []backend.Op) { _ = r.exchange(ctx, part, true) })
}

// tryAlone writes the one value in ops by itself, if it may be over the server's limit, and reports
// whether it did. The server would hang up on such a value, and on whatever shares its connection.
func (r route) tryAlone(ctx context.Context, ops []backend.Op) bool {
	l := r.node.lanes
	op := &ops[0]
	size := int64(len(op.Value))
	known := func() bool { return size+int64(len(op.Key))+1<<10 < riskyValue || size <= l.accepted.Load() }
	if known() {
		return false
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		fail(ops, fmt.Errorf("redis: %s: behind another large value: %w", r.node.addr, ctx.Err()))
		return true
	}
	if known() {
		return false
	}
	lane := r.onLane(ctx, l.trial)
	c := lane.node.conn.Load()
	lost := lane.exchange(ctx, ops, false)
	switch {
	case op.Err == nil:
		l.accepted.Store(size)
	case c == nil || ctx.Err() != nil:
	case redisconn.Code(op.Err) == "Protocol", lost != nil && r.node.ping(ctx) == nil:
		lane.node.hangUp(c)
		op.Err = fmt.Errorf("redis: %s: the server hung up on a value of %d bytes; raise its proto-max-bulk-len and "+
			"client-query-buffer-limit, or lower MaxValueBytes (%w)", r.node.addr, size, backend.ErrRefused)
	}
	return true
}

// onLane returns r by way of a lane, or r itself if the server will not take another connection.
func (r route) onLane(ctx context.Context, lane *node) route {
	if _, err := lane.connect(ctx, false); err == nil {
		r.node = lane
	}
	return r
}

// readAgain reads whole, and each by itself, the values for which the first reply did not tell enough.
func (r route) readAgain(ctx context.Context, ops []backend.Op, indexes []int) {
	onPart(ops, indexes, func(part []backend.Op) { _ = r.exchange(ctx, part, false) })
}
