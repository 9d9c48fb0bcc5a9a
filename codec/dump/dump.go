// Package dump is not for users: it lets the lamina command read msgpack with the codec's own reader.
// It is part of lamina's inside, and may change in any release.
package dump

import "github.com/lamina/lamina/codec/internal/wire"

// MaxDepth is how deep a value may nest.
const MaxDepth = wire.MaxDumpDepth

// Msgpack returns data as JSON, without knowing its Go type. text appends a string or a bin.
func Msgpack(data []byte, text func(dst, data []byte) []byte) ([]byte, error) {
	return wire.Dump(data, text)
}
