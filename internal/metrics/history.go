package metrics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	historySlots = 1 << 14
	sampledOneIn = 256 // keys, so that the sample tells of some millions
	keptUnstored = 1024

	expiryUnit = 10 * time.Millisecond
	expiryMask = 1<<36 - 1
)

// A history remembers what became of entries that no tier holds any more, in 392 KiB for a whole cache.
// A slot holds the top of a hash and an expiry, and a newer entry takes an older one's slot.
type history struct {
	once   sync.Once
	tables *historyTables

	unstored [keptUnstored]atomic.Pointer[unstoredLoad]
}

type historyTables struct {
	recent  slots // every entry
	sampled slots // those whose hash is picked, which last far longer
	records slots // the records that have had an entry
}

type slots [historySlots]atomic.Uint64

// An unstoredLoad says why the result of a load is in no tier.
type unstoredLoad struct {
	entry uint64
	at    time.Time
	note  Note
}

func (h *history) slots() *historyTables {
	h.once.Do(func() { h.tables = new(historyTables) })
	return h.tables
}

func (s *slots) of(hash uint64) *atomic.Uint64 { return &s[hash%historySlots] }

func isSampled(hash uint64) bool { return hash/historySlots%sampledOneIn == 0 }

func (h *history) hold(entry uint64, fresh time.Duration) {
	t := h.slots()
	word := entry&^expiryMask | uint64(min(max(fresh/expiryUnit, 1), expiryMask))
	t.recent.of(entry).Store(word)
	if isSampled(entry) {
		t.sampled.of(entry).Store(word)
	}
}

// recall says what became of an entry that is gone. If the slot has passed to another entry, the answer comes from
// the sample, and is not certain. For an entry outside the sample there is then none, and the last such answer stands.
func (h *history) recall(entry uint64, now time.Duration) (cause Reason, certain bool) {
	t := h.slots()
	word := t.recent.of(entry).Load()
	certain = word == 0 || (word^entry)&^expiryMask == 0
	if !certain {
		if !isSampled(entry) {
			return 0, false
		}
		word = t.sampled.of(entry).Load()
	}
	switch {
	case word == 0 || (word^entry)&^expiryMask != 0:
		return NewKey, certain
	case time.Duration(word&expiryMask)*expiryUnit <= now:
		return TTLEnded, certain
	}
	return Evicted, certain
}

// expiry returns when an entry that a tier has held expires, if that is still known.
func (h *history) expiry(entry uint64) (_ time.Duration, known bool) {
	word := h.slots().recent.of(entry).Load()
	return time.Duration(word&expiryMask) * expiryUnit, word != 0 && (word^entry)&^expiryMask == 0
}

// RemembersEntry reports whether a tier is known to have held an entry.
func (r *Registry) RemembersEntry(entry uint64) bool {
	_, known := r.history.expiry(entry)
	return known
}

// RemembersRecord reports whether some variant of a record is known to have been stored.
func (r *Registry) RemembersRecord(generation string) bool {
	hash := xxhash.Sum64String(generation)
	return r.history.slots().records.of(hash).Load() == hash
}

// meet remembers a record, and reports whether it was remembered already.
func (h *history) meet(record string) bool {
	hash := xxhash.Sum64String(record)
	return h.slots().records.of(hash).Swap(hash) == hash
}

func (h *history) unstoredSlot(entry uint64) *atomic.Pointer[unstoredLoad] {
	return &h.unstored[entry%keptUnstored]
}

func (h *history) noteUnstored(entry uint64, note Note) {
	h.unstoredSlot(entry).Store(&unstoredLoad{entry, time.Now(), note.short()})
}

func (h *history) forgetUnstored(entry uint64) {
	if last := h.unstoredSlot(entry).Load(); last != nil && last.entry == entry {
		h.unstoredSlot(entry).CompareAndSwap(last, nil)
	}
}
