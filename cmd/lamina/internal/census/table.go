package census

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lamina/lamina/cmd/lamina/internal/scan"
)

// Limits that keep an audit's memory apart from how varied the keys are.
const (
	maxRows     = 20_000 // of one table
	maxDistinct = 4096   // values of a dimension that are counted exactly
)

// A Usage is a number of keys, and the memory that they take.
type Usage struct {
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
}

// Add counts k.
func (u *Usage) Add(k scan.Key) {
	u.Keys++
	u.Bytes += k.Bytes
}

// A row is a Usage, and the part of it that is orphaned.
type row struct{ all, orphaned Usage }

// A table counts keys by K. When it is full it forgets its lighter half, so a heavy row survives
// but may lack its first keys.
type table[K comparable] struct {
	rows    map[K]*row
	byKeys  bool // rows weigh what their keys number, not what they take
	trimmed bool
}

func (t *table[K]) add(name K, k scan.Key, orphaned bool) {
	r := t.rows[name]
	if r == nil {
		if t.rows == nil {
			t.rows = make(map[K]*row)
		}
		if len(t.rows) == maxRows {
			t.trimmed = true
			for _, light := range t.sorted(func(K, K) int { return 0 })[maxRows/2:] {
				delete(t.rows, light)
			}
		}
		r = new(row)
		t.rows[name] = r
	}
	r.all.Add(k)
	if orphaned {
		r.orphaned.Add(k)
	}
}

// sorted returns the names of the rows, heaviest first.
func (t *table[K]) sorted(tie func(a, b K) int) []K {
	weight := func(name K) int64 {
		if t.byKeys {
			return t.rows[name].all.Keys
		}
		return t.rows[name].all.Bytes
	}
	return slices.SortedFunc(maps.Keys(t.rows), func(a, b K) int {
		if order := cmp.Compare(weight(b), weight(a)); order != 0 {
			return order
		}
		return tie(a, b)
	})
}

// A distinct counts different hashes. Each time it outgrows maxDistinct it halves the share of
// hashes that it keeps, and scales its count to match.
type distinct struct {
	hashes map[uint64]struct{}
	halved uint
}

func (d *distinct) skips(hash uint64) bool { return hash&(1<<d.halved-1) != 0 }

func (d *distinct) add(hash uint64) {
	if d.skips(hash) {
		return
	}
	d.hashes[hash] = struct{}{}
	for len(d.hashes) > maxDistinct {
		d.halved++
		maps.DeleteFunc(d.hashes, func(hash uint64, _ struct{}) bool { return d.skips(hash) })
	}
}

func (d *distinct) count() int64 { return int64(len(d.hashes)) << d.halved }
