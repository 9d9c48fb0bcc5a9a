package envelope

import (
	"math/rand/v2"
	"strconv"
)

// A generation is stored in decimal, so that INCR works on it. New ones are drawn from
// [minGeneration, 2*minGeneration), which leaves room to count upwards and excludes what INCR
// makes of a missing key.
const minGeneration = 1 << 61

// NewGeneration returns a random generation and the bytes to store for it.
func NewGeneration() (uint64, []byte) {
	value := minGeneration + rand.Uint64N(minGeneration)
	return value, strconv.AppendUint(make([]byte, 0, 19), value, 10)
}

// An entity's own generation also holds a mark of its scopes, by which a program that does not define the entity
// can check the scopes that it invalidates with. Such generations start at marked, and have the mark at markShift.
const (
	marked    = 2 * minGeneration
	markShift = 48
)

// A Mark is a digest of an entity's scopes, from 1 to MaxMark. 0 is none.
type Mark uint16

// MaxMark is the greatest Mark.
const MaxMark = 1<<12 - 1

// BySet is the mark of a record's generation that a Set has made. No other generation of a record has a mark.
const BySet Mark = 1

// NewGeneration is the function of that name, for a generation that holds m.
func (m Mark) NewGeneration() (uint64, []byte) {
	if m == 0 {
		return NewGeneration()
	}
	value := marked + uint64(m)<<markShift + rand.Uint64N(1<<markShift)
	return value, strconv.AppendUint(make([]byte, 0, 19), value, 10)
}

// MarkOf returns the mark that a generation holds, or 0.
func MarkOf(generation uint64) Mark { return Mark((max(generation, marked) - marked) >> markShift) }

// ParseGeneration returns the generation in data, or 0 if lamina could not have written it.
func ParseGeneration(data []byte) uint64 {
	if len(data) != 19 {
		return 0
	}
	value, err := strconv.ParseUint(string(data), 10, 63)
	if err != nil || value < minGeneration || value >= 3*minGeneration {
		return 0
	}
	return value
}
