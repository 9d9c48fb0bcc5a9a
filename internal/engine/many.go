package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/remote"
)

// maxParallel limits the loads that one batch runs at once when there is no LoadMany.
const maxParallel = 16

// ReadMany reads the ids as one batch, with the table's loaders, and calls each with every id's result: first the
// local hits, and then the others in order. An id that is given twice is read once, and gets a copy of its own.
// An error means that nothing more was read.
func (t *Table[K, V]) ReadMany(ctx context.Context, ids []K, purpose Purpose, each func(K, *Result[V], error)) error {
	ids = t.hitMany(ctx, ids, each)
	c := call[K, V]{purpose: purpose, many: true}
	if err := t.begin(ctx, &c, nil); err != nil || len(ids) == 0 {
		return err
	}
	byHash, asked := make(map[uint64]int, len(ids)), make([]int, len(ids))
	wants := make([]want[K, V], 0, len(ids))
	for i, id := range ids {
		w := want[K, V]{id: t.normalize(id)}
		c.identify(&w)
		first, seen := byHash[w.who.hash]
		if !seen || w.done || wants[first].who != w.who {
			first = len(wants)
			byHash[w.who.hash] = first
			wants = append(wants, w)
		}
		asked[i] = first
	}
	if t.Batches() {
		c.read(wants)
	} else {
		c.readEach(wants)
	}
	c.refreshDue()
	given := 0
	for i, at := range asked {
		w := &wants[at]
		if at < given && w.err == nil && !w.uncopied() {
			w.Value = t.copy(w.Value)
		}
		given = max(given, at+1)
		each(ids[i], &w.Result, w.err)
	}
	return nil
}

// hitMany is hit for each of the ids. It returns those that it could not serve.
func (t *Table[K, V]) hitMany(ctx context.Context, ids []K, each func(K, *Result[V], error)) (missed []K) {
	values := new([grammar.MaxDimensions]string)[:len(t.Keys.Dims)]
	ctx, state := ambient.Of(ctx)
	now, variant, err := t.BeginHit(ctx, state, values, nil)
	parent, mayHit := t.ReadIn(ctx, state)
	if err != nil || !mayHit {
		return ids
	}
	res := Result[V]{Source: Local}
	for i, id := range ids {
		if i%64 == 63 {
			now = t.Core.Mirror.Now()
		}
		it := t.findFresh(ctx, t.normalize(id), values, variant, now, false)
		if it == nil {
			missed = append(missed, id)
			continue
		}
		res.Value, err = t.valueOf(it)
		each(id, &res, err)
		t.countHit(&it.Entry, parent)
	}
	return missed
}

// readEach looks the wants up together, and then reads each that it missed in a call of its own, so that
// every load has its own tags, TTL and dependencies.
func (c *call[K, V]) readEach(wants []want[K, V]) {
	single := *c
	single.many = false
	c.req.Peek = true
	if c.mode == instance.ModeOn {
		c.read(wants)
	}
	// The reads of one worker wait in turn, so between them they get one budget for each chunk.
	chunks := time.Duration((len(wants) + remote.ChunkSize - 1) / remote.ChunkSize)
	looking := c.now() - c.start
	var missed []int
	for i := range wants {
		if !wants[i].done {
			missed = append(missed, i)
		}
	}
	var next atomic.Int64
	work := func() {
		spent := looking
		for n := next.Add(1) - 1; n < int64(len(missed)); n = next.Add(1) - 1 {
			own, one := single, wants[missed[n]:][:1]
			own.start = own.now()
			one[0].spent = spent / chunks
			own.read(one)
			own.refreshDue()
			spent += one[0].spent - spent/chunks
		}
	}
	var workers sync.WaitGroup
	if !c.env.Bypassed() && !c.t.ContextKeys.AnyIn(c.ctx) { // a transaction takes one statement at a time
		for range min(len(missed), maxParallel) - 1 {
			workers.Go(work)
		}
	}
	work()
	workers.Wait()
}
