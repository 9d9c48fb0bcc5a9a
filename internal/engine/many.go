package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/link"
)

// maxParallel limits the loads that one batch runs at once when there is no LoadMany.
const maxParallel = 16

// ReadMany reads the ids as one batch, with the table's loaders, and calls each with every id's
// result, in order. An id that is given twice is read once, and gets a copy of its own.
// Only req.Warm may be set. An error means that nothing was read.
func (t *Table[K, V]) ReadMany(ctx context.Context, ids []K, req Request[K, V], each func(id K, res Result[V], err error)) error {
	t.keys.Report(ambient.From(ctx))
	c, err := t.newCall(ctx, req)
	if err != nil {
		return err
	}
	byHash := make(map[uint64]*want[K, V], len(ids))
	storage := make([]want[K, V], len(ids))
	asked := make([]*want[K, V], len(ids))
	wants := make([]*want[K, V], 0, len(ids))
	for i, id := range ids {
		w := &storage[i]
		if asked[i] = w; !c.want(w, t.normalize(id)) {
			continue
		}
		if first := byHash[w.who.hash]; first != nil && first.who == w.who {
			asked[i] = first
		} else {
			byHash[w.who.hash], wants = w, append(wants, w)
		}
	}
	c.req.Peek, c.probe = !t.Batches(), !t.Batches()
	c.run(wants)
	if c.refreshDue(); c.probe {
		c.readEach(req, wants)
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

// readEach reads each want that the call's lookup missed in a call of its own, so that every load
// has its own tags, TTL and dependencies.
func (c *call[K, V]) readEach(req Request[K, V], wants []*want[K, V]) {
	// The reads of one worker wait in turn, so between them they get one budget for each chunk.
	chunks := time.Duration((len(wants) + link.ChunkSize - 1) / link.ChunkSize)
	looking := c.t.core.Mirror.Now() - c.start
	missed := slices.DeleteFunc(wants, func(w *want[K, V]) bool { return w.Source != None || w.err != nil })
	var next atomic.Int64
	work := func() {
		spent := looking
		for i := next.Add(1) - 1; i < int64(len(missed)); i = next.Add(1) - 1 {
			single, w := c.t.callFor(c.ctx, req, c.variant, c.env), missed[i]
			single.single, w.done, w.spent = true, false, spent/chunks
			single.run(missed[i : i+1])
			single.refreshDue()
			spent += w.spent - spent/chunks
		}
	}
	var workers sync.WaitGroup
	if c.env == nil || !c.env.bypass { // a transaction takes one statement at a time
		for range min(len(missed), maxParallel) - 1 {
			workers.Go(work)
		}
	}
	work()
	workers.Wait()
}

// Batches reports whether the table has a LoadMany.
func (t *Table[K, V]) Batches() bool { return t.def.LoadMany != nil }
