package faults

import (
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

var verifyOnServers = flag.Bool("verify", false, "run TestVerificationOnServers, which takes as long as TestFaults")

// verifyGrace is how long verification waits for the invalidation of a value that differs.
const verifyGrace = 3 * time.Second

// A ledger gives the workload a source to verify against. The workload's values only say when they were
// loaded, so each invalidation is taken to follow a write, and two values differ if a write came between their loads.
// A nil ledger turns verification off.
type ledger struct {
	history *history
	caches  []*cache.Cache

	mu       sync.Mutex
	writes   map[target][]*invalidation
	suspects []suspect
}

// A suspect is a pair of values that differed, and the writes that made them differ.
type suspect struct {
	at     moment
	writes []*invalidation
}

func (l *ledger) share() float64 {
	if l == nil {
		return 0
	}
	return 1
}

func (l *ledger) follow(h *history, c *cache.Cache) {
	if l != nil {
		l.history, l.caches = h, append(l.caches, c)
	}
}

// add notes a write, before its invalidation is sent.
func (l *ledger) add(what target, inv *invalidation) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writes[what] = append(l.writes[what], inv)
	}
}

// equal is the entities' Spec.Equal. It compares each part of a value with the same record in the other.
func (l *ledger) equal(cached, loaded Value) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var between []*invalidation
	for _, older := range cached {
		i := slices.IndexFunc(loaded, func(o Origin) bool { return o.record() == older.record() })
		newer := loaded[i]
		if newer.Began < older.Began {
			older, newer = newer, older
		}
		for _, what := range older.targets() {
			for _, inv := range l.writes[what] {
				if older.Began < inv.start && inv.start < newer.Began {
					between = append(between, inv)
				}
			}
		}
	}
	if len(between) > 0 {
		l.suspects = append(l.suspects, suspect{l.history.now(), between})
	}
	return len(between) == 0
}

// playVerified plays the stage with Verify at 1. It returns the instances' counts, and how many
// values differed only by writes whose invalidations were still queued when the grace period ended.
func playVerified(t *testing.T, st *stage, seed uint64, f flaw) (total cache.Verified, excused uint64) {
	l := &ledger{writes: map[target][]*invalidation{}}
	st.writes = l
	if found := play(t, st, seed, f, 0); f.breaks == "" {
		found.wantNoBreach(t)
	}
	time.Sleep(verifyGrace + time.Second)
	for _, c := range l.caches {
		for _, e := range c.Stats().Entities {
			total.Same, total.Different, total.Skipped = total.Same+e.Verified.Same, total.Different+e.Verified.Different, total.Skipped+e.Verified.Skipped
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.suspects {
		if !slices.ContainsFunc(s.writes, func(inv *invalidation) bool { return inv.delivered < s.at+verifyGrace }) {
			excused++
		}
	}
	t.Logf("%+v; %d checks met a write, %d of them one that stayed queued", total, len(l.suspects), excused)
	if total.Same == 0 || st.simulated && len(l.suspects) == 0 {
		t.Error("no check met a write, so the run shows nothing")
	}
	return total, excused
}

func wantNoDifference(t *testing.T, st *stage, seed uint64) {
	if total, excused := playVerified(t, st, seed, flaw{}); total.Different > excused {
		t.Errorf("verification reported %d differences, and queued invalidations explain %d", total.Different, excused)
	}
}

func TestVerificationFindsNothingInTheWorkload(t *testing.T) {
	for i := range *seeds {
		synctest.Test(t, func(t *testing.T) { wantNoDifference(t, simulatedStage(unwrapped), *seed+i) })
	}
}

func TestVerificationOnServers(t *testing.T) {
	if !*verifyOnServers {
		t.Skip("give -verify")
	}
	for name, launch := range stages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantNoDifference(t, launch(t), *seed)
		})
	}
}

func TestVerificationFindsLostInvalidationsInTheWorkload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		losing := tampering(func(op *backend.Op) {
			if op.Kind == backend.Delete && strings.HasPrefix(op.Key, "shop:gen:") {
				op.Kind = backend.Remaining
			}
		})
		if total, excused := playVerified(t, simulatedStage(losing), *seed, flaw{breaks: "P1"}); total.Different <= excused {
			t.Error("verification found no difference")
		}
	})
}
