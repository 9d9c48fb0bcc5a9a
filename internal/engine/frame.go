package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer"
)

// maxDepth limits how deeply loads nest.
const maxDepth = 256

var (
	errSelfWait = errors.New("the load would wait on itself; a loader may not read, directly or not, the entry that it is loading")
	errTooDeep  = fmt.Errorf("loads are nested over %d deep", maxDepth)
)

// An env is the load and the transaction that a context belongs to. A nil *env has neither.
type env struct {
	frame    *frame
	bypass   bool
	deferral *deferral
}

func envOf(ctx context.Context) *env {
	e, _ := ambient.From(ctx).Env().(*env)
	return e
}

// load returns the frame of the running load, or nil. A goroutine that outlives its load has none.
func (e *env) load() *frame {
	if e == nil || e.frame == nil || e.frame.closed.Load() {
		return nil
	}
	return e.frame
}

// clone returns a copy of e to change.
func (e *env) clone() *env {
	if e == nil {
		return new(env)
	}
	c := *e
	return &c
}

// DimensionRead implements ambient.Env: it is the guard for undeclared dimensions.
func (e *env) DimensionRead(d *ambient.Dimension) {
	fr := e.load()
	if fr == nil || slices.Contains(fr.entity.keys.Dims, d) || !fr.keepPrivate(Undeclared) {
		return
	}
	if _, logged := fr.entity.reported.LoadOrStore(d.Name, true); !logged {
		fr.entity.core.log.Warn("cache: a load read a dimension that its key lacks, so its results are not cached; add the dimension to Vary or Scope",
			"entity", fr.entity.keys.Entity, "dimension", d.Name)
	}
}

// A frame collects what one load reads and asks for. Its methods do nothing on a nil or closed frame.
type frame struct {
	entity  *entity
	parent  *frame
	depth   int
	hashes  []uint64 // of the keys being loaded, sorted
	check   bool
	flight  *node         // the first of those that it loads for; nil under Bypass
	waiting map[*node]int // guarded by waitsMu

	entered atomic.Bool // the loader has been called
	closed  atomic.Bool
	mu      sync.Mutex // guards what follows, until closed

	deps      layer.Deps
	deadline  time.Duration // the soonest of the entries read
	ttl       time.Duration // from SetTTL, if positive
	life      *life         // from Load.SetLife
	private   NotStored     // why the result is its own caller's only; 0 if it is not
	err       error
	abandoned bool
}

func newFrame(e *entity, parent *frame, hashes []uint64, check bool) *frame {
	slices.Sort(hashes)
	fr := &frame{entity: e, parent: parent, hashes: hashes, check: check, deadline: math.MaxInt64 / 2}
	if parent != nil {
		fr.depth = parent.depth + 1
	}
	return fr
}

// enter returns the context for the frame's loader.
func (fr *frame) enter(ctx context.Context, outer *env) context.Context {
	fr.entered.Store(true)
	e := outer.clone()
	e.frame = fr
	return ambient.WithEnv(ctx, e, true)
}

func (fr *frame) update(f func()) {
	if fr == nil {
		return
	}
	fr.mu.Lock()
	defer fr.mu.Unlock()
	if !fr.closed.Load() {
		f()
	}
}

func (fr *frame) close() { fr.update(func() { fr.closed.Store(true) }) }

func (fr *frame) checks() bool { return fr != nil && fr.check }

func (fr *frame) doubt() { fr.update(func() { fr.deps.Doubt() }) }

// keepPrivate keeps the result to its own caller. It reports whether this is a load that could
// have been stored at all.
func (fr *frame) keepPrivate(cause NotStored) (storable bool) {
	fr.update(func() {
		storable = fr.private != bypassing
		if fr.private == 0 || fr.private == NoStore {
			fr.private = cause
		}
	})
	return storable
}

// inherit makes the result depend on an entry of core.
func (fr *frame) inherit(core *Core, e *layer.Entry) {
	fr.update(func() {
		if fr.entity.core != core {
			fr.deps.Doubt() // its generations mean nothing here (ordering 7)
			return
		}
		core.tiers.Inherit(&fr.deps, e)
		fr.deadline = min(fr.deadline, e.Fresh)
	})
}

// within reports whether the frame, or one around it, loads e.
func (fr *frame) within(e *entity) bool {
	for ; fr != nil; fr = fr.parent {
		if fr.entity == e {
			return true
		}
	}
	return false
}

// mayLoad says whether the frame's loader may read the key with the given hash. If the key is
// among several that it, or a load around it, is loading, the read needs a load of its own.
func (fr *frame) mayLoad(e *entity, hash uint64) (inBatch bool, err error) {
	if fr != nil && fr.depth+1 >= maxDepth {
		return false, errTooDeep
	}
	var inner []uint64
	for ; fr != nil && !fr.closed.Load(); fr = fr.parent {
		if _, found := slices.BinarySearch(fr.hashes, hash); found && fr.entity == e {
			if len(fr.hashes) == 1 || slices.Equal(fr.hashes, inner) {
				return false, errSelfWait
			}
			inner = fr.hashes
		}
	}
	return inner != nil, nil
}

// loadBy returns until when a read by the frame's loader may wait for another instance's load.
func (fr *frame) loadBy() time.Duration {
	by := time.Duration(math.MaxInt64)
	for ; fr != nil; fr = fr.parent {
		if len(fr.hashes) > 1 {
			return 0 // that load may be waiting for one of the leases of this batch
		}
		if fr.flight != nil {
			by = min(by, time.Duration(fr.flight.loadBy.Load()))
		}
	}
	return by
}

// A node is a flight, in the graph of which loads wait for which.
type node struct {
	frame atomic.Pointer[frame]
	// loadBy is when it stops waiting for another instance's lease. Callers lower it, under the shard's lock.
	loadBy atomic.Int64
}

func (n *node) hasTurn() bool {
	fr := n.frame.Load()
	return fr != nil && fr.entered.Load()
}

// waitsMu guards that graph. It is one for the process, because a cycle can pass through several
// caches, and only a load that joins another's takes it.
var waitsMu sync.Mutex

// waitOn records that the frame's load waits for n, and so do those around it.
// It refuses if n's load is waiting for one of them.
func (fr *frame) waitOn(n *node) bool {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	seen := make(map[*frame]bool)
	var visit func(*frame)
	visit = func(f *frame) {
		if f != nil && !seen[f] && !f.closed.Load() {
			seen[f] = true
			for next := range f.waiting {
				visit(next.frame.Load())
			}
		}
	}
	visit(n.frame.Load())
	for f := fr; f != nil; f = f.parent {
		if seen[f] {
			return false
		}
	}
	for f := fr; f != nil; f = f.parent {
		if f.waiting == nil {
			f.waiting = make(map[*node]int)
		}
		f.waiting[n]++
	}
	return true
}

func (fr *frame) doneWaiting(n *node) {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	for f := fr; f != nil; f = f.parent {
		if f.waiting[n]--; f.waiting[n] == 0 {
			delete(f.waiting, n)
		}
	}
}

// Tag is cache.Tag.
func Tag(ctx context.Context, tags ...string) {
	fr := envOf(ctx).load()
	if fr == nil {
		return
	}
	e := fr.entity
	for _, tag := range tags {
		bad := checkTag(tag)
		if bad == nil {
			continue
		}
		err := e.wrap(fmt.Errorf("cache.Tag: %w", bad))
		fr.update(func() { fr.err = err })
		fr.keepPrivate(NoStore)
		e.skipLog.Do(func() { e.core.log.WarnContext(ctx, "cache: a result is not stored", "error", err) })
		return
	}
	fr.update(func() {
		for _, tag := range tags {
			e.core.tiers.Tag(&fr.deps, tag)
		}
	})
}

// SetTTL is cache.SetTTL.
func SetTTL(ctx context.Context, ttl time.Duration) {
	if fr := envOf(ctx).load(); ttl <= 0 {
		fr.keepPrivate(NoStore)
	} else {
		fr.update(func() { fr.ttl = min(ttl, maxDuration) })
	}
}
