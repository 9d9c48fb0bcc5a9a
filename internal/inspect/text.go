package inspect

import (
	"strconv"
	"strings"

	"github.com/lamina/lamina/keyspace"
)

// shownDigits is how much of a digest tells it from the others on a page.
const shownDigits = 8

// JoinParts writes a key's parts for a person.
func JoinParts(parts []keyspace.Part, separator string) string {
	texts := make([]string, len(parts))
	for i, p := range parts {
		texts[i] = Readable(p.Value)
		if p.Digested {
			texts[i] = "#" + p.Value[:shownDigits] + "…"
		}
		if p.Name != "" {
			texts[i] = p.Name + "=" + texts[i]
		}
	}
	return strings.Join(texts, separator)
}

// Readable returns users' text as it is, or in Go's quotes if some of it would not show.
func Readable(text string) string {
	unseen := func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }
	if text != strings.TrimSpace(text) || strings.ContainsFunc(text, unseen) {
		return strconv.Quote(text)
	}
	return text
}

// Shorten cuts text after so many bytes.
func Shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
