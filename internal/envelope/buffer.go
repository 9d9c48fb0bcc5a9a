package envelope

import "sync"

// maxKept is the largest buffer that is used again.
const maxKept = 4 << 20

// A Buffer is room for a payload on its way in or out. A large value would otherwise cost the collector
// several times its size on each read from the backend, and on each load.
type Buffer struct{ Bytes []byte }

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// NewBuffer returns an empty buffer.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Free lets b be used again, so nothing may refer to its bytes any more. It need not be called, and b may be nil.
func (b *Buffer) Free() {
	if b != nil && cap(b.Bytes) <= maxKept {
		b.Bytes = b.Bytes[:0]
		buffers.Put(b)
	}
}
