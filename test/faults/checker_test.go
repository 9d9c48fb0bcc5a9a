package faults

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
)

var (
	seed  = flag.Uint64("seed", 1, "seeds the workload and the order of the faults")
	seeds = flag.Uint64("seeds", 1, "how many seeds TestFaultsSimulated runs, from -seed up")
)

// play runs the workload, and the stage's faults in a random order, each at least once and until
// the time is up. Each round of faults follows a rush. After each fault it waits for recovery, and checks the history.
func play(t *testing.T, st *stage, seed uint64, f flaw, length time.Duration) tally {
	t.Helper()
	s := openShop(t, seed, f, st)
	s.awaitHealth(t, "the start")
	r := rand.New(rand.NewPCG(seed, 0))
	faults := 0
	for n := len(st.faults); (faults < n || s.now() < length) && s.breaches[f.breaks] == 0; faults++ {
		if faults%n == 0 {
			r.Shuffle(n, func(i, j int) { st.faults[i], st.faults[j] = st.faults[j], st.faults[i] })
			if faults > 0 {
				time.Sleep(leaseLife) // so that the rush counts for P11
			}
			s.crossReads(r)
			var scenes sync.WaitGroup
			if st.simulated { // these are judged only where time is exact
				stalled, hurried := coldRecord(r, "product"), coldRecord(r, flakyEntity)
				scenes.Go(func() { s.waitForAStalledLoad(stalled) })
				scenes.Go(func() { s.readInAHurry(t, hurried) })
			}
			s.rush(t, r)
			scenes.Wait()
			for attempt := 0; st.simulated && attempt < 4; attempt++ {
				if s.revalidateWithoutAClaim(t, coldRecord(r, httpEntity)) {
					break
				}
			}
		}
		next := st.faults[faults%n]
		s.disturb(func() {
			next.run(r)
			s.awaitHealth(t, next.name)
		})
		time.Sleep(shopStaleness * 5 / 4)
		s.check()
	}
	var local, shared uint64
	eventually(t, "the workload to use both tiers", func() bool { // it slows down on a loaded machine
		local, shared = s.served()
		return local > 0 && shared > 0
	})
	s.stop()
	s.check()
	if s.invalidated == 0 {
		t.Error("the workload invalidated nothing, so it shows nothing")
	}
	if st.simulated && f.breaks == "" && s.revalidations.Load() == 0 {
		t.Error("the workload revalidated no HTTP response")
	}
	t.Logf("seed %d: %d faults, %d reads checked, %d local and %d shared hits, %d revalidations, %d invalidations of which %d queued",
		seed, faults, s.checked, local, shared, s.revalidations.Load(), s.invalidated, s.queued)
	return s.tally
}

func (found tally) wantNoBreach(t *testing.T) {
	t.Helper()
	if len(found.breaches) > 0 {
		t.Errorf("breaches: %v\n%s", found.breaches, strings.Join(found.examples, "\n"))
	}
}

// Its stages run beside each other only: their workloads would starve the other tests that run in real time.
func TestFaults(t *testing.T) {
	for name, launch := range stages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(t, launch(t), *seed, flaw{}, 0).wantNoBreach(t)
		})
	}
}

func unwrapped(b backend.Pusher) backend.Pusher { return b }

// Simulations never wait, so they are not parallel: they would starve the tests that run in real time.
func TestFaultsSimulated(t *testing.T) {
	for i := range *seeds {
		t.Run(fmt.Sprint(*seed+i), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				play(t, simulatedStage(unwrapped), *seed+i, flaw{}, 0).wantNoBreach(t)
			})
		})
	}
}

// A tampered backend has its operations changed before they run.
type tampered struct {
	backend.Pusher
	tamper func(op *backend.Op)
}

func (b tampered) Do(ctx context.Context, ops []backend.Op) {
	changed := slices.Clone(ops)
	for i := range changed {
		b.tamper(&changed[i])
	}
	b.Pusher.Do(ctx, changed)
	for i, op := range changed {
		op.Kind, op.Key = ops[i].Kind, ops[i].Key
		ops[i] = op
	}
}

func tampering(tamper func(op *backend.Op)) func(backend.Pusher) backend.Pusher {
	return func(b backend.Pusher) backend.Pusher { return tampered{b, tamper} }
}

// A mute backend says that it watches keys, but announces nothing.
type mute struct{ backend.Pusher }

func (m mute) Listen(backend.Listener) { m.Pusher.Listen(m) }
func (mute) Changed(string)            {}
func (mute) Lost()                     {}

func TestCheckerFindsABreachWhenAGuardIsRemoved(t *testing.T) {
	for name, c := range map[string]struct {
		wrap    func(backend.Pusher) backend.Pusher
		flaw    flaw
		promise string
	}{
		"generations repeat their value": {promise: "P1", wrap: tampering(func(op *backend.Op) {
			if op.Kind == backend.Add && strings.HasPrefix(op.Key, "shop:gen:record:") {
				op.Value = fmt.Append(nil, uint64(1)<<61+12345)
			}
		})},
		"the deletes of tags are dropped": {promise: "P1", wrap: tampering(func(op *backend.Op) {
			if op.Kind == backend.Delete && strings.HasPrefix(op.Key, "shop:gen:tag:") {
				op.Kind = backend.Remaining
			}
		})},
		"leases are never given up": {promise: "P11", wrap: tampering(func(op *backend.Op) {
			if strings.HasPrefix(op.Key, "shop:lease:") && (op.Kind == backend.Delete || op.Kind == backend.Set) {
				op.Kind = backend.Remaining
			}
		})},
		"pushes are dropped":               {promise: "P2", wrap: func(b backend.Pusher) backend.Pusher { return mute{b} }},
		"dependencies are not tracked":     {promise: "P3", wrap: unwrapped, flaw: flaw{detachedReads: true}},
		"a dimension is in no key":         {promise: "P5", wrap: unwrapped, flaw: flaw{hiddenLocale: true}},
		"a loader reads its caller unseen": {promise: "P12", wrap: unwrapped, flaw: flaw{capturedCaller: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.flaw.breaks = c.promise
				found := play(t, simulatedStage(c.wrap), *seed, c.flaw, time.Minute)
				if t.Logf("breaches: %v", found.breaches); found.breaches[c.promise] == 0 {
					t.Errorf("the checker found no breach of %s", c.promise)
				}
			})
		})
	}
}
