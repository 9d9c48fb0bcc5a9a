package local

import (
	"math/bits"

	"github.com/dgraph-io/ristretto/v2"
)

// A mainPart is the entries that have passed through the window. ristretto has their hashes and
// costs, counts how often each key is used, and decides which stay. All but verdict need the store's lock.
type mainPart struct {
	ristretto *ristretto.Cache[uint64, struct{}]
	entries   int
	bytes     int64
	sizedFor  int      // entries in the whole store
	uses      []uint64 // that ristretto has yet to count

	// ristretto's goroutine appends to these, while verdict waits for it.
	refused, evicted []uint64

	// Keys that were dropped lately, on leaving the window and on leaving the main part.
	leftWindow, leftMain RecentKeys
}

const maxUnreported = 256

// newMainPart returns an empty main part for a store of about so many entries.
func newMainPart(entries int) *mainPart {
	m := &mainPart{sizedFor: entries, leftWindow: NewRecentKeys(entries / 4), leftMain: NewRecentKeys(entries / 4)}
	var err error
	m.ristretto, err = ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		// It halves its counts after this many uses. It takes memory for the next power of two.
		NumCounters:        max(int64(1)<<bits.Len64(7*uint64(entries)), 1<<14),
		MaxCost:            1, // offer sets it
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnReject:           func(it *ristretto.Item[struct{}]) { m.refused = append(m.refused, it.Key) },
		OnEvict:            func(it *ristretto.Item[struct{}]) { m.evicted = append(m.evicted, it.Key) },
	})
	if err != nil {
		panic(err) // only for a size that is not positive
	}
	return m
}

func costInMain(e *Entry) int64 { return int64(e.cost) + mainCost }

func (m *mainPart) enter(e *Entry) {
	e.inMain = true
	m.entries++
	m.bytes += costInMain(e)
}

func (m *mainPart) leave(e *Entry) {
	e.inMain = false
	m.entries--
	m.bytes -= costInMain(e)
}

// countUse notes one use of a key, for ristretto.
func (m *mainPart) countUse(hash uint64) {
	m.uses = append(m.uses, hash)
	if len(m.uses) == maxUnreported {
		m.flushUses()
	}
}

func (m *mainPart) flushUses() {
	for _, hash := range m.uses {
		m.ristretto.Get(hash)
	}
	m.uses = m.uses[:0]
}

// reportUses tells ristretto of e's hits since the last report, and returns whether there were any.
func (m *mainPart) reportUses(e *Entry) bool {
	n := e.uses.Swap(0)
	for range n {
		m.countUse(e.hash)
	}
	return n > 0
}

// offer asks ristretto to take entries, and to keep within limit if it takes any.
func (m *mainPart) offer(entries []*Entry, limit int64) {
	m.refused, m.evicted = m.refused[:0], m.evicted[:0]
	m.ristretto.UpdateMaxCost(limit)
	for _, e := range entries {
		for !m.ristretto.Set(e.hash, struct{}{}, costInMain(e)) { // its buffer is full
			m.ristretto.Wait()
		}
	}
	// ristretto counts uses on another goroutine, and loses them if that falls behind. The
	// goroutine that was woken last runs first, so this order has it run during the wait.
	m.flushUses()
}

// verdict waits for ristretto to deal with an offer. It returns the hashes of the entries that ristretto
// refused, and of those that it chose to evict, good until the next offer.
func (m *mainPart) verdict() (refused, evicted []uint64) {
	m.ristretto.Wait()
	return m.refused, m.evicted
}
