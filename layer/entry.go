package layer

import (
	"time"

	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/local"
)

// Life holds a result's deadlines, on the clock of [Tiers.Now].
type Life struct {
	Written time.Duration
	Fresh   time.Duration // when it expires
	Keep    time.Duration // when it is of no more use, even as a stale value
}

// An Entry is the part of a result that says whether it may be served.
type Entry struct {
	Life
	inner  *local.Entry
	mirror *generation.Mirror
}

// Recheckable reports whether asking the backend is likely to find e valid.
func (e *Entry) Recheckable() bool { return e.mirror.WorthChecking(&e.inner.Basis) }

// An Item is an Entry with its content.
type Item[T any] struct {
	Entry
	Content T
}

// An Owner tells its items from those of all others, whatever their hashes. It must not be copied.
type Owner[T any] struct{ inner local.Owner[Item[T]] }

// NewItem makes an item of what the last Lookup or Commit left in slot. The caller holds a
// reference to it, which [Tiers.Release] gives up.
func NewItem[T any](t *Tiers, owner *Owner[T], hash uint64, slot *Slot) *Item[T] {
	it := local.NewItem(&owner.inner, spread(hash), local.Life(slot.Life), &slot.basis)
	it.Content.Entry = Entry{slot.Life, &it.Entry, t.inner.Mirror}
	return &it.Content
}

// Find returns the local item that owner stored under hash, or nil, and counts that as a use of the key.
func Find[T any](t *Tiers, owner *Owner[T], hash uint64) *Item[T] {
	return unwrap(local.Find(t.inner.Local, &owner.inner, spread(hash)))
}

// FindAgain is Find for a read that has already been counted.
func FindAgain[T any](t *Tiers, owner *Owner[T], hash uint64) *Item[T] {
	return unwrap(local.Peek(t.inner.Local, &owner.inner, spread(hash)))
}

// spread makes every part of a hash vary, as the local tier needs, and keeps different ones different.
func spread(hash uint64) uint64 { return hash * 0x9e3779b97f4a7c15 }

func unwrap[T any](it *local.Item[Item[T]]) *Item[T] {
	if it == nil {
		return nil
	}
	return &it.Content
}

// Put offers e to the local tier, once. size is the bytes of its Item and all that its content points to.
func (t *Tiers) Put(e *Entry, size int) { t.inner.Local.Put(e.inner, size) }

// Remove drops e from the local tier, if it is still there.
func (t *Tiers) Remove(e *Entry) { t.inner.Local.Remove(e.inner) }

// Release gives up a reference to e. After the last one, e may never be current again.
func (t *Tiers) Release(e *Entry) { t.inner.Local.Release(e.inner) }

// Current reports whether e is known to be valid, without asking the backend. It ignores e's Life.
func (t *Tiers) Current(e *Entry, now time.Duration) bool { return t.inner.Local.Valid(e.inner, now) }

// Deps collects what a load depends on besides its own generations. The zero value is ready.
// It is not safe for concurrent use.
type Deps struct {
	inner   *generation.Collector // nil until the Tiers are known
	doubted bool
	spread  int
}

func (t *Tiers) collector(d *Deps) *generation.Collector {
	if d.inner == nil {
		d.inner = new(t.inner.Mirror.NewCollector(nil))
	}
	if d.doubted {
		d.inner.Doubt()
	}
	d.inner.Spread(max(d.spread, 1))
	return d.inner
}

// Doubt makes the load's result unverified.
func (d *Deps) Doubt() { d.doubted = true }

// Spread notes that n results will each carry d.
func (d *Deps) Spread(n int) { d.spread = n }

// Inherit adds the generations of e, as they were when e was loaded.
func (t *Tiers) Inherit(d *Deps, e *Entry) { t.collector(d).Inherit(&e.inner.Basis) }

// Tag adds a tag.
func (t *Tiers) Tag(d *Deps, tag string) { t.collector(d).Tag(t.cfg.Service.Tag(tag)) }

// Drop lets go of what d holds.
func (t *Tiers) Drop(d *Deps) { t.collector(d).Release() }
