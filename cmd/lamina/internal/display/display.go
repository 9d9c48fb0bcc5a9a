// Package display makes text from Redis safe for a terminal, and draws bars.
package display

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Escape writes what is not printable in s, invalid UTF-8 included, as Go would in a string.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || n > 1) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.Quote(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// Text is any bytes. It prints as it is if it is a plain word, and otherwise in Go's quotes.
type Text string

// String implements fmt.Stringer.
func (t Text) String() string {
	quoted := strconv.Quote(string(t))
	if t == "" || len(quoted) != len(t)+2 || strings.Contains(string(t), " ") {
		return quoted
	}
	return string(t)
}

// MarshalText quotes only what JSON cannot hold: invalid UTF-8.
func (t Text) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return []byte(t), nil
	}
	return strconv.AppendQuote(nil, string(t)), nil
}

// JSON writes v on one line. Unlike encoding/json, it escapes all that is not printable, such as
// the 8-bit control codes.
func JSON[T any](w io.Writer, v T) error {
	var raw, safe strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if strconv.IsPrint(r) || r == '\n' {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

// Bar draws part as a share of whole.
func Bar(part, whole int64) string {
	const width = 20
	filled := int(Share(part, whole)*width + 0.5)
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

// Share returns part over whole, from 0 to 1.
func Share(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(float64(part)/float64(whole), 0), 1)
}

// Percent prints a Share.
func Percent(part, whole int64) string { return fmt.Sprintf("%.1f%%", 100*Share(part, whole)) }

// Bytes prints a size in binary units.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Count prints n with its noun, such as "1 key" or "1,024 keys".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
