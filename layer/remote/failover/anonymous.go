package failover

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
)

// An anonymous primary may be a proxy. Behind it may be several servers, and any of them can start
// from a snapshot while the connection to the proxy stays. Two things give that away:
//
//   - Counters. Each heartbeat reads them, and then writes them one higher. A snapshot from before the
//     last write has a lower count, or none.
//   - Witnesses. A snapshot from after the last write lacks only deletes that came after it too. So
//     until the counters are next written, the instance looks whether those generations have come back.
const (
	// proxyCounters is how many counters a sole node gets. Nobody knows which of a proxy's servers
	// holds a key, so they have random names, and are enough for each server to get some.
	proxyCounters = 32
	counterTTL    = time.Hour

	// maxWitnesses bounds the witnesses. Beyond it a new one takes a random place, so that they
	// stay spread over a proxy's servers.
	maxWitnesses = 500
)

// A counter is a key of this instance's own, on an anonymous primary.
type counter struct {
	key     string
	written uint64 // the last count that was acknowledged
	unread  bool   // its server did not answer, so it may hold a sign of loss that a write would erase
}

// newCounters returns the counters for a node. A node of a cluster is one server.
func (g *Guard) newCounters(node string, sole bool) []counter {
	counters := make([]counter, 1, proxyCounters)
	if sole {
		counters = counters[:proxyCounters]
	}
	for i := range counters {
		counters[i].key = g.markerKey(node, g.counterNames[i])
	}
	return counters
}

// A witness is a generation that this instance has deleted.
type witness struct {
	key     string
	value   uint64 // that it had
	deleted time.Time
}

type witnesses struct {
	mu   sync.Mutex // guards list
	list []witness
}

// NeedsWitnesses reports whether generations should be read just before they are deleted, for [Guard.Witness].
func (g *Guard) NeedsWitnesses() bool { return !g.direct.Load() }

// Witness takes the reads that came before deletes, one for each.
func (g *Guard) Witness(reads, deletes []backend.Op) {
	w := &g.witnesses
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, read := range reads {
		next := witness{read.Key, envelope.ParseGeneration(read.Value), time.Now()}
		switch {
		case next.value == 0 || deletes[i].Err != nil:
		case len(w.list) < maxWitnesses:
			w.list = append(w.list, next)
		default:
			w.list[rand.N(maxWitnesses)] = next
		}
	}
}

// forget drops the witnesses that were deleted before the given time.
func (w *witnesses) forget(before time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.list = slices.DeleteFunc(w.list, func(x witness) bool { return x.deleted.Before(before) })
}

// signs are what the counters and the witnesses say of an anonymous primary.
type signs struct {
	wentBack bool // a counter is lower than it was, or a deleted generation has its old value
	missing  int  // counters
}

// readSigns reads p's counters, and the witnesses. It fails only if no counter could be read, so that
// one dead server behind a proxy does not take the others out of use.
func (g *Guard) readSigns(ctx context.Context, p *primary) (s signs, err error) {
	g.witnesses.mu.Lock()
	witnessed := slices.Clone(g.witnesses.list)
	g.witnesses.mu.Unlock()
	var ops []backend.Op
	for _, c := range p.counters {
		ops = append(ops, backend.Op{Kind: backend.Get, Key: c.key})
	}
	for _, w := range witnessed {
		ops = append(ops, backend.Op{Kind: backend.Get, Key: w.key})
	}
	g.do(ctx, ops)

	unread := 0
	for i := range p.counters {
		c, op := &p.counters[i], ops[i]
		count, _ := strconv.ParseUint(string(op.Value), 10, 64)
		c.unread = op.Err != nil && !errors.Is(op.Err, backend.ErrWrongType)
		switch {
		case c.unread:
			unread++
		case count >= c.written:
		case op.OK:
			s.wentBack = true
		default:
			s.missing++
		}
	}
	if unread == len(p.counters) {
		return s, ops[0].Err
	}
	for i, op := range ops[len(p.counters):] {
		s.wentBack = s.wentBack || envelope.ParseGeneration(op.Value) == witnessed[i].value
	}
	if unread == 0 {
		g.witnesses.forget(p.counted)
	}
	return s, nil
}

// writeCounters raises the counters that have just been read.
func (g *Guard) writeCounters(ctx context.Context, p *primary) {
	var ops []backend.Op
	var written []*counter
	for i := range p.counters {
		if c := &p.counters[i]; !c.unread {
			count := strconv.AppendUint(nil, g.count, 10)
			ops = append(ops, backend.Op{Kind: backend.Set, Key: c.key, Value: count, TTL: counterTTL})
			written = append(written, c)
		}
	}
	start := time.Now()
	g.do(ctx, ops)
	for i, c := range written {
		if ops[i].OK {
			c.written = g.count
		}
	}
	if !slices.ContainsFunc(p.counters, func(c counter) bool { return c.written != g.count }) {
		p.counted = start
	}
}
