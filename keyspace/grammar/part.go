// Package grammar is not for users: it writes the names of entries, generations and leases.
// It is part of lamina's inside, and may change in any release.
// The names themselves are a protocol between releases, and never change.
package grammar

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// Limits, in bytes as written.
const (
	MaxKey  = 250
	MaxPart = 64
)

// Marks. Each is escaped wherever it occurs in text.
const (
	DigestMark = "#"  // starts a digested part
	TailMark   = "##" // starts the digest that ends an overlong key
	FieldMark  = ","  // separates the fields of a struct id
)

// DigestLen is the number of hex digits in a digest: 128 bits of SHA-256.
const DigestLen = 32

const (
	inGeneration = 1 << iota
	inName
	inText
)

// class says where each byte may stand unescaped.
var class = func() (c [256]uint8) {
	for flags, set := range map[uint8]string{
		inGeneration | inName | inText: "0123456789abcdefghijklmnopqrstuvwxyz",
		inName | inText:                "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_.",
		inText:                         "/@+",
	} {
		for i := range len(set) {
			c[set[i]] = flags
		}
	}
	return c
}()

func consistsOf(s string, flag uint8) bool {
	for i := range len(s) {
		if class[s[i]]&flag == 0 {
			return false
		}
	}
	return true
}

// IsToken reports whether s can be a shape or a generation: lower-case letters and digits.
func IsToken(s string) bool { return s != "" && len(s) <= MaxPart && consistsOf(s, inGeneration) }

// CheckName checks the name of a service, entity or dimension.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > MaxPart:
		return fmt.Errorf("is %d bytes long; the limit is %d", len(name), MaxPart)
	case !consistsOf(name, inName):
		return fmt.Errorf("%q may hold only ASCII letters, digits, '-', '_' and '.'", name)
	}
	return nil
}

// CheckEntity is CheckName for an entity, which may not be named like the other kinds of key.
func CheckEntity(name string) error {
	if name == "gen" || name == "lease" {
		return fmt.Errorf("%q is reserved; choose another", name)
	}
	return CheckName(name)
}

// AppendEscaped appends text, with every byte that could mean something as %XX.
func AppendEscaped(dst []byte, text string) []byte {
	const digits = "0123456789ABCDEF"
	for i := range len(text) {
		if b := text[i]; class[b]&inText != 0 {
			dst = append(dst, b)
		} else {
			dst = append(dst, '%', digits[b>>4], digits[b&15])
		}
	}
	return dst
}

// AppendPart appends text as one part of a key: escaped, or digested if secret or long.
func AppendPart(dst []byte, text string, secret bool) []byte {
	if isPlain(text, secret) {
		return append(dst, text...)
	}
	start := len(dst)
	dst = AppendEscaped(dst, text)
	if secret || len(dst)-start > MaxPart {
		return digest(dst, start, start, DigestMark)
	}
	return dst
}

// isPlain reports whether text stands in a key as it is.
func isPlain(text string, secret bool) bool {
	return !secret && len(text) <= MaxPart && consistsOf(text, inText)
}

// Clamp shortens the key in dst[start:] to MaxKey. It keeps the leading parts that fit, and
// ends with a digest of the whole key.
func Clamp(dst []byte, start int) []byte {
	if len(dst)-start <= MaxKey {
		return dst
	}
	return shorten(dst, start)
}

func shorten(dst []byte, start int) []byte {
	cut := start + MaxKey - len(TailMark) - DigestLen
	for dst[cut-1] != ':' {
		cut--
	}
	return digest(dst, start, cut, TailMark)
}

// digest replaces dst[cut:] by mark and the digest of dst[start:].
func digest(dst []byte, start, cut int, mark string) []byte {
	sum := sha256.Sum256(dst[start:])
	clear(dst[cut:]) // leave no secret in the buffer's spare room
	return hex.AppendEncode(append(dst[:cut], mark...), sum[:DigestLen/2])
}
