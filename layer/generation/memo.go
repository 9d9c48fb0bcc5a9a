package generation

import (
	"sync/atomic"
	"time"
)

// A Memo remembers that Judge found one basis valid, so that most hits fetch none of its states
// from memory. The zero value remembers nothing.
//
// Every change of a state adds one to a tally, of which the mirror has so few that they stay in
// the processor's cache. While the tallies of a basis keep their sum, none of its states has changed.
// States share tallies, so another state's change may cost one more call of Judge, but no more than that.
type Memo struct {
	sum    atomic.Uint64 // before the verdict; 0 if there is none
	until  atomic.Int64
	places [7]uint16 // of the tallies
	n      uint16    // of places; 0 if the basis has too many dependencies for a memo
}

// judging is the sum of a memo that one goroutine is writing.
const judging = 1<<64 - 1

// Init ties the memo to b, before anyone else can see it.
func (memo *Memo) Init(b *Basis) {
	if len(b.Dependencies) <= len(memo.places) {
		for i, d := range b.Dependencies {
			memo.places[i] = d.State.tally
		}
		memo.n = uint16(len(b.Dependencies))
	}
}

// sum adds up all that Judge's verdict depends on, other than time. Each term only grows.
func (m *Mirror) sum(memo *Memo) uint64 {
	sum := 1 + m.rejudged.Load()
	for _, i := range memo.places[:memo.n] {
		sum += m.tallies[int(i)%len(m.tallies)].Load()
	}
	return sum
}

// MemoHolds reports whether the memo's verdict still stands. If it does not, ask JudgeIntoMemo.
func (m *Mirror) MemoHolds(memo *Memo, now time.Duration) bool {
	remembered := memo.sum.Load() // first, so that no tally is read as lower than it was for the verdict
	return remembered == m.sum(memo) && int64(now) < memo.until.Load()
}

// JudgeIntoMemo reports whether Judge finds b valid by the mirror alone, and puts that in b's memo.
func (m *Mirror) JudgeIntoMemo(memo *Memo, b *Basis, now time.Duration) bool {
	// One goroutine writes at a time, and judges while it has the memo, so no older verdict replaces a newer one.
	old := memo.sum.Load()
	writing := memo.n > 0 && old != judging && memo.sum.CompareAndSwap(old, judging)
	sum := m.sum(memo)
	verdict, until := m.Judge(b, now, nil)
	if verdict == Valid && m.used.wanted.Load() {
		until = min(until, now+usedEvery) // so that a later hit notes the use again
		for _, d := range b.Dependencies {
			m.NoteUse(d.State)
		}
	}
	if writing {
		memo.until.Store(int64(until)) // 0 unless it is valid
		memo.sum.Store(sum)
	}
	return verdict == Valid
}
