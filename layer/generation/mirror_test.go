package generation

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/internal/envelope"
)

const staleness = 8 * time.Second

// simulate runs f on a new mirror, with exact time.
func simulate(t *testing.T, f func(t *testing.T, m *Mirror)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(t, NewMirror(staleness, 0)) })
}

// ask begins a read of the backend, which will find the value.
func ask(m *Mirror, value uint64, watched bool) Reading {
	return Reading{Value: value, Tick: m.Tick(), At: m.Now(), Watched: watched}
}

// load returns the basis of an entry that was loaded just now, on generations that all hold 7.
func load(m *Mirror, watched bool, keys ...string) *Basis {
	b := &Basis{Proof: ByValue, Began: m.Tick(), SeenUntil: m.Now() + staleness, Lasts: Forever}
	for _, key := range keys {
		s := m.Hold(key)
		m.Confirm(s, ask(m, 7, watched))
		b.Dependencies = append(b.Dependencies, Dependency{s, 7})
	}
	return b
}

// beat lets the time pass, with a heartbeat answered each second.
func beat(m *Mirror, d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		m.Heard(m.Now())
	}
}

func wantVerdict(t *testing.T, m *Mirror, b *Basis, want Verdict, when string) {
	t.Helper()
	if got, _ := m.Judge(b, m.Now(), nil); got != want {
		names := []string{Invalid: "Invalid", Valid: "Valid", Unconfirmed: "Unconfirmed", Doubtful: "Doubtful"}
		t.Errorf("%s: the verdict is %s; want %s", when, names[got], names[want])
	}
}

func TestPushRaisesADoubtThatTheNextReadSettles(t *testing.T) {
	for value, want := range map[uint64]Verdict{7: Valid, 8: Invalid} {
		simulate(t, func(t *testing.T, m *Mirror) {
			b := load(m, true, "record", "entity")
			wantVerdict(t, m, b, Valid, "after the load")
			m.Changed("entity")
			wantVerdict(t, m, b, Doubtful, "after a push")
			m.Confirm(b.Dependencies[1].State, ask(m, value, true))
			wantVerdict(t, m, b, want, fmt.Sprint("after reading ", value))
		})
	}
}

func TestOrdering2AnswerThatWasOvertakenIsIgnored(t *testing.T) {
	for name, overtake := range map[string]func(*Mirror){"a push": func(m *Mirror) { m.Changed("record") }, "a loss": (*Mirror).Lost} {
		simulate(t, func(t *testing.T, m *Mirror) {
			s, reading := m.Hold("record"), ask(m, 7, true)
			overtake(m)
			if m.Confirm(s, reading); s.Value() != 0 {
				t.Errorf("an answer from before %s set the state to %d", name, s.Value())
			}
		})
	}
}

func TestOrdering9BeliefNeedsAWatchAndHeartbeats(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		watched, unwatched := load(m, true, "a"), load(m, false, "b")
		beat(m, staleness-time.Second)
		wantVerdict(t, m, unwatched, Valid, "within MaxStaleness")
		beat(m, time.Second)
		wantVerdict(t, m, unwatched, Unconfirmed, "without a watch")
		time.Sleep(staleness - 1)
		wantVerdict(t, m, watched, Valid, "within MaxStaleness of a heartbeat")
		time.Sleep(time.Nanosecond)
		wantVerdict(t, m, watched, Unconfirmed, "without heartbeats")
		beat(m, recheckAfter)
		wantVerdict(t, m, watched, Unconfirmed, "after a minute on pushes alone")
	})
}

// wantShownFirst holds up a change just after the clock has moved. In that gap a page's load begins, and
// looks for an entry from before the change.
func wantShownFirst(t *testing.T, m *Mirror, entry *Basis, want Verdict, change func(takeTick func() Tick)) {
	t.Helper()
	var memo Memo
	memo.Init(entry)
	if !m.JudgeIntoMemo(&memo, entry, m.Now()) {
		t.Fatal("the entry is not valid before the change")
	}
	page := *entry
	page.Proof = ByTick
	change(func() Tick {
		page.Began = m.advance()
		wantVerdict(t, m, entry, want, "the older entry, in the gap")
		if m.MemoHolds(&memo, m.Now()) {
			t.Error("the older entry's memo holds in the gap")
		}
		return page.Began
	})
	wantVerdict(t, m, entry, want, "the older entry, after the change")
	wantVerdict(t, m, &page, Valid, "the page, after the change")
}

func TestOrdering10LoadThatBeginsAtAChangeFindsNoOlderEntry(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		s := m.Hold("record")
		entry := &Basis{Dependencies: []Dependency{{State: s}}, Proof: ByTick, Began: m.Tick(), SeenUntil: Forever}
		wantShownFirst(t, m, entry, Invalid, func(takeTick func() Tick) { m.clear(s, takeTick) })
	})
}

func TestOrdering10LoadThatBeginsAtACatchUpFindsNoDistrustedEntry(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		wantShownFirst(t, m, load(m, false, "record"), Unconfirmed, m.distrustUnwatched)
	})
}

func TestOrdering10ReadingThatIsSentAtALossKeepsNoOlderWatch(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		b := load(m, true, "record")
		m.lose(func() Tick {
			tick := m.advance()
			m.Confirm(b.Dependencies[0].State, ask(m, 7, false))
			return tick
		})
		beat(m, staleness)
		wantVerdict(t, m, b, Unconfirmed, "MaxStaleness after a reading without a watch")
	})
}

// Judge asks whether the backend is in reach after it has read the state's value, and before it reads the times.
func TestOrdering11NewReadingDoesNotVouchForTheOldValue(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		b := load(m, false, "record")
		beat(m, 2*staleness)
		m.Lost()
		m.SetOutOfReach(func(string) bool {
			m.Confirm(b.Dependencies[0].State, ask(m, 8, false))
			return true
		})
		wantVerdict(t, m, b, Doubtful, "while a new value is confirmed")
	})
}

func TestReadingOutlivesALossOnlyWhileItCannotBeChecked(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		cutOff := true
		m.SetOutOfReach(func(string) bool { return cutOff })
		b := load(m, true, "record")
		beat(m, 2*staleness)
		m.Lost()
		beat(m, staleness*3/4-time.Second) // these heartbeats are on another connection
		wantVerdict(t, m, b, Valid, "in an outage")
		cutOff = false
		wantVerdict(t, m, b, Unconfirmed, "with the backend in reach")
		cutOff = true
		beat(m, staleness/4+time.Second)
		wantVerdict(t, m, b, Unconfirmed, "MaxStaleness into an outage")
	})
}

func TestMergedLossesNeverExtendABelief(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		m.SetOutOfReach(func(string) bool { return true })
		var bases []*Basis
		var limits []time.Duration
		for i := range 3 * maxLosses {
			m.Heard(m.Now())
			bases, limits = append(bases, load(m, true, fmt.Sprint(i))), append(limits, m.Now()+staleness)
			m.Lost()
			time.Sleep(time.Millisecond)
		}
		for i, b := range bases {
			if _, until := m.Judge(b, m.Now(), nil); until > limits[i] {
				t.Errorf("reading %d is believed until %v; the limit is %v", i, until, limits[i])
			}
		}
		if n := len(m.losses.list); n > maxLosses {
			t.Errorf("%d losses are kept", n)
		}
	})
}

func TestDistrustUnwatchedSparesOnlyWhatAPushWouldCorrect(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		m.Heard(m.Now())
		watched, unwatched, byTick := load(m, true, "a"), load(m, false, "b"), load(m, true, "c")
		byTick.Proof = ByTick
		m.DistrustUnwatched()
		wantVerdict(t, m, watched, Valid, "with a watch")
		wantVerdict(t, m, unwatched, Unconfirmed, "without a watch")
		wantVerdict(t, m, byTick, Unconfirmed, "loaded without the backend")
	})
}

func TestOtherProofs(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		strict, unverified, aging, changed := load(m, true, "a"), load(m, true, "b"), load(m, true, "c"), load(m, true, "d")
		strict.AlwaysCheck, unverified.Proof, aging.Proof, changed.Proof = true, Unverified, ByTick, ByTick
		m.Changed("d")
		wantVerdict(t, m, strict, Doubtful, "strict")
		wantVerdict(t, m, unverified, Doubtful, "unverified")
		wantVerdict(t, m, changed, Invalid, "by tick, after a change")
		wantVerdict(t, m, aging, Valid, "by tick")
		beat(m, staleness)
		wantVerdict(t, m, aging, Unconfirmed, "by tick, after MaxStaleness")
	})
}

func TestStateThatNobodyHoldsReadsAsChanged(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		b := load(m, true, "record")
		m.Release(b.Dependencies[0].State)
		if m.Len() != 0 || b.Dependencies[0].State.Retain() {
			t.Error("the state is still in use")
		}
		load(m, true, "record")
		wantVerdict(t, m, b, Doubtful, "on a released state")
	})
}

func TestMemoEndsWithItsVerdict(t *testing.T) {
	for name, end := range map[string]func(*Mirror){
		"a push":       func(m *Mirror) { m.Changed("entity") },
		"a loss":       (*Mirror).Lost,
		"MaxStaleness": func(*Mirror) { time.Sleep(staleness) },
	} {
		simulate(t, func(t *testing.T, m *Mirror) {
			b, memo := load(m, true, "record", "entity"), new(Memo)
			memo.Init(b)
			if m.MemoHolds(memo, m.Now()) || !m.JudgeIntoMemo(memo, b, m.Now()) || !m.MemoHolds(memo, m.Now()) {
				t.Fatal("the memo does not hold the first verdict")
			}
			if end(m); m.MemoHolds(memo, m.Now()) || m.JudgeIntoMemo(memo, b, m.Now()) || m.MemoHolds(memo, m.Now()) {
				t.Errorf("the verdict outlived %s", name)
			}
		})
	}
}

func TestGenerationsInUseAreNotedOnlyWhenWanted(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		b, memo := load(m, true, "record", "entity"), new(Memo)
		load(m, true, "idle")
		memo.Init(b)
		hitFor := func(d time.Duration) []string {
			for range d / time.Second {
				if beat(m, time.Second); !m.MemoHolds(memo, m.Now()) {
					m.JudgeIntoMemo(memo, b, m.Now())
				}
			}
			return m.TakeUsed(true)
		}
		if used := hitFor(2 * usedEvery); len(used) > 0 {
			t.Errorf("%q were noted before that was wanted", used)
		}
		for range 3 {
			if used := hitFor(usedEvery); !slices.Equal(used, []string{"record", "entity"}) {
				t.Errorf("%q were noted; want each generation of the entry once", used)
			}
		}
	})
}

func TestWideGenerationIsNotedEvenWhenTheListIsFull(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		m.TakeUsed(true)
		time.Sleep(usedEvery)
		for i := range 2 * maxUsed {
			m.NoteUse(m.Hold(fmt.Sprint(i)))
		}
		wide := m.Hold("entity")
		m.Pin(wide)
		m.NoteUse(wide)
		if used := m.TakeUsed(true); len(used) != maxUsed+1 || used[maxUsed] != "entity" {
			t.Errorf("%d generations were noted, the last %q", len(used), used[len(used)-1])
		}
	})
}

func TestCollectorDoubtsAGenerationSeenWithTwoValues(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		c, first := m.NewCollector(nil), load(m, true, "a", "entity")
		c.Inherit(first)
		c.Inherit(load(m, true, "b", "entity"))
		if c.Summary().Unverified || len(c.Found()) != 3 {
			t.Errorf("%d generations and %+v; want 3, verified", len(c.Found()), c.Summary())
		}
		c.Inherit(&Basis{Proof: ByValue, Dependencies: []Dependency{{first.Dependencies[0].State, 8}}})
		if !c.Summary().Unverified {
			t.Error("the result is verified")
		}
	})
}

func TestCollectorLimitLeavesOutTheWideGenerations(t *testing.T) {
	simulate(t, func(t *testing.T, m *Mirror) {
		c := m.NewCollector([]string{"entity"})
		c.Tag("entity")
		for i := range 2 * envelope.MaxDependencies {
			c.Tag(fmt.Sprint(i / 2))
		}
		if c.Summary().TooMany {
			t.Error("too many at the limit")
		}
		if c.Tag("one more"); !c.Summary().TooMany || !c.Summary().Unverified {
			t.Errorf("over the limit: %+v", c.Summary())
		}
		if c.Release(); m.Len() != 0 {
			t.Errorf("%d states are left", m.Len())
		}
	})
}
