package httpcache

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"unique"
)

// A selector is a digest of a request's values for some headers. It keeps cookies and credentials out of the
// backend, and is keyed if they could be guessed.
type selector [16]byte

func (s selector) number() uint32 { return binary.BigEndian.Uint32(s[:]) }

// A scratch is a reused buffer, so that no header's length makes a hit allocate.
type scratch struct{ bytes []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func newScratch() *scratch { return scratches.Get().(*scratch) }

func (b *scratch) add(texts ...string) {
	for _, text := range texts {
		b.bytes = append(b.bytes, text...)
	}
}

// addLower is not strings.ToLower, which turns some other letters into ASCII ones.
func (b *scratch) addLower(text string) {
	for _, c := range []byte(text) {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		b.bytes = append(b.bytes, c)
	}
}

// sum returns the digest of what was added, and frees b.
func (b *scratch) sum() selector {
	sum := sha256.Sum256(b.bytes)
	b.free()
	return selector(sum[:])
}

// text returns what was added, and frees b. It allocates only for a text that it has not returned lately.
func (b *scratch) text() (text string) {
	if len(b.bytes) > 0 {
		text = unique.Make(string(b.bytes)).Value()
	}
	b.free()
	return text
}

func (b *scratch) free() {
	if cap(b.bytes) <= maxHeaderBytes {
		b.bytes = b.bytes[:0]
		scratches.Put(b)
	}
}
