package remote

import (
	"context"
	"testing"
	"time"
)

const lag = 8 * time.Second

func (r rig) drainWithin(limit time.Duration) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), limit)
	defer cancel()
	start := time.Now()
	err = r.Drain(ctx)
	return time.Since(start), err
}

func TestDrainWaitsForTheLastRepeat(t *testing.T) {
	simulate(t, lag, func(r rig) {
		r.invalidate(nil, onA)
		elapse(lag / 2)
		r.invalidate(nil, onB)
		_, err := r.drainWithin(lag - 1)
		r.wantError("an early Drain", err, ErrQueued)
		r.wantError("an early Drain", err, context.DeadlineExceeded)
		r.wantDeleted(onA, onB, onA)

		took, err := r.drainWithin(time.Hour)
		r.wantError("Drain", err, nil)
		if r.wantDeleted(onA, onB, onA, onB); took > lag/repeatSteps+time.Second {
			t.Errorf("Drain took %v more", took)
		}
	})
}

func TestNoRepeatComesBeforeReplicaLag(t *testing.T) {
	simulate(t, lag, func(r rig) {
		r.invalidate(nil, onA)
		elapse(lag / repeatSteps)
		r.invalidate(nil, onA) // the last moment at which it shares the first one's repeat
		elapse(1)
		r.invalidate(nil, onB)
		elapse(lag - 2)
		r.wantDeleted(onA, onA, onB)
		elapse(1)
		r.wantDeleted(onA, onA, onB, onA)
		elapse(10 * lag)
		r.wantDeleted(onA, onA, onB, onA, onB)
	})
}

func TestRepeatThatMeetsAnOutageIsQueued(t *testing.T) {
	simulate(t, lag, func(r rig) {
		r.invalidate(nil, onA)
		r.kill("a")
		_, err := r.drainWithin(3 * lag)
		r.wantError("Drain in the outage", err, ErrQueued)
		r.revive()
		_, err = r.drainWithin(time.Hour)
		r.wantError("Drain", err, nil)
		r.wantDeleted(onA, onA)
	})
}

func TestCloseWaitsOnlyBrieflyForARepeat(t *testing.T) {
	for before, want := range map[time.Duration]error{time.Second: ErrQueued, lag - time.Second: nil} {
		simulate(t, lag, func(r rig) {
			start := time.Now()
			r.invalidate(nil, onA)
			elapse(before)
			r.wantError("Close", r.close(), want)
			if r.wantDeleted(onA, onA); want == nil && time.Since(start) < lag {
				t.Errorf("the repeat came after %v", time.Since(start))
			}
			r.invalidate(ErrClosed, onB)
		})
	}
}

func TestInvalidateOnceIsNotRepeated(t *testing.T) {
	simulate(t, lag, func(r rig) {
		r.wantError("InvalidateOnce", r.InvalidateOnce(r.t.Context(), r, []string{onA}), nil)
		elapse(2 * lag)
		r.wantDeleted(onA)
	})
}

func TestDrainWaitsForTheBackendsReplicasToConfirmTheRepeat(t *testing.T) {
	simulate(t, lag, func(r rig) {
		progress := func(offset, confirmed int64) {
			r.store.set(func(s *storeState) {
				s.primary.Followed, s.primary.Replicas, s.primary.Offset, s.primary.Confirmed = true, 1, offset, confirmed
				s.epoch++
			})
		}
		progress(100, 100)
		r.invalidate(nil, onA)
		elapse(lag)
		progress(200, 100) // the repeat is yet to come
		_, err := r.drainWithin(time.Hour)
		r.wantError("Drain with a replica behind", err, ErrNotReplicated)
		progress(200, 200)
		_, err = r.drainWithin(time.Hour)
		r.wantError("Drain", err, nil)
	})
}

// The primary had no replica when it was last asked, but may have got one since, which may be promoted.
func TestDrainFailsIfThePrimaryIsLostBeforeItIsAskedForItsReplicas(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.invalidate(nil, onA)
		r.kill("a")
		_, err := r.drainWithin(time.Hour)
		r.wantError("Drain in the outage", err, ErrNotReplicated)
		r.revive()
		_, err = r.drainWithin(time.Hour)
		r.wantError("Drain", err, nil)

		r.kill("a")
		_, err = r.drainWithin(time.Hour)
		r.wantError("Drain in a later outage", err, nil)
	})
}

func TestOnlyDrainWaitsForALostPrimaryThatHadNoReplica(t *testing.T) {
	simulate(t, 0, func(r rig) {
		r.invalidate(nil, onA)
		r.kill("a")
		start := time.Now()
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
		defer cancel()
		r.wantError("AwaitReplication", r.AwaitReplication(ctx), nil)
		r.wantError("Close", r.close(), nil)
		if took := time.Since(start); took > 0 {
			t.Errorf("they took %v", took)
		}
	})
}
