package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/layer/generation"
)

// This file keeps a load that reads other entries from waiting, in the end, for itself.

// maxDepth limits how deeply loads nest.
const maxDepth = 256

var (
	errSelfWait = errors.New("the load would wait on itself; a loader may not read, directly or not, the entry that it is loading")
	errTooDeep  = fmt.Errorf("loads are nested over %d deep", maxDepth)
)

// within reports whether the load, or one around it, is of entity e.
func (a *activeLoad) within(e *entity) bool {
	for a != nil && a.entity != e {
		a = a.parent
	}
	return a != nil
}

// mayRead says whether the loader may read the entry of e with the given hash. If that is one of several
// that this load or one around it is loading, inBatch is true, and the read needs a load of its own.
func (a *activeLoad) mayRead(e *entity, hash uint64) (inBatch bool, err error) {
	if a != nil && a.depth+1 >= maxDepth {
		return false, errTooDeep
	}
	var inner []uint64
	for ; a != nil && !a.closed.Load(); a = a.parent {
		if _, found := slices.BinarySearch(a.hashes, hash); found && a.entity == e {
			if len(a.hashes) == 1 || slices.Equal(a.hashes, inner) {
				return false, errSelfWait
			}
			inner = a.hashes
		}
	}
	return inner != nil, nil
}

// loadBy returns until when the callers of this load, and of those around it, can wait for another process's load.
func (a *activeLoad) loadBy() time.Duration {
	by := generation.Forever
	for ; a != nil; a = a.parent {
		if a.flight != nil {
			by = min(by, time.Duration(a.flight.loadBy.Load()))
		}
	}
	return by
}

// longestWait returns how long the loader's read of e may wait for another process's load. Inside a
// batch, that load may be waiting for one of the batch's leases, although no entry needs itself.
func (a *activeLoad) longestWait(e *entity) time.Duration {
	longest := generation.Forever / 2
	for ; a != nil; a = a.parent {
		switch {
		case len(a.hashes) == 1:
		case a.entity == e:
			return 0
		default:
			longest = time.Second // it takes two entities that read each other, which is rare
		}
	}
	return longest
}

// waitsMu guards the graph of which loads wait for which flights. There is one for the process,
// because a cycle can pass through several caches. Only a loader that joins another's flight takes it.
var waitsMu sync.Mutex

// startWaiting records that the load waits for f, and so do those around it.
// It returns false if f's load is waiting for one of them.
func (a *activeLoad) startWaiting(f *flightState) bool {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	awaited := make(map[*activeLoad]bool)
	var visit func(*activeLoad)
	visit = func(l *activeLoad) {
		if l != nil && !awaited[l] && !l.closed.Load() {
			awaited[l] = true
			for next := range l.waitingFor {
				visit(next.load.Load())
			}
		}
	}
	visit(f.load.Load())
	for l := a; l != nil; l = l.parent {
		if awaited[l] {
			return false
		}
	}
	for l := a; l != nil; l = l.parent {
		if l.waitingFor == nil {
			l.waitingFor = make(map[*flightState]int)
		}
		l.waitingFor[f]++
	}
	return true
}

func (a *activeLoad) stopWaiting(f *flightState) {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	for l := a; l != nil; l = l.parent {
		if l.waitingFor[f]--; l.waitingFor[f] == 0 {
			delete(l.waitingFor, f)
		}
	}
}
