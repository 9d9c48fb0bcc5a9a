package local

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/layer/generation"
)

// A fixture is a store whose items hold their keys.
type fixture struct {
	*Store
	t        *testing.T
	owner    Owner[int]
	afterPut func() // may be nil
}

const itemSize = 1000

func newFixture(t *testing.T, budget int64) *fixture {
	f := &fixture{Store: New(budget, generation.NewMirror(time.Hour, budget)), t: t}
	t.Cleanup(f.Close)
	return f
}

// withRoomFor returns a store that holds about n items of itemSize.
func withRoomFor(t *testing.T, n int) *fixture { return newFixture(t, int64(n)*(itemSize+mainCost)) }

func hashOf(key int) uint64 { return rand.NewPCG(uint64(key), 1).Uint64() }

func (f *fixture) put(key, size int, generations ...string) *Item[int] {
	basis := generation.Basis{Proof: generation.ByTick, Began: f.mirror.Tick(), SeenUntil: generation.Forever}
	for _, name := range generations {
		state := f.mirror.Hold(name)
		defer f.mirror.Release(state)
		basis.Dependencies = append(basis.Dependencies, generation.Dependency{State: state})
	}
	it := NewItem(&f.owner, hashOf(key), Life{}, &basis)
	defer f.Release(&it.Entry)
	it.Content = key
	f.Put(&it.Entry, size)
	if f.afterPut != nil {
		f.afterPut()
	}
	return it
}

func (f *fixture) find(key int) *Item[int] { return Find(f.Store, &f.owner, hashOf(key)) }

// hitRatio reads n keys, and puts those that miss.
func (f *fixture) hitRatio(n int, key func(i int) int) float64 {
	hits := 0
	for i := range n {
		if k := key(i); f.find(k) != nil {
			hits++
		} else {
			f.put(k, itemSize)
		}
	}
	return float64(hits) / float64(n)
}

// checkAccounts works out again all that the store keeps count of.
func (f *fixture) checkAccounts() {
	f.t.Helper()
	var entries, inWindow int
	var bytes, inMain int64
	states, queued := make(map[*generation.State]bool), make(map[uint64]bool)
	for _, hash := range f.window.queue {
		queued[hash] = true
	}
	for e := range f.all {
		if entries++; e.inMain {
			inMain += costInMain(e)
		} else if inWindow, bytes = inWindow+1, bytes+int64(e.cost); !queued[e.hash] {
			f.t.Fatal("an entry is in neither part")
		}
		for _, d := range e.Basis.Dependencies {
			if !states[d.State] {
				states[d.State], bytes = true, bytes+stateCost(d.State)
			}
		}
	}
	got := fmt.Sprint(f.Used(), f.owner.Entries.Load(), f.window.entries, f.mirror.Len())
	if want := fmt.Sprint(bytes+inMain, entries, inWindow, len(states)); got != want || f.Used() > f.budget {
		f.t.Fatalf("bytes, entries, those in the window, and generations are %s; want %s, within %d bytes", got, want, f.budget)
	}
	if f.main != nil {
		r := f.main.ristretto
		if r.Wait(); r.MaxCost()-r.RemainingCost() != inMain {
			f.t.Fatalf("ristretto has %d bytes, and the main part %d", r.MaxCost()-r.RemainingCost(), inMain)
		}
	}
}

func TestAccountsHoldUnderConcurrentWrites(t *testing.T) {
	f := withRoomFor(t, 200)
	for round, largest := range []int{2000, 40_000, 100, 300_000, 2000} {
		var writers sync.WaitGroup
		for w := range 4 {
			writers.Go(func() {
				r := rand.New(rand.NewPCG(uint64(round), uint64(w)))
				for range 1500 {
					key := r.IntN(1 + r.IntN(2000))
					switch it := f.find(key); {
					case it != nil && it.Content != key:
						t.Errorf("found %d for %d", it.Content, key)
					case it != nil && r.IntN(8) == 0:
						f.Remove(&it.Entry)
					case it == nil || r.IntN(4) == 0:
						f.put(key, r.IntN(largest), fmt.Sprint("record", key), "service", fmt.Sprint("tag", r.IntN(50)))
					}
				}
			})
		}
		writers.Wait()
		f.checkAccounts()
	}
	f.Close()
	f.put(1, 10, "record")
	f.checkAccounts()
	if f.Used() != 0 || f.owner.Bytes.Load() != 0 {
		t.Errorf("after Close the store has %d bytes, and the owner %d", f.Used(), f.owner.Bytes.Load())
	}
}

func TestNewEntryIsFoundAlthoughOthersAreUsedMoreOften(t *testing.T) {
	f := withRoomFor(t, 500)
	f.hitRatio(10_000, func(i int) int { return i % 600 })
	for key := 1000; key < 2000; key++ {
		if f.put(key, itemSize); f.find(key) == nil {
			t.Fatalf("key %d was dropped at once", key)
		}
	}
}

func TestSharedGenerationsAreChargedOnce(t *testing.T) {
	f := newFixture(t, 1<<20)
	var shared []string
	for i := range 500 {
		shared = append(shared, fmt.Sprint("product", i))
	}
	f.put(1, 100, shared...)
	first := f.Used()
	f.put(2, 100, shared...)
	if second := f.Used() - first; second > first/5 {
		t.Errorf("the first page is charged %d bytes, and the second %d", first, second)
	}
}

func TestRewritesDoNotGrowTheWindow(t *testing.T) {
	f := withRoomFor(t, 500)
	for i := range 5000 {
		if it := f.put(i%10, itemSize); i%3 == 0 {
			f.Remove(&it.Entry)
		}
	}
	if f.checkAccounts(); len(f.window.queue) > 100 {
		t.Errorf("the queue of ten entries is %d long", len(f.window.queue))
	}
}

func TestRemoveLeavesANewerEntry(t *testing.T) {
	f := withRoomFor(t, 10)
	old, newer := f.put(1, 10), f.put(1, 10)
	if f.Remove(&old.Entry); f.find(1) != newer {
		t.Error("the newer entry is gone")
	}
	if Find(f.Store, new(Owner[string]), hashOf(1)) != nil {
		t.Error("another owner found it")
	}
}

func TestHitTakesNoLockAndAllocatesNothing(t *testing.T) {
	f := withRoomFor(t, 100)
	f.hitRatio(1000, func(i int) int { return i })
	f.mu.Lock()
	defer f.mu.Unlock()
	allocs := testing.AllocsPerRun(100, func() { // it rounds down, and so leaves out other goroutines
		for e := range f.all {
			if it := Find(f.Store, &f.owner, e.hash); it == nil || !f.Valid(e, 0) {
				t.Error("a stored entry is no hit")
			}
		}
	})
	if allocs != 0 {
		t.Errorf("the hits made %v allocations", allocs)
	}
}

func TestEntryWhoseGenerationsCannotFitEvictsNothing(t *testing.T) {
	f := withRoomFor(t, 100)
	f.hitRatio(50, func(i int) int { return i })
	var tags []string
	for i := range 3000 {
		tags = append(tags, fmt.Sprint("tag", i))
	}
	if f.put(-1, 10, tags...); f.owner.Entries.Load() != 50 {
		t.Errorf("%d of 50 entries are left", f.owner.Entries.Load())
	}
}

func TestPutWaitsForAnotherCallersEvictionOnlyIfTheStoreIsWellOverItsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := withRoomFor(t, 1000)
		f.evicting = true // as while that caller waits for ristretto
		var puts atomic.Int64
		go func() {
			for key := range 2000 {
				f.put(key, itemSize)
				puts.Add(1)
			}
		}()
		synctest.Wait()
		if over := f.Used() - f.budget; over <= f.budget/64 || over > f.budget/64+2*itemSize || puts.Load() == 2000 {
			t.Errorf("%d puts left the store %d bytes over its budget of %d", puts.Load(), over, f.budget)
		}
		f.mu.Lock()
		f.evicting = false
		f.evicted.Broadcast()
		f.mu.Unlock()
		synctest.Wait()
		if puts.Load() != 2000 {
			t.Errorf("%d puts have returned", puts.Load())
		}
		f.checkAccounts()
	})
}
