package failover

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/backend"
)

// A marker is a key on one node. It is replicated and saved with the node's other keys, so it says
// which primary last had the data, and its TTL says how long ago that was.
//
// All instances share the marker of a primary that names itself. It holds the primary's process
// and parent. It is first written when that primary's recovery is complete.
//
// On an anonymous primary, each instance has a marker of its own, which holds a count. If the
// count goes back, the server has lost writes.
type marker struct {
	found bool
	text  string
	age   time.Duration // of a shared marker
}

const (
	sharedMarkerTTL = 30 * 24 * time.Hour
	ownMarkerTTL    = time.Hour

	// maxMarkerTries finds a key for a cluster node that has a single slot, all but certainly.
	maxMarkerTries = 200_000
)

func markerText(p backend.Primary) string { return p.Process + " " + p.Parent }

// names reports whether the marker was written for p, in its present turn as a primary.
func (m marker) names(p backend.Primary) bool {
	process, parent, _ := strings.Cut(m.text, " ")
	return m.found && sameTurn(backend.Primary{Process: process, Parent: parent}, p)
}

// count is what an instance's own marker holds, or 0.
func (m marker) count() uint64 {
	n, _ := strconv.ParseUint(m.text, 10, 64)
	return n
}

// markerKey returns the first key of a series that the node holds. It has the form of a lease's
// key, so that the tools of every release know it as lamina's.
func (g *Guard) markerKey(node string, p backend.Primary) (key string) {
	series := string(g.Service) + ":lease:primary"
	if p.Anonymous {
		series += g.instance
	}
	for i := range maxMarkerTries {
		key = series + strconv.Itoa(i)
		if g.Backend.NodeOf(key) == node {
			break
		}
	}
	return key
}

func (g *Guard) readMarker(ctx context.Context, key string, p backend.Primary) (marker, error) {
	ctx, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	ops := []backend.Op{{Kind: backend.Get, Key: key}}
	if !p.Anonymous {
		ops = append(ops, backend.Op{Kind: backend.Remaining, Key: key})
	}
	g.Backend.Do(ctx, ops)
	if err := ops[0].Err; err != nil && !errors.Is(err, backend.ErrWrongType) {
		return marker{}, err
	}
	// If the time left cannot be read, the marker counts as old.
	return marker{found: ops[0].OK, text: string(ops[0].Value), age: sharedMarkerTTL - ops[len(ops)-1].TTL}, nil
}

// WriteMarkers writes the markers that are due. Call it after Identify, once reads have been let in.
// A marker that cannot be written is tried again; at worst its absence drops the cache needlessly.
func (g *Guard) WriteMarkers(ctx context.Context) {
	var (
		ops   []backend.Op
		nodes []*primary
	)
	for _, p := range g.primaries {
		if !p.markerDue || p.recovering || p.epoch != g.Backend.Epoch() {
			continue
		}
		op := backend.Op{Kind: backend.Set, Key: p.markerKey, Value: []byte(markerText(p.Primary)), TTL: sharedMarkerTTL}
		if p.Anonymous {
			op.Value = strconv.AppendUint(nil, g.count+1, 10)
			op.TTL = ownMarkerTTL
		}
		ops, nodes = append(ops, op), append(nodes, p)
	}
	if len(ops) == 0 {
		return
	}
	g.count++
	ctx, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	g.Backend.Do(ctx, ops)
	for i, p := range nodes {
		p.markerDue = false
		if ops[i].OK {
			p.marked, p.count = time.Now(), g.count
		}
	}
}
