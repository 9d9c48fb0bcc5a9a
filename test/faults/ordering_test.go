package faults

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// gate returns a channel, and a function that closes it. The test's end closes it too.
func gate(t *testing.T) (<-chan struct{}, func()) {
	ch := make(chan struct{})
	open := sync.OnceFunc(func() { close(ch) })
	t.Cleanup(open)
	return ch, open
}

// An interrupted context runs a function when it is first asked for its deadline.
type interrupted struct {
	context.Context
	interrupt func()
}

func (c interrupted) Deadline() (time.Time, bool) {
	c.interrupt()
	return c.Context.Deadline()
}

// An invalidation is queued while a read is getting its round trip ready.
func TestOrdering2TickComesBeforeAskingForTheBackend(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.y.want(1, 0)
		s.wire.set(refusingDeletes)
		_, err := s.x.items.Get(interrupted{t.Context(), sync.OnceFunc(func() { s.x.change(1, cache.ErrQueued) })}, 1)
		must(t, err)
		s.x.want(1, 1)
	})
}

// The queue has folded, so the record's generation stays as it was. The entity's push is late.
func TestOrdering3ReplayChangesTheCountersOfFoldedKeys(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		wantError(t, s.x.items.Invalidate(t.Context(), count(maxQueued)...), cache.ErrQueued)
		synctest.Wait()
		s.wire.set(wireState{deaf: true})
		s.x.drain()
		s.x.want(id, 1)
	})
}

// The backend answers reads, so the breaker stays closed, but it still holds the old entry.
func TestOrdering4QueuedDeleteKeepsReadsOffTheBackend(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		synctest.Wait()
		s.x.want(id, 1)
		elapse(2 * maxStaleness)
		s.x.want(id, 1)
	})
}

// The key has left the queue, but its delete has not reached the backend.
func TestOrdering4ReplayUnderWayKeepsReadsOffTheBackend(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Minute}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		released, release := gate(t)
		s.wire.set(onDeletes(func(_ []backend.Op, pass func()) { <-released; pass() }))
		elapse(time.Second)

		s.x.want(id, 1)
		release()
		s.x.drain()
		s.y.want(id, 1)
	})
}

// The replayed delete runs, and its reply is late. y loads revision 1. x writes revision 2, and
// queues the same key. The late reply must not count for that invalidation too.
func TestOrdering4InvalidationDuringReplayGetsItsOwnDelete(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Minute}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		released, release := gate(t)
		s.wire.set(onDeletes(func(_ []backend.Op, pass func()) { pass(); <-released }))
		elapse(time.Second)
		s.y.want(id, 1)

		s.wire.set(refusingDeletes)
		s.x.change(id, cache.ErrQueued)
		s.wire.heal()
		release()
		s.x.drain()
		s.y.want(id, 2)
		s.x.want(id, 2)
	})
}

func TestOrdering4FailedReplayPutsTheKeyBack(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.wire.silence()
		s.x.change(id, cache.ErrQueued)
		elapse(time.Minute)
		s.wire.heal()
		s.x.drain()
		s.y.want(id, 1)
	})
}

// The item's load fails in an outage, and a copy that nothing can vouch for stands in.
func TestOrdering7ParentOfAnUnsureCopyIsUnverified(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		lenient := s.x.define(cache.Spec[int, int]{Name: "lenient", StaleIfError: time.Hour})
		pages := s.x.define(cache.Spec[int, int]{Name: "page", Load: lenient.Get})
		wantValue(t.Context(), t, lenient, 1, 0)
		s.outage()
		elapse(maxStaleness)
		s.src.fail(errors.New("the database is down"))
		wantValue(t.Context(), t, pages, 1, 0)
		if got := s.x.Stats().Entities["page"].NotStored; got != (cache.NotStored{Unverified: 1}) {
			t.Errorf("the page was counted as %+v", got)
		}
	})
}

// The heartbeat hangs without failing, so only its age can stop the local hits.
func TestOrdering9LocalHitNeedsARecentHeartbeat(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Hour}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		elapse(2 * maxStaleness)
		calls := s.wire.calls.Load()
		s.x.want(id, 0)
		if s.wire.calls.Load() != calls {
			t.Fatal("with heartbeats answered, a local hit asked the backend")
		}

		s.wire.set(wireState{deaf: true, ping: hang})
		s.y.change(id, nil)
		s.x.want(id, 0) // the push was dropped
		elapse(maxStaleness)
		s.x.want(id, 1)
	})
}

// The server answers a heartbeat. y invalidates, and the push is dropped. The answer arrives four
// seconds late, and says nothing of those seconds.
func TestOrdering9HeartbeatCountsFromWhenItWasSent(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Hour}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		answered, answer := gate(t)
		s.wire.set(wireState{ping: func(_ context.Context, pass func() error) error {
			err := pass()
			answer()
			time.Sleep(4 * time.Second)
			return err
		}})
		<-answered
		s.wire.set(wireState{deaf: true, ping: hang})
		s.y.change(id, nil)
		elapse(maxStaleness)
		s.x.want(id, 1)
	})
}

// The same for a read, whose answer arrives four seconds late.
func TestOrdering9ReadCountsFromWhenItWasSent(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Hour}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.y.want(1, 0)
		s.wire.set(wireState{deaf: true, ping: hang, do: func(_ context.Context, _ []backend.Op, pass func()) {
			pass()
			s.wire.set(wireState{deaf: true, ping: hang})
			s.y.change(1, nil)
			time.Sleep(4 * time.Second)
		}})
		s.x.want(1, 0)
		elapse(maxStaleness - 4*time.Second)
		s.x.want(1, 1)
	})
}

// After a pause a reader may run before the heartbeat's goroutine, and before pushes are handled.
func TestOrdering9ReaderWakesFirstAfterAPause(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		woken, _ := gate(t)
		s.wire.set(wireState{deaf: true, ping: func(_ context.Context, pass func() error) error { <-woken; return pass() }})
		s.y.change(id, nil)
		elapse(maxStaleness)
		s.x.want(id, 1)
	})
}

// x has no local copy of the record, but would find the old entry under its cached gen:all.
func TestOrdering9CachedGenerationNeedsARecentHeartbeat(t *testing.T) {
	simulate(t, cache.Config{BackendTimeout: time.Hour}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.y.want(1, 0)
		s.wire.set(wireState{deaf: true, ping: hang})
		s.src.write(1)
		must(t, s.y.InvalidateAll(t.Context()))
		elapse(maxStaleness)
		s.x.want(1, 1)
	})
}

func TestOrdering9OutageEntryAgesFromTheStartOfItsLoad(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		s.src.slow(4 * time.Second)
		var load sync.WaitGroup
		load.Go(func() { _, _ = s.x.items.Get(t.Context(), 1) })
		synctest.Wait()
		s.src.slow(0)
		s.y.change(1, nil)
		load.Wait()

		s.x.want(1, 0) // kept, as P2 allows
		elapse(maxStaleness - 4*time.Second)
		s.x.want(1, 1)
	})
}

// A page that is loaded in an outage shows an item that was loaded four seconds before.
func TestOrdering9OutageEntryIsAsOldAsWhatItRead(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		pages := s.x.define(cache.Spec[int, int]{Name: "page", Load: s.x.items.Get})
		s.outage()
		s.x.want(1, 0)
		s.y.change(1, nil)
		elapse(4 * time.Second)
		wantValue(t.Context(), t, pages, 1, 0)
		elapse(maxStaleness - 4*time.Second)
		wantValue(t.Context(), t, pages, 1, 1)
	})
}

// Extending a generation ends x's watch. x then reads the same value without watching it, for a
// variant that it will not store. Heartbeats no longer vouch for the variant that it holds.
func TestOrdering9UnwatchedRereadDoesNotReviveTrust(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		locale := keyspace.NewDimension("locale", nil)
		spec := cache.Spec[int, int]{Name: "text", Vary: []*keyspace.Dimension{locale}, StoreOnSecondUse: true}
		onX, onY := s.x.define(spec), s.y.define(spec)
		de, fr := locale.With(t.Context(), "de"), locale.With(t.Context(), "fr")
		for range 3 {
			wantValue(de, t, onX, 1, 0)
		}
		extend := []backend.Op{{Kind: backend.Extend, Key: "shop:gen:record:text:1", TTL: 24 * time.Hour}}
		if s.store.Open().Do(t.Context(), extend); !extend[0].OK {
			t.Fatalf("the generation was not extended: %v", extend[0].Err)
		}
		wantValue(fr, t, onX, 1, 0)
		wantValue(de, t, onX, 1, 0)

		s.src.write(1)
		must(t, onY.Invalidate(t.Context(), 1))
		elapse(maxStaleness)
		wantValue(de, t, onX, 1, 1)
	})
}
