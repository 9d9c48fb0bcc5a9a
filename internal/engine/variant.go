package engine

import (
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/lamina/lamina/keyspace/grammar"
)

// A variant is one list of dimension values, with the parts of keys that follow from it.
// It does not change, so reads share it.
type variant struct {
	packed *string  // the values, joined so that different lists give different strings
	values []string // inside packed
	hash   uint64
	wide   []string // the keys of the wide generations
	head   string   // entry keys, up to their generation
}

// variants remembers an entity's recent variants.
type variants [256]atomic.Pointer[variant]

// maxRemembered bounds the bytes of values in a remembered variant.
const maxRemembered = 256

// variant returns the variant with the given values, whose hash is dims.
func (e *entity) variant(values []string, dims uint64) *variant {
	place := &e.variants[dims%uint64(len(e.variants))]
	if v := place.Load(); v != nil && slices.Equal(v.values, values) {
		return v
	}
	b := make([]byte, 0, 64)
	var ends [grammar.MaxDimensions]int
	for i, value := range values {
		b = append(binary.AppendUvarint(b, uint64(len(value))), value...)
		ends[i] = len(b)
	}
	v := &variant{packed: new(string(b)), values: make([]string, len(values)), hash: dims}
	for i, value := range values {
		v.values[i] = (*v.packed)[ends[i]-len(value) : ends[i]]
	}
	service := e.core.service
	v.wide = append(make([]string, 0, 2+e.keys.Scopes), e.wide[:]...)
	for i, d := range e.keys.Dims[:e.keys.Scopes] {
		v.wide = append(v.wide, service.Scope(d.Name, values[i], d.Secret))
	}
	v.head = string(e.keys.AppendHead(make([]byte, 0, 128), values))
	if len(b) <= maxRemembered {
		place.Store(v)
	}
	return v
}

// cutValues reports whether packed starts with exactly values, given that it holds as many, and returns the rest.
func cutValues(packed string, values []string) (rest string, ok bool) {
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
