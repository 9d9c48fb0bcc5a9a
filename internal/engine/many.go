package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/layer"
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
	index := make(map[uint64]*want[K, V], len(ids))
	storage := make([]want[K, V], len(ids))
	asked := make([]*want[K, V], len(ids))
	wants := make([]*want[K, V], 0, len(ids))
	for i, id := range ids {
		w := &storage[i]
		asked[i], w.id = w, t.normalize(id)
		if err := c.identify(w); err != nil {
			c.fail(w, err)
		} else if first := index[w.hash]; first != nil && first.is(w.id, w.text) {
			asked[i] = first
		} else {
			index[w.hash], wants = w, append(wants, w)
		}
	}
	if t.def.LoadMany != nil {
		c.run(wants)
	} else {
		c.runEach(wants)
	}
	for i, w := range asked {
		res := w.Result
		if w != &storage[i] && w.err == nil {
			res.Value = t.copy(res.Value)
		}
		each(ids[i], res, w.err)
	}
	return nil
}

// runEach looks the wants up together, and then reads each that missed on its own, so that every
// load has its own tags, TTL and dependencies.
func (c *call[K, V]) runEach(wants []*want[K, V]) {
	req := c.req
	c.req.Peek, c.probe = true, true
	c.run(wants)

	// The reads of one worker wait in turn, so between them they get one budget for each chunk.
	chunks := time.Duration((len(wants) + layer.ChunkSize - 1) / layer.ChunkSize)
	looking := c.t.core.tiers.Now() - c.start
	var next atomic.Int64
	work := func() {
		spent := looking
		for i := next.Add(1) - 1; i < int64(len(wants)); i = next.Add(1) - 1 {
			if w := wants[i]; w.Source == None && w.err == nil {
				single := c.fork(c.ctx, req)
				single.env, single.check, single.spent, single.one[0] = c.env, c.check, spent/chunks, w
				w.done, w.spent = false, 0
				single.run(single.one[:])
				spent += w.spent
			}
		}
	}
	missed := 0
	for _, w := range wants {
		if w.Source == None {
			missed++
		}
	}
	var workers sync.WaitGroup
	if c.env == nil || !c.env.bypass { // a transaction takes one statement at a time
		for range min(missed, maxParallel) - 1 {
			workers.Go(work)
		}
	}
	work()
	workers.Wait()
}

// fork returns a new call for the same variant, outside any load.
func (c *call[K, V]) fork(ctx context.Context, req Request[K, V]) *call[K, V] {
	t := c.t
	return &call[K, V]{
		t: t, ctx: ctx, req: req, variant: c.variant,
		start: t.core.tiers.Now(), check: t.def.AlwaysCheck && t.core.tiers.Shared(),
	}
}

// Batches reports whether the table has a LoadMany.
func (t *Table[K, V]) Batches() bool { return t.def.LoadMany != nil }
