package generation

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAResultIsServedOnlyWhileItsDatabaseIsSeen(t *testing.T) {
	const database, other, rows = "s:gen:tag:sql//1", "s:gen:tag:sql//2", "s:gen:tag:sql/t/id/3"
	synctest.Test(t, func(t *testing.T) {
		m := NewMirror(time.Second, 0)
		restingOn := func(keys ...string) func(Verdict, string) {
			b, memo := &Basis{Proof: ByTick, SeenUntil: Forever}, new(Memo)
			for _, key := range keys {
				b.Dependencies = append(b.Dependencies, Dependency{State: m.Hold(key)})
			}
			memo.Init(b)
			return func(want Verdict, when string) {
				t.Helper()
				got, _ := m.Judge(b, m.Now(), nil)
				hit := m.MemoHolds(memo, m.Now()) || m.JudgeIntoMemo(memo, b, m.Now())
				if got != want || hit != (want == Valid) {
					t.Errorf("%v, %s: the verdict is %d and a hit %v; want %d", keys, when, got, hit, want)
				}
			}
		}
		ours, foreign, unnamed := restingOn(rows, database), restingOn(rows, other), restingOn(rows)
		unwatched := restingOn("s:gen:tag:sale")
		ours(Invalid, "with no watcher")
		unnamed(Valid, "with no watcher")

		s := m.NewSight("s")
		s.Follow([]string{database})
		ours(Unconfirmed, "before a poll")
		s.Saw(time.Now())
		ours(Valid, "after a poll")
		foreign(Invalid, "after a poll")
		unnamed(Invalid, "after a poll")
		if !s.TakeUsed() || s.TakeUsed() {
			t.Error("the use was not noted once")
		}

		time.Sleep(time.Second)
		ours(Unconfirmed, "after MaxStaleness")
		unwatched(Valid, "after MaxStaleness")
		s.Saw(time.Now())
		ours(Valid, "after another poll")
		s.Lose()
		ours(Unconfirmed, "after a loss")
		s.Saw(time.Now())
		ours(Valid, "after a third poll")
		s.Follow([]string{other})
		ours(Invalid, "in a new epoch")
	})
}

// The watcher catches up after Judge has found the rows' tag unchanged, and before it comes to the next.
func TestOrdering11SightIsReadBeforeTheStates(t *testing.T) {
	const database, rows = "s:gen:tag:sql//1", "s:gen:tag:sql/t/id/3"
	simulate(t, func(t *testing.T, m *Mirror) {
		b, s := load(m, true, rows, database), m.NewSight("s")
		s.Follow([]string{database})
		m.Heard(m.Now())
		m.Lost()
		m.SetOutOfReach(func(key string) bool {
			if key == database {
				m.Changed(rows)
				s.Saw(time.Now())
			}
			return true
		})
		wantVerdict(t, m, b, Unconfirmed, "while the watcher catches up")
	})
}
