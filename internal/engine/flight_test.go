package engine

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// A timer may wake a flight just as its leader finishes. The leader then closes its session, which
// a newcomer would read through the flight, so neither call may return while the flight can be found.
func TestNoWakeReturnsWhileTheFlightCanBeBoarded(t *testing.T) {
	table := new(Table[int, string])
	f := &flight[int, string]{table: table, shared: true}
	shard := table.shard(f.hash)
	shard.active = map[uint64]*flight[int, string]{f.hash: f}

	const callers = 2
	var returned atomic.Int32
	var wakes sync.WaitGroup
	shard.mu.Lock()
	for range callers {
		wakes.Go(func() {
			f.wake(retry)
			returned.Add(1)
		})
	}
	for returned.Load() == 0 && waitingForLocks() < callers {
		runtime.Gosched()
	}
	if returned.Load() != 0 {
		t.Error("a wake returned while the flight was still in its shard")
	}
	shard.mu.Unlock()
	wakes.Wait()
	if len(shard.active) != 0 {
		t.Error("the flight stayed in its shard")
	}
}

func waitingForLocks() int {
	stacks := make([]byte, 1<<16)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("[sync.Mutex.Lock"))
}
