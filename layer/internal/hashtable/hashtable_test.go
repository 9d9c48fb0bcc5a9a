package hashtable_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lamina/lamina/layer/internal/hashtable"
)

type item struct{ hash uint64 }

func newTable() *hashtable.Table[item] {
	t := new(hashtable.Table[item])
	t.Init(func(it *item) uint64 { return it.hash })
	return t
}

func has(t *hashtable.Table[item], it *item) bool {
	return slices.Contains(slices.Collect(t.Candidates(it.hash)), it)
}

func TestTableAgreesWithAList(t *testing.T) {
	for name, mask := range map[string]uint64{"good hashes": 1<<64 - 1, "four hashes": 3 << 30} {
		t.Run(name, func(t *testing.T) {
			table, r := newTable(), rand.New(rand.NewPCG(1, 2))
			var list []*item
			for step := range 6000 {
				growing := step%3000 < 1500
				if len(list) == 0 || growing == (r.IntN(4) > 0) {
					it := &item{r.Uint64() & mask}
					table.Add(it.hash, it)
					list = append(list, it)
					continue
				}
				i := r.IntN(len(list))
				old := list[i]
				if !has(table, old) {
					t.Fatalf("step %d: an item is lost", step)
				}
				if r.IntN(8) == 0 {
					list[i] = &item{old.hash}
					table.Replace(old.hash, old, list[i])
				} else {
					table.Remove(old.hash, old)
					list = slices.Delete(list, i, i+1)
				}
				if has(table, old) || table.Len() != len(list) {
					t.Fatalf("step %d: the item is still there, or Len is %d and not %d", step, table.Len(), len(list))
				}
			}
			if n := len(slices.Collect(table.All)); n != len(list) {
				t.Errorf("All gave %d items, not %d", n, len(list))
			}
		})
	}
}

func TestSearchFindsAnItemWhileOthersComeAndGo(t *testing.T) {
	table, r := newTable(), rand.New(rand.NewPCG(3, 4))
	stays := &item{r.Uint64()}
	table.Add(stays.hash, stays)
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() {
			if !has(table, stays) {
				t.Error("a search missed an item that was never removed")
				return
			}
		}
	})
	for range 20 {
		others := make([]item, 500)
		for i := range others {
			others[i].hash = r.Uint64()
			table.Add(others[i].hash, &others[i])
		}
		for i := range others {
			table.Remove(others[i].hash, &others[i])
		}
	}
	done.Store(true)
	reader.Wait()
}
