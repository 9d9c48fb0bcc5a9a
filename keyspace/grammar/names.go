package grammar

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Service is a checked service name. Its methods name the service's generations and leases.
type Service string

// Generations returns what every generation's name starts with.
func (s Service) Generations() string { return string(s) + ":gen:" }

// All names the generation of everything in the service.
func (s Service) All() string { return string(s) + ":gen:all" }

// Entity names the generation of one entity.
func (s Service) Entity(name string) string { return string(s) + ":gen:entity:" + name }

// Scope names the generation of one value of a scope.
func (s Service) Scope(name, value string, secret bool) string {
	b := append(make([]byte, 0, 128), s...)
	b = append(append(append(b, ":gen:scope:"...), name...), '=')
	return string(AppendPart(b, value, secret))
}

// Tag names the generation of one tag.
func (s Service) Tag(tag string) string {
	b := append(make([]byte, 0, 128), s...)
	return string(AppendPart(append(b, ":gen:tag:"...), tag, false))
}

// Tags names the generation that every tag invalidation deletes first.
func (s Service) Tags() string { return string(s) + ":gen:tags" }

// IsTag reports whether key names the generation of a tag.
func (s Service) IsTag(key string) bool { return strings.HasPrefix(key[len(s):], ":gen:tag:") }

// entityOf returns the entity, if key names the generation of a record.
func (s Service) entityOf(key string) (string, bool) {
	rest, ok := strings.CutPrefix(key[len(s):], ":gen:record:")
	entity, _, _ := strings.Cut(rest, ":")
	return entity, ok
}

// Lease names the lease on loading an entry under one value of its record's generation.
// Two leases that collide only take turns.
func (s Service) Lease(entry string, record uint64) string {
	b := append(append(make([]byte, 0, 96), s...), ":lease:"...)
	return string(strconv.AppendUint(b, xxhash.Sum64String(entry)^record, 36))
}

// AppendGeneration appends the digest of an entry's wide generations: those of the service,
// the entity, and each scope in the order of their names. It is 12 characters, or 60 bits.
func AppendGeneration(dst []byte, wide []uint64) []byte {
	buf := make([]byte, 0, 8*(2+MaxDimensions))
	for _, value := range wide {
		buf = binary.BigEndian.AppendUint64(buf, value)
	}
	return appendToken(dst, xxhash.Sum64(buf), 12)
}

// appendToken appends the top 5n bits of sum, as n digits in base 32.
func appendToken(dst []byte, sum uint64, n int) []byte {
	for range n {
		dst = append(dst, "0123456789abcdefghijklmnopqrstuv"[sum>>59])
		sum <<= 5
	}
	return dst
}
