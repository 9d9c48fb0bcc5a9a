package grammar

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// A QueryText is what a cache.Query holds: the canonical encoding of a filter, or QueryFailed and the reason
// why it has none.
type QueryText string

// QueryFailed starts no encoding, as no msgpack value starts with this byte.
const QueryFailed = "\xc1"

// A queryID is a struct whose one field is a QueryText.
type queryID interface {
	// QueryShape describes the filter's type, or says why it cannot be one.
	QueryShape() (string, error)
}

func isQuery(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 1 && t.Field(0).Type == reflect.TypeFor[QueryText]()
}

func queryShape(t reflect.Type) (string, error) {
	q, _ := reflect.TypeAssert[queryID](reflect.Zero(t))
	return q.QueryShape()
}

// sameQueryShape takes types that an encoder has accepted.
func sameQueryShape(a, b reflect.Type) bool {
	shapeA, _ := queryShape(a)
	shapeB, _ := queryShape(b)
	return shapeA == shapeB
}

// appendQuery appends a digest of the encoding, which is long, binary, and often holds what someone searched for.
func appendQuery(dst []byte, text string) ([]byte, error) {
	if why, failed := strings.CutPrefix(text, QueryFailed); failed {
		return dst, fmt.Errorf("id: the query cannot be encoded: %s", why)
	}
	sum := sha256.Sum256(unsafe.Slice(unsafe.StringData(text), len(text)))
	return hex.AppendEncode(dst, sum[:DigestLen/2]), nil
}

// GuardNormalize returns normalize, changed to leave alone an id with a query that could not be encoded.
// Such a query has the zero filter as its value, so normalizing it would turn an error into the wrong record.
func (e *IDEncoder[K]) GuardNormalize(normalize func(K) K) func(K) K {
	queries := slices.DeleteFunc(slices.Clone(e.leaves), func(l leaf) bool { return l.kind != reflect.Struct })
	if normalize == nil || len(queries) == 0 {
		return normalize
	}
	return func(id K) K {
		for i := range queries {
			if strings.HasPrefix(*(*string)(unsafe.Add(unsafe.Pointer(&id), queries[i].offset)), QueryFailed) {
				return id
			}
		}
		return normalize(id)
	}
}
