package instance

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/layer/generation"
)

// This file keeps a load that reads other entries from waiting, in the end, for itself.

// maxDepth limits how deeply loads nest.
const maxDepth = 256

var (
	errSelfWait = errors.New("the load would wait on itself; " +
		"a loader may not read, directly or not, the entry that it is loading")
	errTooDeep = fmt.Errorf("loads are nested over %d deep", maxDepth)
)

// A Flight is the part of a shared lookup and load that the runs around and inside it look at.
type Flight struct {
	Run atomic.Pointer[Run] // set once it has a turn and a lease
	// LoadBy is when it stops waiting for another process's lease. Callers that join may lower it.
	LoadBy atomic.Int64
}

// Within reports whether the load, or one around it, is of entity e.
func (r *Run) Within(e *Entity) bool {
	for r != nil && r.entity != e {
		r = r.parent
	}
	return r != nil
}

// MayRead says whether the loader may read the entry of e with the given hash. If that is one of several
// that this load or one around it is loading, inBatch is true, and the read needs a load of its own.
func (r *Run) MayRead(e *Entity, hash uint64) (inBatch bool, err error) {
	if r != nil && r.depth+1 >= maxDepth {
		return false, errTooDeep
	}
	var inner []uint64
	for ; r != nil && !r.ended.Load(); r = r.parent {
		if _, found := slices.BinarySearch(r.setting.Hashes, hash); found && r.entity == e {
			if len(r.setting.Hashes) == 1 || slices.Equal(r.setting.Hashes, inner) {
				return false, errSelfWait
			}
			inner = r.setting.Hashes
		}
	}
	return inner != nil, nil
}

// LoadBy returns until when the callers of this load, and of those around it, can wait for another process's load.
func (r *Run) LoadBy() time.Duration {
	by := generation.Forever
	for ; r != nil; r = r.parent {
		if r.setting.Flight != nil {
			by = min(by, time.Duration(r.setting.Flight.LoadBy.Load()))
		}
	}
	return by
}

// LongestWait returns how long the loader's read of e may wait for another process's load. Inside a
// batch, that load may be waiting for one of the batch's leases, although no entry needs itself.
func (r *Run) LongestWait(e *Entity) time.Duration {
	longest := generation.Forever / 2
	for ; r != nil; r = r.parent {
		switch {
		case len(r.setting.Hashes) == 1:
		case r.entity == e:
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

// StartWaiting records that the load waits for f, and so do those around it.
// It returns false if f's load is waiting for one of them.
func (r *Run) StartWaiting(f *Flight) bool {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	awaited := make(map[*Run]bool)
	var visit func(*Run)
	visit = func(l *Run) {
		if l != nil && !awaited[l] && !l.ended.Load() {
			awaited[l] = true
			for next := range l.waitingFor {
				visit(next.Run.Load())
			}
		}
	}
	visit(f.Run.Load())
	for l := r; l != nil; l = l.parent {
		if awaited[l] {
			return false
		}
	}
	for l := r; l != nil; l = l.parent {
		if l.waitingFor == nil {
			l.waitingFor = make(map[*Flight]int)
		}
		l.waitingFor[f]++
	}
	return true
}

// StopWaiting undoes StartWaiting.
func (r *Run) StopWaiting(f *Flight) {
	waitsMu.Lock()
	defer waitsMu.Unlock()
	for l := r; l != nil; l = l.parent {
		l.waitingFor[f]--
		if l.waitingFor[f] == 0 {
			delete(l.waitingFor, f)
		}
	}
}
