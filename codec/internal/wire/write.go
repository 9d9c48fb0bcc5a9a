// Package wire stores values as msgpack, by the model of their type. It writes and reads the format's primitives
// on byte slices itself, because a library decoder allocates whatever length its input claims.
package wire

import (
	"encoding/binary"
	"math"
	"unicode/utf8"
	"unsafe"
)

// First bytes, from the msgpack specification.
const (
	fixMap   = 0x80
	fixArray = 0x90
	fixStr   = 0xa0
	null     = 0xc0
	boolNo   = 0xc2
	boolYes  = 0xc3
	bin8     = 0xc4
	ext8     = 0xc7
	real32   = 0xca
	real64   = 0xcb
	uint8Tag = 0xcc
	int8Tag  = 0xd0
	fixExt1  = 0xd4
	fixExt4  = 0xd6
	fixExt8  = 0xd7
	str8     = 0xd9
	array16  = 0xdc
	map16    = 0xde
	negative = 0xe0
)

var be = binary.BigEndian

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, boolYes)
	}
	return append(b, boolNo)
}

func appendUint(b []byte, v uint64) []byte {
	switch {
	case v < fixMap:
		return append(b, byte(v))
	case v <= math.MaxUint32:
		return appendSized(b, uint8Tag, uint32(v))
	default:
		return be.AppendUint64(append(b, uint8Tag+3), v)
	}
}

func appendInt(b []byte, v int64) []byte {
	switch {
	case v >= 0:
		return appendUint(b, uint64(v))
	case v >= -32:
		return append(b, byte(v))
	case v >= math.MinInt8:
		return append(b, int8Tag, byte(v))
	case v >= math.MinInt16:
		return be.AppendUint16(append(b, int8Tag+1), uint16(v))
	case v >= math.MinInt32:
		return be.AppendUint32(append(b, int8Tag+2), uint32(v))
	default:
		return be.AppendUint64(append(b, int8Tag+3), uint64(v))
	}
}

// appendSized writes n in one, two or four bytes, after first or one of the two tags that follow it.
func appendSized(b []byte, first byte, n uint32) []byte {
	switch {
	case n <= math.MaxUint8:
		return append(b, first, byte(n))
	case n <= math.MaxUint16:
		return be.AppendUint16(append(b, first+1), uint16(n))
	default:
		return be.AppendUint32(append(b, first+2), n)
	}
}

// appendCount starts an array or a map.
func appendCount(b []byte, fix, wide byte, n int) []byte {
	switch {
	case n < 16:
		return append(b, fix|byte(n))
	case n <= math.MaxUint16:
		return be.AppendUint16(append(b, wide), uint16(n))
	default:
		return be.AppendUint32(append(b, wide+1), uint32(n))
	}
}

func appendArray(b []byte, n int) []byte { return appendCount(b, fixArray, array16, n) }

func appendBytes(b, v []byte) []byte { return append(appendSized(b, bin8, uint32(len(v))), v...) }

// appendString writes a str, or a bin for the bytes that a str may not hold.
func appendString(b []byte, s string) []byte {
	switch {
	case !isASCII(s) && !utf8.ValidString(s):
		b = appendSized(b, bin8, uint32(len(s)))
	case len(s) < 32:
		b = append(b, fixStr|byte(len(s)))
	default:
		b = appendSized(b, str8, uint32(len(s)))
	}
	return append(b, s...)
}

// isASCII reads whole words, the last of which overlaps, so that a short string takes few branches.
func isASCII(s string) bool {
	b, le := unsafe.Slice(unsafe.StringData(s), len(s)), binary.LittleEndian
	var bits uint64
	switch n := len(b); {
	case n >= 8:
		bits = le.Uint64(b[n-8:])
		for ; len(b) > 16; b = b[16:] {
			bits |= le.Uint64(b) | le.Uint64(b[8:])
		}
		if len(b) > 8 {
			bits |= le.Uint64(b)
		}
	case n >= 4:
		bits = uint64(le.Uint32(b) | le.Uint32(b[n-4:]))
	case n > 0:
		bits = uint64(b[0] | b[n/2] | b[n-1])
	}
	return bits&0x8080808080808080 == 0
}
