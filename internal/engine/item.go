package engine

import (
	"hash/maphash"
	"log/slog"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// A content is what a local entry, or a load's result, holds.
type content[K comparable, V any] struct {
	id        K                 // as in identity
	variant   *string           // Variant.Packed, and then the identity's text; items share it if they can
	refreshAt time.Duration     // when it expires, or is due a refresh if that is sooner
	premises  *ambient.Premises // what its callers' contexts must hold
	value     V
	refreshes atomic.Pointer[backoff] // nil until the first
}

// backoff returns the backoff of the entry's refreshes.
func (c *content[K, V]) backoff() *backoff {
	if c.refreshes.Load() == nil {
		c.refreshes.CompareAndSwap(nil, new(backoff))
	}
	return c.refreshes.Load()
}

type item[K comparable, V any] = local.Item[content[K, V]]

// An identity tells one id from the others in the local tier. Ids that hold no pointer are compared
// as they are, which costs no allocation. The others are compared by their text in the key.
type identity[K comparable] struct {
	id   K      // the zero value if text is used
	text string // "" if id is used
	hash uint64 // of the id and the variant
}

// identify sets who to the identity of id, in the variant with the given hash.
func (t *Table[K, V]) identify(who *identity[K], id K, variant uint64) error {
	switch {
	case unsafe.Sizeof(id) == 8 && t.wordSeed != 0: // maphash would take a tenth of a hit's time
		who.id, who.hash = id, grammar.Mix(grammar.Mix(*(*uint64)(unsafe.Pointer(&id)), t.wordSeed), variant)
	case t.ids.ByText():
		return t.identifyByText(who, id, variant)
	default:
		who.id, who.hash = id, grammar.Mix(variant, maphash.Comparable(t.seed, id))
	}
	return nil
}

func (t *Table[K, V]) identifyByText(who *identity[K], id K, variant uint64) error {
	text, err := t.ids.Append(make([]byte, 0, 128), id)
	if err != nil {
		return t.Wrap(err)
	}
	who.text, who.hash = string(text), grammar.Mix(variant, maphash.Bytes(t.seed, text))
	return nil
}

// matches reports whether it, which was found by its hash, has this identity and these dimension values.
func matches[K comparable, V any](it *item[K, V], who *identity[K], values []string) bool {
	if it == nil || it.Content.id != who.id {
		return false
	}
	text, ok := instance.CutValues(*it.Content.variant, values)
	return ok && text == who.text
}

// newItem makes an item that has no value yet. The caller releases it.
func (c *call[K, V]) newItem(who *identity[K], life local.Life, basis *generation.Basis, absent bool) *item[K, V] {
	it := local.NewItem(&c.t.owner, who.hash, life, basis)
	content := &it.Content
	it.Absent = absent
	content.id, content.variant, content.refreshAt = who.id, c.variant.Packed, life.Fresh
	if who.text != "" {
		content.variant = new(*content.variant + who.text)
	}
	if ahead := c.t.RefreshAhead; ahead > 0 && !absent {
		// Not before half its life, or an entry with a short one would be refreshed on every read.
		content.refreshAt = min(life.Fresh, max(life.Fresh-ahead, life.Written+(life.Fresh-life.Written)/2))
	}
	return it
}

// release gives up a reference to an item, if there is one.
func release[K comparable, V any](core *instance.Core, it *item[K, V]) {
	if it != nil {
		core.Local.Release(&it.Entry)
	}
}

// put offers an item that nobody else has seen yet to the local tier, and reports whether it fits there.
func (t *Table[K, V]) put(it *item[K, V]) (fits bool) {
	content := &it.Content
	size := 0
	if !t.ids.ByText() {
		content.id, size, _ = t.ids.Own(content.id)
	} else {
		size = int(unsafe.Sizeof(*content.variant)) // it is the item's own
	}
	size += local.Allocated(int(unsafe.Sizeof(*it))) + len(*content.variant) + content.premises.Size()
	if !it.Absent {
		_ = t.Protect("Size", func() error { // a panic is logged
			size += max(t.def.Coder.Size(content.value)-int(unsafe.Sizeof(content.value)), 0) // the item holds that much of it
			return nil
		})
	}
	fits = t.Core.Local.Put(&it.Entry, size)
	if !fits {
		t.LogOnce(slog.LevelWarn, "cache: a value is larger than the whole local tier, so the process does not keep it",
			"remedy", "raise Config.LocalBytes")
	}
	return fits
}

// valueOf returns a caller's own copy of an item's value, or ErrNotFound.
func (t *Table[K, V]) valueOf(it *item[K, V]) (v V, err error) {
	if it.Absent {
		return v, ErrNotFound
	}
	return t.copy(it.Content.value), nil
}

// copy returns a caller's own copy of a stored value.
func (t *Table[K, V]) copy(v V) V {
	if t.Shared {
		return v
	}
	return t.def.Coder.Copy(v)
}

// rejects reports whether an item fails Validate.
func (t *Table[K, V]) rejects(it *item[K, V]) bool {
	return t.def.Validate != nil && !it.Absent && t.failsValidate(it.Content.value)
}

// failsValidate runs Validate, if there is one, on a copy. A panic counts as a failure.
func (t *Table[K, V]) failsValidate(v V) bool {
	return t.def.Validate != nil && t.Protect("Validate", func() error { return t.def.Validate(t.copy(v)) }) != nil
}
