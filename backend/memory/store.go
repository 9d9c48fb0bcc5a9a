package memory

import (
	"container/heap"
	"container/list"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
)

const (
	defaultMaxBytes = 256 << 20
	itemOverhead    = 256 // an item and its places in the map, the heap and the list
)

// A Store holds keys for the backends opened on it. When it is full, it evicts the keys that were
// used least recently. Make one with [NewStore].
type Store struct {
	maxBytes int64

	mu       sync.Mutex // guards the fields below, and every item
	items    map[string]*item
	byExpiry expiryHeap
	byUse    list.List // of *item, the most recent first
	bytes    int64
}

type item struct {
	key      string
	value    []byte
	expires  time.Time
	watchers []*Backend
	index    int // in byExpiry
	use      *list.Element
}

func (it *item) size() int64 { return int64(len(it.key)) + int64(len(it.value)) + itemOverhead }

// NewStore returns an empty store that holds up to 256 MiB.
func NewStore() *Store { return NewStoreSize(defaultMaxBytes) }

// NewStoreSize returns an empty store that holds up to maxBytes, or the default of [NewStore] if
// that is not positive. A key counts as its length, its value's length and 256 bytes.
func NewStoreSize(maxBytes int64) *Store {
	if maxBytes <= 0 {
		maxBytes = defaultMaxBytes
	}
	return &Store{maxBytes: maxBytes, items: map[string]*item{}}
}

func (s *Store) apply(op *backend.Op, caller *Backend, now time.Time) error {
	it, found := s.items[op.Key]
	switch op.Kind {
	case backend.Get, backend.Watch:
		op.OK = found
		if found {
			op.Value = it.value
			s.byUse.MoveToFront(it.use)
			op.Watched = op.Kind == backend.Watch && it.watch(caller)
		}
	case backend.Set, backend.Add:
		if found && op.Kind == backend.Add {
			return nil
		}
		err := s.put(op.Key, op.Value, now.Add(op.TTL))
		op.OK = err == nil
		return err
	case backend.Extend:
		op.OK = found
		if found {
			it.expires = now.Add(op.TTL)
			heap.Fix(&s.byExpiry, it.index)
			s.byUse.MoveToFront(it.use)
			it.announce()
		}
	case backend.Remaining:
		if found {
			op.TTL = it.expires.Sub(now)
		}
	case backend.Delete:
		op.OK = found
		if found {
			s.remove(it)
		}
	}
	return nil
}

func (s *Store) put(key string, value []byte, expires time.Time) error {
	it := &item{key: key, value: value, expires: expires}
	if it.size() > s.maxBytes {
		return fmt.Errorf("memory: a value of %d bytes does not fit a store of %d: %w",
			len(value), s.maxBytes, backend.ErrRefused)
	}
	it.value = slices.Clip(slices.Clone(value)) // the original may pin a larger buffer
	if old, found := s.items[key]; found {
		s.remove(old)
	}
	for s.bytes+it.size() > s.maxBytes {
		s.remove(s.byUse.Back().Value.(*item))
	}
	s.items[key] = it
	s.bytes += it.size()
	it.use = s.byUse.PushFront(it)
	heap.Push(&s.byExpiry, it)
	return nil
}

func (s *Store) remove(it *item) {
	delete(s.items, it.key)
	s.bytes -= it.size()
	s.byUse.Remove(it.use)
	heap.Remove(&s.byExpiry, it.index)
	it.announce()
}

func (s *Store) expire(now time.Time) {
	for len(s.byExpiry) > 0 && !now.Before(s.byExpiry[0].expires) {
		s.remove(s.byExpiry[0])
	}
}

// watch reports whether b will hear of the next change.
func (it *item) watch(b *Backend) bool {
	if b.listeners == nil {
		return false
	}
	if !slices.Contains(it.watchers, b) {
		it.watchers = append(it.watchers, b)
	}
	return true
}

// announce runs under the store's lock, so that no call can see a change before its watchers have.
func (it *item) announce() {
	for _, b := range it.watchers {
		for _, l := range b.listeners {
			l.Changed(it.key)
		}
	}
	it.watchers = nil
}

// expiryHeap is a [heap.Interface] with the soonest expiry on top.
type expiryHeap []*item

func (h *expiryHeap) Len() int           { return len(*h) }
func (h *expiryHeap) Less(i, j int) bool { return (*h)[i].expires.Before((*h)[j].expires) }

func (h *expiryHeap) Swap(i, j int) {
	items := *h
	items[i], items[j] = items[j], items[i]
	items[i].index, items[j].index = i, j
}

func (h *expiryHeap) Push(x any) {
	it := x.(*item)
	it.index = len(*h)
	*h = append(*h, it)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return it
}
