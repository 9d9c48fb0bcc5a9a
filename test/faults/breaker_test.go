package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	inside "github.com/lamina/lamina/internal/instance"
)

// recovery is how soon after the backend's return the cache uses it again.
const recovery = 3 * time.Second

func TestOnlyTheFirstReadsOfAnOutageWait(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.wire.silence()
		if took := timed(func() { s.x.want(1, 0) }); took != budget {
			t.Errorf("the first read took %v; want %v", took, budget)
		}
		for range 300 {
			if took := timed(func() { s.x.want(s.src.cold(), 0) }); took != 0 {
				t.Fatalf("a later read took %v", took)
			}
			time.Sleep(33 * time.Millisecond)
		}
	})
}

func TestOutageEntryIsKeptForMaxStaleness(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		for range 100 {
			s.x.want(1, 0)
			time.Sleep(maxStaleness / 50)
		}
		if loads := s.src.loadsOf(1); loads != 2 {
			t.Errorf("%d loads in twice MaxStaleness; want 2", loads)
		}
	})
}

func TestSlowBackendCostsOneBudget(t *testing.T) {
	for _, ms := range []int{10, 60, 100, 200, 249, 400} {
		trip := time.Duration(ms) * time.Millisecond
		t.Run(trip.String(), func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				tagged := s.x.define(cache.Spec[int, int]{Name: "tagged", Load: func(ctx context.Context, id int) (int, error) {
					cache.Tag(ctx, fmt.Sprint("tag-", id))
					return 0, nil
				}})
				s.wire.set(wireState{trip: trip})
				for name, read := range map[string]func(id int){
					"Get":             func(id int) { s.x.want(id, 0) },
					"Get, a late tag": func(id int) { wantValue(t.Context(), t, tagged, id, 0) },
					"Peek":            func(id int) { _, _, err := s.x.items.Peek(t.Context(), id); must(t, err) },
				} {
					for range 5 {
						if took := timed(func() { read(s.src.cold()) }); took > budget {
							t.Errorf("%s took %v", name, took)
						}
						elapse(700 * time.Millisecond)
					}
				}
			})
		})
	}
}

func TestBatchCostsOneBudget(t *testing.T) {
	for name, state := range map[string]wireState{"silent": {silent: true}, "slow": {trip: 60 * time.Millisecond}} {
		for _, loader := range []string{"Load", "LoadMany"} {
			t.Run(name+"/"+loader, func(t *testing.T) {
				simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
					spec := cache.Spec[int, int]{Name: "batch"}
					if loader == "LoadMany" {
						spec.LoadMany = func(_ context.Context, ids []int) (map[int]int, error) {
							values := map[int]int{}
							for _, id := range ids {
								values[id] = 0
							}
							return values, nil
						}
					}
					e := s.x.define(spec)
					s.wire.set(state)
					began := time.Now()
					values, err := e.GetMany(t.Context(), count(400))
					if took := time.Since(began); err != nil || len(values) != 400 || took > budget {
						t.Errorf("GetMany gave %d values and %v after %v", len(values), err, took)
					}
				})
			})
		}
	}
}

// count returns the ids from 0 to n-1.
func count(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	return ids
}

func TestTimeInTheLoaderIsNotBudget(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.wire.set(wireState{trip: 20 * time.Millisecond})
		s.src.slow(10 * time.Second)
		s.x.want(1, 0)
		s.y.want(1, 0)
		if loads := s.src.loadsOf(1); loads != 1 {
			t.Errorf("%d loads: the slow one was not stored", loads)
		}
	})
}

// hangOn returns a state in which round trips that hold the kind of operation get no answer.
func hangOn(kind backend.Kind) wireState {
	return wireState{do: func(ctx context.Context, ops []backend.Op, pass func()) {
		if has(ops, kind) {
			failAll(ops, hang(ctx, nil))
		} else {
			pass()
		}
	}}
}

func TestCallersDeadlineSurvivesAStalledBackend(t *testing.T) {
	for name, state := range map[string]wireState{
		"silent":              {silent: true},
		"slow":                {trip: 40 * time.Millisecond},
		"stalls at the claim": hangOn(backend.Add),
		"stalls at the store": hangOn(backend.Set),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				warm(s.x, s.y)
				s.wire.set(state)
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				wantValue(ctx, t, s.x.items, 1, 0)
			})
		})
	}
}

func TestCallerThatLeavesOpensNoBreaker(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.wire.set(wireState{trip: 20 * time.Millisecond})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		_, err := s.x.items.Get(ctx, 1)
		wantError(t, err, context.Canceled)

		s.y.want(2, 0)
		s.x.want(2, 0)
		if loads := s.src.loadsOf(2); loads != 1 {
			t.Errorf("%d loads: the next read skipped the backend", loads)
		}
	})
}

// A proxy answers pings itself, whatever has become of the server behind it.
func TestBreakerOpensWhenOnlyPingWorks(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"long deadlines": time.Hour, "short deadlines": 100 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				warm(s.x, s.y)
				s.wire.set(wireState{do: func(ctx context.Context, ops []backend.Op, _ func()) { failAll(ops, hang(ctx, nil)) }})
				var waited time.Duration
				for range 100 {
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					waited += timed(func() { wantValue(ctx, t, s.x.items, s.src.cold(), 0) })
					cancel()
					time.Sleep(100 * time.Millisecond)
				}
				if waited > budget {
					t.Errorf("100 reads waited %v in all", waited)
				}
				s.x.wantLogged(saysDown, 1)
				if s.x.Health(t.Context()) == nil {
					t.Error("Health is nil")
				}
			})
		})
	}
}

func TestEachChangeOfStateIsLoggedOnce(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		for outages := 1; outages <= 2; outages++ {
			s.wire.silence()
			for id := range 200 {
				s.x.get(id)
				s.x.change(id, cache.ErrQueued)
				time.Sleep(300 * time.Millisecond)
			}
			s.x.wantLogged(saysBack, outages-1)
			s.wire.heal()
			elapse(time.Minute)
			for _, part := range []string{saysDown, saysQueued, saysBack, saysDelivered} {
				s.x.wantLogged(part, outages)
			}
			s.x.wantLogged("\n", 4*outages)
		}
	})
}

func TestRefusalsAreLoggedOnceAMinute(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.wire.set(wireState{do: func(_ context.Context, ops []backend.Op, _ func()) { failAll(ops, errRefused) }})
		for range 90 {
			s.x.want(s.src.cold(), 0)
			time.Sleep(time.Second)
		}
		s.x.wantLogged("not now", 2)
	})
}

// The backend returns at each point of the heartbeat's cycle, and nobody calls the cache.
func TestRecoveryNeedsNoCall(t *testing.T) {
	for _, staleness := range []time.Duration{100 * time.Millisecond, maxStaleness, time.Hour} {
		simulate(t, cache.Config{MaxStaleness: staleness}, func(t *testing.T, s *sim) {
			for i := range 20 {
				id := warm(s.x, s.y)
				s.outage()
				s.x.change(id, cache.ErrQueued)
				elapse(10*time.Second + time.Duration(i)*50*time.Millisecond)
				s.wire.heal()
				elapse(recovery)
				if stats := s.x.Stats(); stats.BreakerOpen || stats.QueueLength != 0 {
					t.Fatalf("after %v the breaker is open: %t, and %d are queued", recovery, stats.BreakerOpen, stats.QueueLength)
				}
				s.y.want(id, 1)
			}
		})
	}
}

func TestRecoveryOnALinkThatNeedsMostOfTheBudget(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.outage()
		s.wire.set(wireState{trip: budget * 4 / 5})
		elapse(recovery)
		s.x.change(1, nil)
	})
}

// To the process, its own pause looks like calls that all time out at once.
func TestPauseIsNotAnOutage(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		resumed, resume := gate(t)
		s.wire.set(wireState{
			do:   func(_ context.Context, _ []backend.Op, pass func()) { <-resumed; pass() },
			ping: func(_ context.Context, pass func() error) error { <-resumed; return pass() },
		})
		var readers sync.WaitGroup
		for id := range 50 {
			readers.Go(func() {
				if _, err := s.x.items.Get(t.Context(), id); err != nil {
					t.Error(err)
				}
			})
		}
		elapse(time.Minute)
		resume()
		readers.Wait()
		synctest.Wait()

		s.x.want(100, 0)
		s.y.want(100, 0)
		if loads := s.src.loadsOf(100); loads != 1 {
			t.Errorf("%d loads: the first read after the pause skipped the backend", loads)
		}
		s.x.wantLogged("\n", 0)
	})
}

// x holds a lease, and ends its load while one refused delete keeps it off the backend.
func TestLeaseIsGivenUpAfterABlip(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		s.src.slow(100 * time.Millisecond)
		var load sync.WaitGroup
		load.Go(func() { _, _ = s.x.items.Get(t.Context(), 1) })
		synctest.Wait()
		s.src.slow(0)
		s.wire.set(refusingDeletes)
		s.x.change(2, cache.ErrQueued)
		load.Wait()
		if took := timed(func() { s.y.want(1, 0) }); took > budget {
			t.Errorf("y waited %v for a load that had ended", took)
		}
	})
}

// x's budget ends after its request for the lease has arrived, and before the reply has.
func TestLeaseIsGivenUpWhenItsReplyIsLate(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		s.wire.set(wireState{trip: 150 * time.Millisecond})
		s.x.want(1, 0)
		if took := timed(func() { s.y.want(1, 0) }); took > budget {
			t.Errorf("y waited %v for a load that had ended", took)
		}
	})
}

func TestIdleInstanceSendsOneHeartbeatASecond(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		warm(s.x, s.y)
		calls, pings := s.wire.calls.Load(), s.wire.pings.Load()
		elapse(time.Hour)
		if calls, pings = s.wire.calls.Load()-calls, s.wire.pings.Load()-pings; calls != 0 || pings != 3600 {
			t.Errorf("%d calls and %d pings in an hour; want 0 and 3600", calls, pings)
		}
	})
}

// The copy is from an outage that is over, so nothing can confirm it. It has nothing to do with the blind watcher.
func TestBlindWatcherExcusesNoOtherEntitysCopy(t *testing.T) {
	errSource := errors.New("the source is down")
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		spec := cache.Spec[int, int]{Name: "lenient", TTL: time.Minute, StaleIfError: time.Hour}
		lenient, onY := s.x.define(spec), s.y.define(spec)
		s.outage()
		wantValue(t.Context(), t, lenient, 1, 0)
		s.src.write(1)
		must(t, onY.Invalidate(t.Context(), 1))
		s.wire.heal()
		elapse(recovery + maxStaleness)

		inside.Of(s.x.Cache).Mirror.NewSight("db")
		s.src.fail(errSource)
		_, err := lenient.Get(t.Context(), 1)
		wantError(t, err, errSource)
	})
}

func TestStaleIfErrorWhenBackendAndLoaderFail(t *testing.T) {
	errSource := errors.New("the database is down")
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		spec := cache.Spec[int, int]{Name: "lenient", TTL: time.Minute, StaleIfError: time.Hour}
		lenient, onY := s.x.define(spec), s.y.define(spec)
		spec.Name, spec.AlwaysCheck = "strict", true
		strict := s.x.define(spec)
		const kept, droppedHere, pushed = 1, 2, 3
		for _, e := range []*cache.Entity[int, int]{lenient, strict, s.x.items} {
			_, err := e.GetMany(t.Context(), []int{kept, droppedHere, pushed})
			must(t, err)
		}
		wantFailure := func(e *cache.Entity[int, int], id int) {
			t.Helper()
			_, err := e.Get(t.Context(), id)
			wantError(t, err, errSource)
		}

		must(t, onY.Invalidate(t.Context(), pushed))
		s.outage()
		s.src.fail(errSource)
		wantError(t, lenient.Invalidate(t.Context(), droppedHere), cache.ErrQueued)
		for _, wait := range []time.Duration{maxStaleness, 10 * time.Minute} { // fresh, and then expired
			elapse(wait)
			wantValue(t.Context(), t, lenient, kept, 0)
			wantFailure(lenient, droppedHere)
			wantFailure(lenient, pushed)
			wantFailure(strict, kept)
			wantFailure(s.x.items, kept)
		}

		// Once the backend can say that the copy was invalidated, it no longer stands in.
		must(t, onY.Invalidate(t.Context(), kept))
		s.wire.heal()
		elapse(recovery)
		wantFailure(lenient, kept)
	})
}
