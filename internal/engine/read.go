package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

// This file tells a read from top to bottom.

// Get returns the value of id, loading it with load, or else the table's loader.
func (t *Table[K, V]) Get(ctx context.Context, id K, load func(context.Context) (V, error)) (v V, err error) {
	id = t.normalize(id)
	var around *metrics.Note
	if load != nil {
		around = t.MayCapture(ctx)
	}
	if around != nil {
		return t.get(ctx, id, load, around)
	}
	it, parent, _ := t.hit(ctx, id, nil, load != nil)
	switch { // as valueOf would, but without passing a large value from one function to the next
	case it == nil:
		return t.get(ctx, id, load, nil)
	case it.Absent:
		err = ErrNotFound
	case t.Shared:
		v = it.Content.value
	default:
		v = t.def.Coder.Copy(it.Content.value)
	}
	t.countHit(&it.Entry, parent) // last: an atomic add holds up the fetch of the value
	return v, err
}

// get is Get when the local tier has no fresh entry. If around is not nil, it says why the cache is left out.
func (t *Table[K, V]) get(
	ctx context.Context, id K, load func(context.Context) (V, error), around *metrics.Note,
) (V, error) {
	c := call[K, V]{around: around}
	if load != nil {
		c.req.Load = func(ctx context.Context, _ K, _ *Load[V]) (V, error) { return load(ctx) }
		c.req.Refresh, c.req.Verify = c.req.Load, c.req.Load
	}
	w := [1]want[K, V]{{id: id}}
	t.readOne(ctx, &c, nil, &w)
	return w[0].Value, w[0].err
}

// A call is one caller's read of one or more ids. Only the caller's goroutine uses it, and its wants.
type call[K comparable, V any] struct {
	req     Request[K, V]
	purpose Purpose
	many    bool          // it reads a batch, and so prefers LoadMany to Load
	around  *metrics.Note // if not nil, why it goes around the cache

	t       *Table[K, V]
	ctx     context.Context
	env     *instance.Env
	variant *instance.Variant
	runner  runner[K, V]
	mode    instance.Mode
	start   time.Duration

	underAlwaysCheck bool        // the entity or a load around the read has AlwaysCheck
	arrived          uint64      // its first ticket; see mayTake
	due              []due[K, V] // served, and due a refresh
}

// A want is one id of a call.
type want[K comparable, V any] struct {
	id  K // the caller's, which only the caller's goroutine may read
	who identity[K]
	Result[V]
	err  error
	done bool

	old     *item[K, V]   // what the local tier holds, valid or not
	flight  *flight[K, V] // that it is on
	leads   bool          // it started that flight
	alone   bool          // it may share no flight
	refused int           // outcomes of others' flights that it could not take
	spent   time.Duration // of its budget, by earlier rounds
}

// readOne reads one normalized id that hit could not serve.
func (t *Table[K, V]) readOne(ctx context.Context, c *call[K, V], own []string, wants *[1]want[K, V]) {
	w := &wants[0]
	w.err = t.begin(ctx, c, own)
	if w.err == nil {
		c.identify(w)
		c.read(wants[:])
		w.Refresh = c.refreshDue()
	}
}

// begin readies a call, whose request is set. It reads the dimensions, and fails if one is missing.
func (t *Table[K, V]) begin(ctx context.Context, c *call[K, V], own []string) error {
	if t.Core.Closed() {
		return remote.ErrClosed
	}
	values := new([grammar.MaxDimensions]string)[:len(t.Keys.Dims)]
	ctx, state := ambient.Of(ctx)
	t.Keys.Report(ctx, state)
	hash, err := t.Keys.Resolve(ctx, state, values, own)
	if err != nil {
		return t.Wrap(err)
	}
	c.t = t
	c.ctx = ambient.Steady(ctx)
	c.env, _ = state.Env().(*instance.Env)
	c.variant = t.Variant(values, hash)
	c.runner = runnerFor(&c.req)
	c.start = c.now()
	c.underAlwaysCheck = t.Core.Link.HasBackend() && (t.AlwaysCheck || c.env.Running().UnderAlwaysCheck())
	if c.purpose != Warming { // which serves nothing
		c.mode = t.Mode()
	}
	return nil
}

func (c *call[K, V]) now() time.Duration { return c.t.Core.Mirror.Now() }

// read gives every want an answer. It goes in rounds, since a want may be unable to take what its flight ends with.
func (c *call[K, V]) read(wants []want[K, V]) {
	if c.mode != instance.ModeOn {
		c.env.Running().ReadNotOn(&c.t.Entity, c.mode)
	}
	switch {
	case c.mode == instance.ModeOff || c.mode == instance.ModeShadow && c.req.Peek || c.env.Bypassed() || c.around != nil:
		c.bypass(wants)
	case c.req.Peek:
		c.peek(wants)
	case c.unstorable(&wants[0]):
		c.pass(wants)
	}
	defer leaveAll(wants) // after a panic
	for !c.req.Peek && slices.ContainsFunc(wants, func(w want[K, V]) bool { return !w.done }) {
		b := c.round(wants)
		missed := len(b.flights) > 0
		if missed {
			c.runner.Start(b) // which runs b.fill
		}
		for i := range wants {
			if wants[i].flight != nil {
				c.await(&wants[i])
			}
		}
		if !missed {
			b.recycle()
		}
	}
}

// A batch loads the flights that one round of a call leads, in one run of the loader. It has its own copy
// of the call, since it may outlive the caller.
type batch[K comparable, V any] struct {
	call[K, V]
	flights  flights[K, V]    // that are not finished
	sessions []*layer.Session // one for each chunk of them
	tripCtx  context.Context  // for round trips after the lookup; it is never cancelled
	load     Load[V]
	timeout  instance.Timeout
	ids      []K           // that the loader is called for
	wakeUp   chan struct{} // signalled when a caller joins that cannot wait as long for a lease
	then     func()        // if not nil, is called when the batch has ended
	endsWork bool          // Spawn has started it, and waits for its end

	room struct { // for a batch of one, which is then one allocation
		flight   flight[K, V]
		flights  [1]*flight[K, V]
		sessions [1]*layer.Session
		ids      [1]K
		hashes   [1]uint64
		results  [1]loaded[V]
	}
}

// round serves what the tiers have, and puts every other want on a flight. It returns the flights that it leads.
func (c *call[K, V]) round(wants []want[K, V]) *batch[K, V] {
	b := c.newBatch()
	returned := false
	defer func() {
		if !returned { // the application's code has panicked
			b.close()
		}
	}()
	for len(wants) > 0 {
		ch := nextChunk(&wants)
		// The ticket is taken before anything is read that a flight could rest on.
		ticket := c.t.tickets.Add(1)
		c.arrived = cmp.Or(c.arrived, ticket)
		b.sessions = append(b.sessions, c.open(ch.size, ch.spent))
		s, before := b.sessions[len(b.sessions)-1], len(b.flights)
		c.serveLocal(s, ch.wants)
		for i := range ch.wants {
			if w := &ch.wants[i]; !w.done && c.mayGoOn(w) {
				b.join(s, w, ticket)
			}
		}
		b.lookUp(b.flights[before:])
		if len(b.flights) == before {
			b.sessions = b.sessions[:len(b.sessions)-1]
			s.Close()
		}
	}
	returned = true
	return b
}

// lookUp finishes those of one chunk's flights that a tier can answer, and readies the others for their load.
func (b *batch[K, V]) lookUp(chunk flights[K, V]) {
	if len(chunk) == 0 {
		return
	}
	b.serveFromTiers(b.ctx, chunk)
	if b.ctx.Err() != nil {
		b.giveUp(chunk)
	}
	for _, f := range chunk {
		if !f.finished {
			b.admit(f)
			b.ownID(f)
		}
	}
	b.dropFinished()
}

// fill claims the batch's flights, loads them and commits the results. Then it closes the batch.
func (b *batch[K, V]) fill() {
	loading := false
	defer func() {
		if !loading {
			b.load.FreeTurn()
			b.close()
		}
	}()
	ready, err := b.claim()
	if !ready {
		return
	}
	b.beginLoad()
	loading = true
	if err != nil {
		b.commit(b.failAll(err))
		return
	}
	b.runner.Load(b) // which runs b.invoke, and then b.commit
}

// beginLoad marks the start of the load. What the sessions know now counts as captured before it.
func (b *batch[K, V]) beginLoad() {
	first := b.flights[0]
	b.describeLoad(first)
	hashes := b.room.hashes[:0]
	service := first.record().ServiceGeneration()
	for _, f := range b.flights {
		if f.record().ServiceGeneration() != service {
			service = 0
		}
		b.ids = append(b.ids, f.id)
		hashes = append(hashes, f.who.hash)
	}
	b.initRun(instance.Setting{
		Flight: &first.Flight, Hashes: hashes, NotAdmitted: len(hashes) == 1 && first.record().Treatment().NotAdmitted,
		ServiceGeneration: service,
	})
	for chunk := range b.flights.chunks {
		fill := chunk[0].session.Begin(chunk.records())
		for i, f := range chunk {
			f.indexInFill = i
			f.fill.Store(fill)
			f.Run.Store(&b.load.Run)
		}
	}
	if b.req.Load != nil {
		b.load.notStored = first.fill.Load().NotStoredSoFar(first.record())
	}
}

// invoke is the one place that calls a loader. It gives a result for each id.
func (b *batch[K, V]) invoke(ctx context.Context) []loaded[V] {
	t, results := b.t, b.room.results[:]
	t.countInRoute(&b.load.Run, b.ids[0])
	b.load.called.Store(true)
	b.load.Call(ctx, len(b.ids), func(ctx context.Context) (failed bool) {
		switch r := &results[0]; {
		case b.req.Load != nil:
			r.value, r.err = b.req.Load(ctx, b.ids[0], &b.load)
			r.answer = b.load.answer.Load()
		case t.def.LoadMany != nil && (b.many || t.def.Load == nil):
			results = t.loadMany(ctx, b.ids)
		case t.def.Load != nil:
			r.value, r.err = t.def.Load(ctx, b.ids[0])
		default:
			r.err = t.Wrap(errNoLoader)
		}
		return results[0].failed()
	})
	return results
}

// commit stores what may be stored of a load's results, finishes its flights, and closes the batch.
// results is nil if the load was cut short.
func (b *batch[K, V]) commit(results []loaded[V]) {
	defer b.close()
	report := b.load.End()
	defer report.Collector.Release()
	// The error of a caller that has left is its own, and not the key's.
	abandoned := results == nil || results[0].err != nil && (HasEnded(b.ctx) || b.t.Core.Closed())
	if results == nil {
		results = b.failAll(remote.ErrClosed)
	}
	report.Collector.Spread(len(results))
	for chunk := range b.flights.chunks {
		described := append(make([]layer.Result, 0, 1), make([]layer.Result, len(chunk))...)
		for i, f := range chunk {
			described[i] = b.describe(report, &results[i])
			described[i].Abandoned = abandoned
			described[i].Redundant = f.shadowed != nil && described[i].Life.Written < f.shadowed.Content.refreshAt
		}
		// Commit decides what becomes of each result, and writes the backend. finishLoad writes the local tier.
		outcomes := chunk[0].fill.Load().Commit(b.tripCtx, described, &report.Collector)
		b.checkStandIns(chunk, described)
		for i, f := range chunk {
			b.finishLoad(f, report, &results[i], &described[i], &outcomes[i])
			results[i].payload.Free()
		}
		results = results[len(chunk):]
	}
}

// close ends all that is left of the batch.
func (b *batch[K, V]) close() {
	b.giveUp(b.flights)
	for _, s := range b.sessions {
		s.Close()
	}
	if b.endsWork {
		defer b.t.Core.EndWork()
	}
	if b.then != nil {
		b.then()
	}
}

// await waits for w's flight, and ends w if it may take the outcome. Otherwise w goes round again.
func (c *call[K, V]) await(w *want[K, V]) {
	f := w.flight
	w.flight = nil
	defer f.leave()
	if !c.wait(w, f) {
		return
	}
	if w.leads {
		c.takeOwn(w, f)
		return
	}
	switch moveOf(c.look(f)) {
	case take:
		c.take(w, f, Joined)
	case refuse: // what the flight spent of its budget, this caller has waited for too
		w.refused++
		w.alone = w.refused >= maxRefused
		w.spent += f.spent
	case goAlone:
		w.alone = true
	case goAgain:
		w.alone = false
	}
}

// deliver ends w with an item's value, or with err. The caller's own load, if any, inherits from the item.
func (c *call[K, V]) deliver(w *want[K, V], it *item[K, V], from Source, err error) {
	c.env.Running().Inherit(c.t.Core, &it.Entry)
	now := c.now()
	w.done, w.err = true, err
	w.Source, w.TTL, w.Age = from, it.Fresh-now, max(now-it.Written, 0)
	switch {
	case err != nil:
	case w.uncopied():
		w.Value = it.Content.value // nobody else gets it
	default:
		w.Value, w.err = c.t.valueOf(it)
	}
}

// fail ends w with an error that rests on no generation. A load that goes on without the value
// could not be told of its invalidation, so it is unverified.
func (c *call[K, V]) fail(w *want[K, V], err error) {
	c.env.Running().Doubt()
	w.done, w.err = true, err
}
