// Package budget decides whether a statement's results are worth storing.
//
// A fill is paid for from an account, which counts in fills. Hits pay in most of the time that they save.
// A query that goes straight to the database pays in a hundredth of its time, so that an account that is empty
// affords another try now and then, and what a statement can lose is bounded by that share.
//
// Arguments that have not been seen before have an account of their own, which only hits pay into, and little. So when
// most never come back, only those that do are stored. And the less an account holds, the more often arguments must
// have come, so that the last fills go to those which are the likeliest to be hit.
package budget

import (
	"sync"
	"time"
)

const (
	firstFills = 128 // what each account starts with
	mostFills  = 512 // what it can save up

	hitShare    = 0.8  // of what a hit saves, for arguments that have been seen
	newHitShare = 0.05 // and for those that have not
	tryShare    = 0.01 // of a query that was not stored, for arguments that have been seen

	// Arguments that have been seen must have come once more for each so many fills that their account is short of
	// firstFills.
	fillsPerSighting = 24

	memory = 32 // about how many of the latest fills the mean times are of
)

// Often is a number of sightings that is always enough.
const Often = firstFills/fillsPerSighting + 1

// A Budget is one statement's. The zero value is ready for use, and safe for concurrent use.
type Budget struct {
	mu sync.Mutex

	// What the accounts for arguments that have been seen, and for new ones, hold beyond firstFills.
	seen, unseen float64

	fills           int
	query, overhead float64 // the mean time of the query, and what a fill adds to it
	turnedAway      float64 // the share of the latest reads that Allow refused
}

// Allow reports whether a read that the local tier cannot answer may go on to the cache. Its arguments have
// been seen so many times before.
func (b *Budget) Allow(sightings int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	short := -*b.account(sightings > 0)
	if short < firstFills && (sightings == 0 || float64(sightings) > short/fillsPerSighting) {
		b.note(0)
		return true
	}
	b.note(1)
	b.earn(tryShare*b.query, 0)
	return false
}

// Hit notes a read that the cache answered, and how long that took.
func (b *Budget) Hit(took time.Duration) {
	if !b.mu.TryLock() { // hits never wait for each other; where they meet, there are plenty
		return
	}
	defer b.mu.Unlock()
	b.note(0)
	saved := b.query - float64(took)
	b.earn(hitShare*saved, newHitShare*saved)
}

// Filled notes a read that ran the query, which took so long, and what the cache added to that.
func (b *Budget) Filled(seen bool, query, overhead time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*b.account(seen)--
	b.fills++
	weight := 1 / float64(min(max(b.fills-1, 1), memory)) // the first fill includes the analysis, and is soon replaced
	b.query += weight * (float64(query) - b.query)
	b.overhead += weight * (float64(overhead) - b.overhead)
}

// WhyNot returns "" if the statement pays, and otherwise says why it does not.
func (b *Budget) WhyNot() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.turnedAway < 0.5:
		return ""
	case b.seen > 1-firstFills:
		return "its arguments seldom come back, so only those that do are stored"
	}
	return "its results are dropped before their hits have paid for storing them"
}

func (b *Budget) account(seen bool) *float64 {
	if seen {
		return &b.seen
	}
	return &b.unseen
}

func (b *Budget) note(refused float64) { b.turnedAway += (refused - b.turnedAway) / memory }

// earn pays times into the accounts.
func (b *Budget) earn(seen, unseen float64) {
	if b.fills == 0 {
		return // another instance filled it, so nothing is known of its cost
	}
	fill := max(b.overhead, 1)
	b.seen = min(b.seen+seen/fill, mostFills-firstFills)
	b.unseen = min(b.unseen+unseen/fill, 0)
}
