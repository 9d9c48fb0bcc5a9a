package redis

import (
	"context"
	"slices"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
	"github.com/lamina/lamina/internal/redisconn"
)

const (
	minBulk     = 64  // the smallest batch that is read with MGET, which takes a wrong type for a missing key
	keysPerMget = 512 // so that no one command holds up the server
)

// bulk runs a large batch of reads with a few MGETs, and reports whether it did. Only a server
// with tracking and outside a cluster is known to accept any mix of keys. MGET reads values whole,
// so it is not used once the node is known to hold large ones.
func (x *exchange) bulk(ctx context.Context, ops []backend.Op) (done bool, lost error) {
	b := x.node.b
	if len(ops) < minBulk || !x.conn.Tracked || x.conn.Cluster || b.noMget.Load() || x.node.lanes.seen.Load() ||
		!separable(ops) {
		return false, nil
	}
	order := make([]int, 0, len(ops))
	keys := make([]string, 0, len(ops))
	var replies []int
	for _, kind := range [...]backend.Kind{backend.Get, backend.Watch} {
		keys = keys[:0]
		for i := range ops {
			if ops[i].Kind == kind {
				order = append(order, i)
				keys = append(keys, ops[i].Key)
			}
		}
		for chunk := range slices.Chunk(keys, keysPerMget) {
			if kind == backend.Get && x.conn.TracksReads() {
				x.cmds = append(x.cmds, x.conn.B().ClientCaching().No().Build())
			}
			replies = append(replies, len(x.cmds))
			x.cmds = append(x.cmds, x.conn.B().Arbitrary("MGET").Args(chunk...).Build())
		}
	}
	results, err := x.conn.DoMulti(ctx, x.cmds)
	if err != nil {
		lost = x.conn.Explain(err)
		fail(ops, lost)
		return true, lost
	}
	x.cmds = x.cmds[:0]
	total := 0
	for _, at := range replies {
		values, err := results[at].ToArray()
		if err != nil || len(values) > len(order) {
			// One forbidden key fails a whole MGET. Read singly, each key gets its own answer.
			if err := x.conn.Explain(err); redisconn.Unsupported(err) || redisconn.Code(err) == "CROSSSLOT" {
				b.noMget.Store(true)
			}
			return false, nil
		}
		for i := range values {
			op := &ops[order[i]]
			contract.Reset(op, nil)
			x.take(op, &values[i])
			total += len(op.Value)
			if len(op.Value) >= largeValue || total > largeBatch {
				x.node.lanes.seen.Store(true)
			}
		}
		order = order[len(values):]
	}
	return len(order) == 0, nil
}

// separable reports whether ops are all reads, with no key under both Get and Watch, so that
// running the Gets first keeps the order on every key.
func separable(ops []backend.Op) bool {
	watches := 0
	for i := range ops {
		if ops[i].Kind == backend.Watch {
			watches++
		} else if ops[i].Kind != backend.Get {
			return false
		}
	}
	if watches == 0 || watches == len(ops) {
		return true
	}
	watched := make(map[string]struct{}, watches)
	for i := range ops {
		if ops[i].Kind == backend.Watch {
			watched[ops[i].Key] = struct{}{}
		} else if _, ok := watched[ops[i].Key]; ok {
			return false
		}
	}
	return true
}
