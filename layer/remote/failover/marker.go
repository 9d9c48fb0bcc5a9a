package failover

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
)

// A marker is a key on one node. It is replicated and saved with the node's other keys, so it says
// which primary last had the data, and its TTL says how long ago that was.
//
// All instances share the marker of a primary that names itself. It holds the primary's process
// and parent. It is first written when that primary's recovery is complete.
// An anonymous primary has counters instead.
type marker struct {
	found bool
	text  string
	age   time.Duration
}

const (
	markerTTL = 30 * 24 * time.Hour

	// maxMarkerTries finds a key for a cluster node that has a single slot, all but certainly.
	maxMarkerTries = 200_000
)

func markerText(p backend.Primary) string { return p.Process + " " + p.Parent }

// names reports whether the marker was written for p, in its present turn as a primary.
func (m marker) names(p backend.Primary) bool {
	process, parent, _ := strings.Cut(m.text, " ")
	return m.found && sameTurn(backend.Primary{Process: process, Parent: parent}, p)
}

// markerKey returns the first key of a series that the node holds. It has the form of a lease's
// key, so that the tools of every release know it as lamina's. counterName is empty for the marker.
func (g *Guard) markerKey(node, counterName string) (key string) {
	series := string(g.Service) + ":lease:primary" + counterName
	for i := range maxMarkerTries {
		key = series + strconv.Itoa(i)
		if g.Backend.NodeOf(key) == node {
			break
		}
	}
	return key
}

// do runs ops within the timeout.
func (g *Guard) do(ctx context.Context, ops []backend.Op) {
	ctx, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	g.Backend.Do(ctx, ops)
}

func (g *Guard) readMarker(ctx context.Context, key string) (marker, error) {
	ops := []backend.Op{{Kind: backend.Get, Key: key}, {Kind: backend.Remaining, Key: key}}
	g.do(ctx, ops)
	if err := ops[0].Err; err != nil && !errors.Is(err, backend.ErrWrongType) {
		return marker{}, err
	}
	// If the time left cannot be read, the marker counts as old.
	return marker{found: ops[0].OK, text: string(ops[0].Value), age: markerTTL - ops[1].TTL}, nil
}

// WriteMarkers writes the markers and counters that are due. Call it after Identify, once reads have been
// let in. A marker that cannot be written is tried again; at worst its absence drops the cache needlessly.
func (g *Guard) WriteMarkers(ctx context.Context) {
	var writing sync.WaitGroup
	defer writing.Wait()
	g.count++
	for _, p := range g.primaries {
		if p.markerDue && !p.recovering && p.epoch == g.Backend.Epoch() {
			p.markerDue = false
			writing.Go(func() { g.writeMarker(ctx, p) })
		}
	}
}

func (g *Guard) writeMarker(ctx context.Context, p *primary) {
	if p.Anonymous {
		g.writeCounters(ctx, p)
		return
	}
	ops := []backend.Op{{Kind: backend.Set, Key: p.markerKey, Value: []byte(markerText(p.Primary)), TTL: markerTTL}}
	g.do(ctx, ops)
	if ops[0].OK {
		p.marked = time.Now()
	}
}
