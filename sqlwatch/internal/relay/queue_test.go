package relay

import (
	"testing"
	"testing/synctest"
	"time"
)

// Sync's own signal may have been spent on earlier deliveries, while this one was still in another queue.
func TestAnAwaitedDeliveryEndsTheGathering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for awaited, want := range map[bool]time.Duration{false: removeEvery, true: 0} {
			q := newQueue()
			d := new(delivery)
			d.awaited.Store(awaited)
			q.add(d)
			start := time.Now()
			q.gather(t.Context(), removeEvery)
			if waited := time.Since(start); waited != want {
				t.Errorf("awaited: %t; the queue gathered for %v, want %v", awaited, waited, want)
			}
		}
	})
}
