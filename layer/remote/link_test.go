package remote

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/generation"
)

func TestEachCauseOfGoingRoundTheBackendIsCountedAndLoggedOnce(t *testing.T) {
	const reads = 5
	refuse := func(r rig) {
		r.store.set(func(s *storeState) { s.refusal = fmt.Errorf("NOPERM: %w", backend.ErrRefused) })
	}
	for name, c := range map[string]struct {
		begin func(rig)
		want  WithoutBackend
		says  string
	}{
		"a dead node": {func(r rig) { r.kill("a") }, WithoutBackend{Unreachable: reads}, "part of the backend is down"},
		"a refusal":   {refuse, WithoutBackend{Refused: reads}, "refused a command"},
		"a queued delete": {
			func(r rig) { refuse(r); r.invalidate(ErrQueued, onA) }, WithoutBackend{Queued: reads}, "being queued",
		},
		"a failover": {func(r rig) {
			r.store.set(func(s *storeState) { s.primary, s.epoch = backend.Primary{Process: "2", Stream: "B", Parent: "A"}, 1 })
			elapse(time.Second)
		}, WithoutBackend{Failover: reads}, `may have failed over; recent invalidations are sent again" node=a`},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 0, func(r rig) {
				c.begin(r)
				for range reads {
					if r.read(onA) {
						t.Error("a read was answered")
					}
					elapse(100 * time.Millisecond)
				}
				if got := r.Status().WithoutBackend; got != c.want || r.logged(c.says) != 1 {
					t.Errorf("counted %+v, and logged %q %d times; want %+v, and once", got, c.says, r.logged(c.says), c.want)
				}
			})
		})
	}
}

func TestSlowCallIsCountedAndLoggedButIsNoOutage(t *testing.T) {
	simulate(t, 0, func(r rig) {
		for range 3 {
			r.store.set(func(s *storeState) { s.delay = 2 * timeout })
			time.AfterFunc(timeout/2, func() { r.store.set(func(s *storeState) { s.delay = 0 }) })
			if r.read(onA) {
				t.Error("a read waited for longer than its budget")
			}
			if elapse(time.Millisecond); !r.read(onA) {
				t.Error("the next read did not use the backend")
			}
		}
		if got := r.Status(); got.WithoutBackend != (WithoutBackend{Timeout: 3}) || r.logged("the backend was slow") != 1 || r.logged("is down") != 0 {
			t.Errorf("the status is %+v, and the log:\n%s", got, &r.store.log)
		}
	})
}

func TestDeadNodeAndItsQueueLeaveTheOtherNodeInUse(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.kill("a")
		r.invalidate(ErrQueued, onA)
		r.invalidate(nil, onB)
		ops := []backend.Op{{Kind: backend.Watch, Key: onA}, {Kind: backend.Watch, Key: onB}}
		if !r.SendPart(r.t.Context(), new(Budget), r, StepLookup, ops) || !errors.Is(ops[0].Err, ErrSkipped) || ops[1].Err != nil {
			t.Errorf("a batch over both nodes gave %+v", ops)
		}
		if nodes := r.Nodes(); nodes[0].Health != "down" || !errors.Is(nodes[0].Cause, errDead) || nodes[1].Health != "up" {
			t.Errorf("the nodes are %+v", nodes)
		}
		r.revive()
		elapse(time.Second)
		if r.wantDeleted(onB, onA); !r.read(onA) {
			t.Error("the node is not read after its return")
		}
	})
}

func TestOrdering4QueuedWideDeleteKeepsWhatItCoversOffLiveNodes(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.kill("b")
		r.invalidate(ErrQueued, "shop:gen:entity:item")
		if r.read(onA) || !r.read("shop:gen:record:other:a") {
			t.Error("want the records of that entity left unread, and no others")
		}
	})
}

// The read has the wide generations from the mirror, and the record's own is never deleted.
func TestOrdering4ReadThatBeganBeforeAFoldedReplayDoesNotUseTheBackendAfterIt(t *testing.T) {
	for name, c := range map[string]struct {
		others string // the start of the keys that fill the queue
		n      int
		folds  bool
	}{
		"no fold":          {"shop:gen:record:item:", 10, false},
		"into the entity":  {"shop:gen:record:item:", maxQueued, true},
		"into the service": {"shop:gen:tag:", maxQueued, true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 0, func(r rig) {
				keys := []string{onA}
				for i := range c.n {
					keys = append(keys, fmt.Sprint(c.others, i))
				}
				r.store.set(func(s *storeState) { s.refusal = backend.ErrRefused })
				r.invalidate(ErrQueued, keys...)
				budget := r.NewBudget(0)
				r.store.set(func(s *storeState) { s.refusal = nil })
				r.wantError("Drain", r.Drain(r.t.Context()), nil)

				sent := r.Send(r.t.Context(), &budget, r, StepLookup, []backend.Op{{Kind: backend.Watch, Key: onA}})
				if sent == c.folds || !r.read(onA) {
					t.Errorf("the earlier read used the backend: %v; a new one: %v", sent, r.read(onA))
				}
			})
		})
	}
}

func TestOrdering5TagsGenerationIsDeletedFirst(t *testing.T) {
	const tag = "shop:gen:tag:a"
	simulate(t, 0, func(r rig) {
		r.kill("b") // which holds gen:tags
		r.invalidate(ErrQueued, tag, onA)
		r.wantDeleted(onA)
		r.revive()
		r.wantError("Drain", r.Drain(r.t.Context()), nil)
		r.wantDeleted(onA, "shop:gen:tags", tag)
	})
}

func TestBudgetCoversAllRoundTripsOfARead(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.store.set(func(s *storeState) { s.delay = timeout * 2 / 5 })
		var b Budget
		start, answered := time.Now(), 0
		for range 4 {
			if r.Send(r.t.Context(), &b, r, StepLookup, []backend.Op{{Kind: backend.Get, Key: onA}}) {
				answered++
			}
		}
		if took := time.Since(start); answered != 2 || took != timeout || !b.Ended() || r.Outage(&b) {
			t.Errorf("%d round trips were answered in %v, and the budget is %+v", answered, took, b)
		}
	})
}

func TestNodeThatAnswersOnlyHeartbeatsIsNotFloodedWithDeletes(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.store.set(func(s *storeState) { s.deletesFail = true })
		r.invalidate(ErrQueued, onA)
		elapse(time.Second)
		if tries := r.store.state().failedDeletes; tries < 2 || tries > 50 {
			t.Errorf("the delete was tried %d times in a second", tries)
		}
	})
}

func TestReadThatBeganBeforeARecoveryDoesNotUseTheBackendAfterIt(t *testing.T) {
	simulate(t, 0, func(r rig) {
		budget := r.NewBudget(0)
		send := func(key string) bool {
			return r.Send(r.t.Context(), &budget, r, StepLookup, []backend.Op{{Kind: backend.Watch, Key: key}})
		}
		if !send("shop:gen:all") {
			t.Fatal("a healthy backend was skipped")
		}
		r.store.set(func(s *storeState) {
			s.primary, s.epoch = backend.Primary{Process: "2", Stream: "B", Restored: true}, 1
		})
		elapse(5 * time.Second)
		if !r.read(onA) || send(onA) {
			t.Error("want a new read to use the backend, and the earlier one to skip it")
		}
	})
}

func TestRecoveryThatAnOutageInterruptsStillEndsEarlierReads(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.store.set(func(s *storeState) { s.primary, s.epoch = backend.Primary{Process: "2", Stream: "B", Parent: "A"}, 1 })
		elapse(time.Second)
		r.kill("a")
		elapse(time.Second) // the other node's recovery is over
		budget := r.NewBudget(0)
		r.revive()
		elapse(time.Second)
		ops := []backend.Op{{Kind: backend.Watch, Key: onA}}
		if !r.read(onA) || r.Send(r.t.Context(), &budget, r, StepLookup, ops) {
			t.Error("want a new read to use the backend, and the earlier one to skip it")
		}
	})
}

// The key's slot is moving, so its owner is up, and another node answers.
func TestReadThatIsSentOnGoesByTheNodeThatRanIt(t *testing.T) {
	simulate(t, 0, func(r rig) {
		wantRead := func(node, state string, want bool) {
			t.Helper()
			r.store.set(func(s *storeState) { s.sentOnTo = node })
			if got := r.read(onA); got != want {
				t.Errorf("a read that was run by a node that is %s counts: %v", state, got)
			}
		}
		wantRead("b", "up", true)
		wantRead("c", "not listed", false)
		r.store.set(func(s *storeState) {
			s.primaryOfB = &backend.Primary{Process: "2", Stream: "B", Parent: "A"}
			s.epoch++
		})
		elapse(time.Second)
		wantRead("", "the key's owner", true)
		wantRead("b", "recovering", false)
		elapse(2 * time.Second)
		wantRead("b", "recovered", true)
	})
}

func TestCatchUpEndsTrustOnceInAnOutage(t *testing.T) {
	for name, failing := range map[string]backend.NodeErrors{
		"one node":  {"a": errDead},
		"all nodes": {"a": errDead, "b": errDead},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 0, func(r rig) {
				// survives reports whether a result that was just loaded without the backend outlives a CatchUp.
				survives := func(want error) bool {
					loaded := generation.Basis{Proof: generation.ByTick, Began: r.mirror.Tick(), SeenUntil: generation.Forever}
					r.wantError("CatchUp", r.CatchUp(r.t.Context()), want)
					verdict, _ := r.mirror.Judge(&loaded, r.mirror.Now(), nil)
					return verdict == generation.Valid
				}
				for outage := range 2 {
					r.store.set(func(s *storeState) { s.failing = failing })
					for call := range 4 {
						if got := survives(ErrQueued); got != (call > 0) {
							t.Errorf("outage %d, call %d: the result survived: %v", outage, call, got)
						}
						elapse(time.Second)
					}
					r.revive()
					elapse(time.Second)
				}
				if survives(nil) {
					t.Error("a result from the outage survived a CatchUp after it")
				}
			})
		})
	}
}
