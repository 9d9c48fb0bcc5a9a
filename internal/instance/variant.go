package instance

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/lamina/lamina/keyspace/grammar"
)

// A Variant is one list of dimension values, with the parts of keys that follow from it.
// It does not change, so reads share it.
type Variant struct {
	Packed *string  // the values, joined so that different lists give different strings
	Values []string // inside Packed
	Hash   uint64
	Wide   []string // the keys of the wide generations
	Head   string   // entry keys, up to their generation
}

// variants remembers an entity's recent variants.
type variants [256]atomic.Pointer[Variant]

// maxRemembered bounds the bytes of values in a remembered variant.
const maxRemembered = 256

// Variant returns the variant with the given values, whose hash is dims.
func (e *Entity) Variant(values []string, dims uint64) *Variant {
	place := &e.variants[dims%uint64(len(e.variants))]
	if v := place.Load(); v != nil && slices.Equal(v.Values, values) {
		return v
	}
	b := make([]byte, 0, 64)
	var ends [grammar.MaxDimensions]int
	for i, value := range values {
		b = append(binary.AppendUvarint(b, uint64(len(value))), value...)
		ends[i] = len(b)
	}
	v := &Variant{Packed: new(string(b)), Values: make([]string, len(values)), Hash: dims}
	for i, value := range values {
		v.Values[i] = (*v.Packed)[ends[i]-len(value) : ends[i]]
	}
	service := e.Core.service
	v.Wide = append(make([]string, 0, 2+e.Keys.Scopes), service.All(), e.generation)
	for i, d := range e.Keys.Dims[:e.Keys.Scopes] {
		v.Wide = append(v.Wide, service.Scope(d.Name, values[i], d.Secret))
	}
	v.Head = string(e.Keys.AppendHead(make([]byte, 0, 128), values))
	if len(b) <= maxRemembered {
		place.Store(v)
	}
	return v
}

// CutValues reports whether packed starts with exactly values, given that it holds as many, and returns the rest.
func CutValues(packed string, values []string) (rest string, ok bool) {
	for _, v := range values {
		n := len(v)
		for ; n >= 0x80; n >>= 7 {
			if packed[0] != byte(n)|0x80 {
				return "", false
			}
			packed = packed[1:]
		}
		if packed[0] != byte(n) || packed[1:1+len(v)] != v {
			return "", false
		}
		packed = packed[1+len(v):]
	}
	return packed, true
}

// KnownGenerations returns the keys of the generations that an entry of v rests on because of its dimensions:
// those of Vary that are another entity's scope.
func (e *Entity) KnownGenerations(v *Variant) (keys []string) {
	for i := e.Keys.Scopes; i < len(v.Values); i++ {
		if d := e.Keys.Dims[i]; d.Scoped.Load() {
			keys = append(keys, e.Core.service.Scope(d.Name, v.Values[i], d.Secret))
		} else if e.unscoped.Load()&(1<<i) == 0 {
			e.unscoped.Or(1 << i)
		}
	}
	return keys
}

// TagGenerations returns the keys of the generations of what Spec.Tags gave. With a watcher, no tag stands for any.
func (e *Entity) TagGenerations(tags []string) ([]string, error) {
	if len(tags) == 0 {
		return e.Core.AnyChangeKeys(), nil
	}
	keys, bad := e.Core.tagKeys(tags)
	if bad != nil {
		return nil, errEmptyTag
	}
	return keys, nil
}
