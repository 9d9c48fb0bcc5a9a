package metrics

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoadTimesAreWithinATenth(t *testing.T) {
	for took := 20 * time.Microsecond; took < 2*time.Minute; took += took / 50 {
		var n Counts
		n.LoadTimes[bucketOf(took)] = 7
		for _, share := range []float64{0.5, 0.99} {
			if got := n.LoadTime(share); math.Abs(float64(got-took)) > 0.08*float64(took) {
				t.Fatalf("loads of %v are reported as %v", took, got)
			}
		}
	}
}

// The history has far fewer slots than there are keys, so it must go by its sample.
func TestCausesAreToldApartAmongManyKeys(t *testing.T) {
	const keys = 20 * historySlots
	for _, tc := range []struct {
		want  Reason
		seed  uint64 // of the second round's keys
		later time.Duration
	}{{Evicted, 1, time.Minute}, {TTLEnded, 1, 2 * time.Hour}, {NewKey, 2, time.Minute}} {
		m := newRig(t, "item").meters["item"]
		round := func(seed uint64, now time.Duration) *Counts {
			before, random := m.Counts(), rand.New(rand.NewPCG(seed, 0))
			for range keys {
				m.Loaded(new(Account), &Outcome{Entry: random.Uint64(), Kept: true, Now: now, Fresh: now + time.Hour})
			}
			after := m.Counts()
			return after.Since(&before)
		}
		if n := round(1, 0); n.Causes[NewKey] != keys {
			t.Errorf("%d of %d new keys were counted as such", n.Causes[NewKey], keys)
		}
		if n := round(tc.seed, tc.later); n.Causes[tc.want] < keys*8/10 {
			t.Errorf("%d of %d misses were counted as %v", n.Causes[tc.want], keys, tc.want)
		}
	}
}

func TestNotesAndRoutesAreBounded(t *testing.T) {
	m := newRig(t, "item").meters["item"]
	for i := range 1000 {
		m.Bypassed(1, Note{Reason: Bypass, Saw: strings.Repeat("x", i)})
		m.Route(fmt.Sprintf("/users/u%d", i))
		m.Route(fmt.Sprintf("/top%d/x", i))
	}
	notes, routes := m.Notes(Bypass), m.Routes()
	if len(notes) != keptNotes || len(notes[0].Saw) > maxSawBytes+len("…") {
		t.Errorf("%d notes are kept, the first of %d bytes", len(notes), len(notes[0].Saw))
	}
	if len(routes) > 2*maxRoutes+1 || routes["/users/…"] == nil || routes[OtherRoutes] == nil {
		t.Errorf("%d routes are kept: %v", len(routes), routes)
	}
}

func TestAProblemEndsAfterItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "item")
		m := r.meters["item"]
		wantAfter := func(d time.Duration, want ...string) {
			t.Helper()
			var got []string
			for end := time.Now().Add(d); ; time.Sleep(15 * time.Second) {
				got = nil
				for _, p := range r.Problems(r.Snapshot()) {
					got = append(got, p.Name)
				}
				if !time.Now().Before(end) {
					break
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("the problems are %v, want %v", got, want)
			}
		}
		wantAfter(time.Minute)
		m.Loads.Add(4)
		m.LoadErrors.Add(1)
		m.Verified[Different].Add(1)
		wantAfter(0, "LoadsFailing", "ValuesDiffer")
		wantAfter(30*time.Second, "LoadsFailing", "ValuesDiffer")
		wantAfter(time.Minute, "ValuesDiffer")
		wantAfter(12*time.Minute, "ValuesDiffer")
		wantAfter(3 * time.Minute)
	})
}
