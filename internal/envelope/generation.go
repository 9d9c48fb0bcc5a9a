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
