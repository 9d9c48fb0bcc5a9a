package wire

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

var (
	errShort = errors.New("the payload ends early")
	errRange = errors.New("a number is out of range")
)

// maxChunk bounds what a short string keeps alive when the rest of its value has gone.
const maxChunk = 4 << 10

// reader reads msgpack primitives. After its first error it is at the end of the data, and returns zeros.
type reader struct {
	data []byte
	pos  int
	err  error

	chunk   []byte // short strings share allocations
	strings int    // the bytes of those that have been read
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.pos = len(r.data)
}

func (r *reader) unexpected(tag byte, want string) {
	r.fail(fmt.Errorf("found byte %#02x where %s belongs", tag, want))
}

// finish returns the first error, and refuses bytes that were not read.
func (r *reader) finish() error {
	if left := len(r.data) - r.pos; left > 0 {
		return fmt.Errorf("%d bytes follow the value", left)
	}
	return r.err
}

func (r *reader) tag() byte {
	if r.pos >= len(r.data) {
		r.fail(errShort)
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

// accept skips the next byte if it is tag.
func (r *reader) accept(tag byte) bool {
	if r.pos < len(r.data) && r.data[r.pos] == tag {
		r.pos++
		return true
	}
	return false
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.data)-r.pos) {
		r.fail(errShort)
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

// number reads a big-endian number of 1<<log bytes.
func (r *reader) number(log byte) uint64 {
	switch b := r.take(1 << log); len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(be.Uint16(b))
	case 4:
		return uint64(be.Uint32(b))
	case 8:
		return be.Uint64(b)
	default:
		return 0
	}
}

// integer reads any integer as two's complement, and says whether it is negative.
func (r *reader) integer() (v uint64, minus bool) {
	switch tag := r.tag(); {
	case tag < fixMap:
		return uint64(tag), false
	case tag >= negative:
		return uint64(int8(tag)), true
	case tag-uint8Tag < 4:
		return r.number(tag - uint8Tag), false
	case tag-int8Tag < 4:
		shift := 64 - 8<<(tag-int8Tag)
		signed := int64(r.number(tag-int8Tag)<<shift) >> shift
		return uint64(signed), signed < 0
	default:
		r.unexpected(tag, "an integer")
		return 0, false
	}
}

// signed reads an integer that fits in size bytes.
func (r *reader) signed(size uintptr) int64 {
	v, minus := r.integer()
	if shift := 64 - 8*size; int64(v)<<shift>>shift != int64(v) || !minus && v > math.MaxInt64 {
		r.fail(errRange)
	}
	return int64(v)
}

func (r *reader) unsigned(size uintptr) uint64 {
	v, minus := r.integer()
	if minus || v>>(8*size) != 0 {
		r.fail(errRange)
	}
	return v
}

// count reads the start of an array or a map. The count is at most the number of bytes left.
func (r *reader) count(fix, wide byte, want string) int {
	var n uint64
	switch tag := r.tag(); {
	case tag&0xf0 == fix:
		n = uint64(tag & 0x0f)
	case tag-wide < 2:
		n = r.number(tag - wide + 1)
	default:
		r.unexpected(tag, want)
	}
	if n > uint64(len(r.data)-r.pos) {
		r.fail(errShort)
		return 0
	}
	return int(n)
}

func (r *reader) array() int { return r.count(fixArray, array16, "an array") }

func (r *reader) arrayOf(want int) {
	if n := r.array(); n != want {
		r.fail(fmt.Errorf("found an array of %d where one of %d belongs", n, want))
	}
}

// raw reads a str or a bin, without copying it.
func (r *reader) raw() []byte {
	if rest := r.data[r.pos:]; len(rest) > 0 { // most are short
		if n := int(rest[0] - fixStr); n < 32 && n < len(rest) {
			r.pos += 1 + n
			return rest[1 : 1+n]
		}
	}
	switch tag := r.tag(); {
	case tag&0xe0 == fixStr:
		return r.take(uint64(tag & 0x1f))
	case tag-str8 < 3:
		return r.take(r.number(tag - str8))
	case tag-bin8 < 3:
		return r.take(r.number(tag - bin8))
	default:
		r.unexpected(tag, "a string")
		return nil
	}
}

func (r *reader) string() string {
	b := r.raw()
	if len(b) == 0 {
		return ""
	}
	r.strings += len(b)
	if len(b) > cap(r.chunk)-len(r.chunk) {
		size := min(max(model.StringChunk, r.strings/8), maxChunk)
		if len(r.chunk) > 0 && len(b) > size/8 || len(b) > size/2 {
			return string(b) // so that little of a chunk is ever abandoned
		}
		r.chunk = make([]byte, 0, min(size, len(b)+len(r.data)-r.pos))
	}
	r.chunk = append(r.chunk, b...)
	return unsafe.String(&r.chunk[len(r.chunk)-len(b)], len(b))
}

// wellFormed checks that data is one msgpack value that holds all it claims to, so that a type's own decoder
// cannot be made to allocate for more.
func wellFormed(data []byte) error {
	r := reader{data: data}
	r.skip(0)
	return r.finish()
}

func (r *reader) skip(depth int) {
	if depth > model.MaxDepth {
		r.fail(model.ErrTooDeep)
	}
	tag, children := r.tag(), 0
	if r.err != nil {
		return
	}
	switch {
	case tag == null, tag == boolNo, tag == boolYes:
	case tag == real32, tag == real64:
		r.number(tag - real32 + 2)
	case tag-ext8 < 3:
		r.take(r.number(tag-ext8) + 1)
	case tag-fixExt1 < 5:
		r.take(1<<(tag-fixExt1) + 1)
	default:
		r.pos--
		switch {
		case tag&0xf0 == fixMap, tag-map16 < 2:
			children = 2 * r.count(fixMap, map16, "a map")
		case tag&0xf0 == fixArray, tag-array16 < 2:
			children = r.array()
		case tag&0xe0 == fixStr, tag-str8 < 3, tag-bin8 < 3:
			r.raw()
		default:
			r.integer()
		}
	}
	for ; children > 0 && r.err == nil; children-- {
		r.skip(depth + 1)
	}
}
