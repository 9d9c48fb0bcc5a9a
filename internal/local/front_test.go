package local

import (
	"math/rand/v2"
	"testing"
)

func TestFrontFindsOnlyLiveEntriesOfTheHash(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var f front
	f.init()
	live := make(map[uint64]*Entry)
	for range 20000 {
		// Few buckets and few hash bytes, so that both collide.
		hash := random.Uint64N(4)<<48 | random.Uint64N(8)<<16 | random.Uint64N(2)
		if found := f.find(hash); found != nil && found != live[hash] {
			t.Fatalf("find(%#x) gave an entry of hash %#x, evicted: %t", hash, found.hash, found.evicted.Load())
		}
		if old := live[hash]; old != nil {
			old.evicted.Store(true)
			f.remove(old)
			delete(live, hash)
			continue
		}
		live[hash] = &Entry{hash: hash, details: new(details)}
		f.add(live[hash])
		if f.find(hash) != live[hash] {
			t.Fatalf("find(%#x) missed the entry just added", hash)
		}
	}
}

func TestFrontDropsAnEntryEvictedBeforeItsAdd(t *testing.T) {
	var f front
	f.init()
	e := &Entry{hash: 7, details: new(details)} // a reader has it from ristretto, which evicts it before the reader goes on
	e.evicted.Store(true)
	f.remove(e)
	f.add(e)
	if f.find(e.hash) != nil {
		t.Error("the front table holds an entry that nothing will remove")
	}
}

func TestFrontGrowsToHoldNearlyAllEntries(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var f front
	f.init()
	entries := make([]*Entry, maxLoad*4096) // as full as a table gets
	for i := range entries {
		entries[i] = &Entry{hash: random.Uint64(), details: new(details)}
		f.count(1)
	}
	for _, e := range entries {
		f.add(e)
	}
	lost := 0
	for _, e := range entries {
		if f.find(e.hash) != e {
			lost++
		}
	}
	if lost > len(entries)/100 {
		t.Errorf("%d of %d entries found no slot", lost, len(entries))
	}
}
