package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/layer/remote"
)

// maxParallel limits the loads that one batch runs at once when there is no LoadMany.
const maxParallel = 16

// ReadMany reads the ids as one batch, with the table's loaders, and calls each with every id's
// result, in order. An id that is given twice is read once, and gets a copy of its own.
// Only req.Warm may be set. An error means that nothing was read.
func (t *Table[K, V]) ReadMany(ctx context.Context, ids []K, req Request[K, V], each func(id K, res Result[V], err error)) error {
	c, err := t.newCall(ctx, req)
	if err != nil {
		return err
	}
	byHash, asked := make(map[uint64]int, len(ids)), make([]int, len(ids))
	wants := make([]want[K, V], 0, len(ids))
	for i, id := range ids {
		var w want[K, V]
		c.want(&w, t.normalize(id))
		first, seen := byHash[w.who.hash]
		if asked[i] = first; !seen || w.done || wants[first].who != w.who {
			byHash[w.who.hash], asked[i], wants = len(wants), len(wants), append(wants, w)
		}
	}
	if c.req.Peek, c.probe = !t.Batches(), !t.Batches(); !c.probe || c.mode == ModeOn {
		c.run(wants)
	}
	if c.refreshDue(); c.probe {
		c.readEach(req, wants)
	}
	given := 0
	for i, at := range asked {
		w := &wants[at]
		if at < given && w.err == nil && !w.uncopied {
			w.Value = t.copy(w.Value)
		}
		given = max(given, at+1)
		each(ids[i], w.Result, w.err)
	}
	return nil
}

// readEach reads each want that the call's lookup missed in a call of its own, so that every load
// has its own tags, TTL and dependencies.
func (c *call[K, V]) readEach(req Request[K, V], wants []want[K, V]) {
	// The reads of one worker wait in turn, so between them they get one budget for each chunk.
	chunks := time.Duration((len(wants) + remote.ChunkSize - 1) / remote.ChunkSize)
	looking := c.t.core.Mirror.Now() - c.start
	var missed []int
	for i := range wants {
		if wants[i].Source == None && wants[i].err == nil {
			missed = append(missed, i)
		}
	}
	var next atomic.Int64
	work := func() {
		spent := looking
		for n := next.Add(1) - 1; n < int64(len(missed)); n = next.Add(1) - 1 {
			single, one := c.t.callFor(c.ctx, req, c.variant, c.env), wants[missed[n]:][:1]
			single.single, one[0].done, one[0].spent = true, false, spent/chunks
			single.run(one)
			single.refreshDue()
			spent += one[0].spent - spent/chunks
		}
	}
	var workers sync.WaitGroup
	if !c.env.bypassed() && !c.t.contextKeys.AnyIn(c.ctx) { // a transaction takes one statement at a time
		for range min(len(missed), maxParallel) - 1 {
			workers.Go(work)
		}
	}
	work()
	workers.Wait()
}

// OwnID returns a copy of id that does not change with anything that the caller does.
func (t *Table[K, V]) OwnID(id K) K {
	id, _, _ = t.ids.Own(id)
	return id
}

// Batches reports whether the table has a LoadMany.
func (t *Table[K, V]) Batches() bool { return t.def.LoadMany != nil }
