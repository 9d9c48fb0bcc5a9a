package local

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestRecentKeysKeepMostOfWhatFits(t *testing.T) {
	const room = 4096
	r, random := NewRecentKeys(room), rand.New(rand.NewPCG(1, 2))
	hashes := make([]uint64, room/2)
	for i := range hashes {
		hashes[i] = random.Uint64()
		if r.Put(hashes[i], uint32(i)) {
			t.Fatalf("key %d was there before it was put", i)
		}
	}
	kept := 0
	for i, hash := range hashes {
		n, found := r.Get(hash)
		if found && n != uint32(i) || r.Delete(hash) != found || r.Delete(hash) {
			t.Fatalf("key %d has the number %d, or was not deleted once", i, n)
		}
		if found {
			kept++
		}
	}
	if kept < len(hashes)*9/10 {
		t.Errorf("%d of %d keys were kept", kept, len(hashes))
	}
}

func TestAMarkEnds(t *testing.T) {
	r := NewRecentKeys(0)
	r.Mark(0, 10*time.Second)
	if !r.Marked(0, 9*time.Second) || r.Marked(0, 10*time.Second) || r.Marked(1<<40, 0) {
		t.Error("a mark must hold for its own key, and until its end")
	}
}
