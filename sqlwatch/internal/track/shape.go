package track

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A shape is what a statement's words show. Only the atomic fields ever change.
type shape struct {
	plan.Statement
	text string
	ran  atomic.Bool // it has been met outside a load

	checked atomic.Pointer[writersCheck] // the last of namesWriter

	alters     bool         // it may change a definition
	setsConfig bool         // it calls set_config
	sets       []assignment // what it sets, if it does nothing else

	control   control
	isolation Isolation
	savepoint string
}

// A writersCheck says whether a statement names one of a catalog's Writers.
type writersCheck struct {
	catalog *catalog.Catalog
	names   bool
}

// namesWriter reports whether the statement has one of the catalog's Writers among its names.
func (sh *shape) namesWriter(known *catalog.Catalog) bool {
	if known == nil || len(known.Writers) == 0 {
		return false
	}
	if last := sh.checked.Load(); last != nil && last.catalog == known {
		return last.names
	}
	tokens, _ := sqltext.Split(sh.text, sqltext.Postgres) // the database will refuse what cannot be split
	names := slices.ContainsFunc(tokens, func(t sqltext.Token) bool {
		return t.IsName() && slices.Contains(known.Writers, t.Text)
	})
	sh.checked.Store(&writersCheck{known, names})
	return names
}

// A control is what a statement does to a transaction.
type control uint8

const (
	noControl control = iota
	begins
	commits
	commitsAndChains
	aborts
	abortsAndChains
	abortsInPart
	marksSavepoint
	releasesSavepoint
	setsTransaction
	importsSnapshot
	mayBeginOrEnd // it is several statements, and one of them may do either
)

const maxRememberedText = 16 << 10

// shapes remembers the shapes of recent texts, so that a statement is not read again each time that it runs.
type shapes struct {
	seed  maphash.Seed
	slots [4096]atomic.Pointer[shape]
}

func (c *shapes) of(text string, d sqltext.Dialect) *shape {
	slot := &c.slots[maphash.String(c.seed, text)%uint64(len(c.slots))]
	if known := slot.Load(); known != nil && known.text == text {
		return known
	}
	sh := readShape(strings.Clone(text), d) // some query builders make the string over a buffer that they reuse
	if len(text) <= maxRememberedText {
		slot.Store(sh)
	}
	return sh
}

// schemaVerbs has "truncate" because the truncation of one partition fires no trigger, and shows only in the catalogue.
var schemaVerbs = []string{"create", "alter", "drop", "grant", "revoke", "refresh", "import", "do", "truncate"}

func readShape(text string, d sqltext.Dialect) *shape {
	sh := &shape{Statement: plan.Classify(text), text: text}
	if !sh.Calls && !sh.Several && (sh.Verb == "select" || slices.Contains(rowVerbs, sh.Verb)) {
		return sh
	}
	tokens, _ := sqltext.Split(text, d) // the database will refuse what cannot be split
	sh.setsConfig = slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Text == "set_config" })
	sh.alters = has(tokens[:min(1, len(tokens))], schemaVerbs...) || sh.Several && has(tokens, schemaVerbs...)
	if sh.Several {
		sh.control = controlOfSeveral(tokens)
		return sh
	}
	tokens, _ = tokens.Statement()
	sh.control = controlOf(tokens)
	switch {
	case sh.control == begins || sh.control == setsTransaction:
		sh.isolation = isolationOf(tokens)
	case sh.control == marksSavepoint || sh.control == releasesSavepoint:
		sh.savepoint = tokens.At(len(tokens) - 1).Text
	case sh.Verb == "set":
		sh.sets = readSet(tokens, text)
	case sh.Verb == "select" && sh.setsConfig:
		sh.sets = readSetConfig(tokens)
	}
	return sh
}

func has(tokens sqltext.Tokens, words ...string) bool {
	return slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return slices.ContainsFunc(words, t.Is) })
}

func controlOf(tokens sqltext.Tokens) control {
	first := tokens[:min(1, len(tokens))]
	chains := has(tokens, "chain") && !has(tokens, "no")
	switch {
	case has(first, "begin", "start"):
		return begins
	case has(first, "commit", "end") && chains:
		return commitsAndChains
	case has(first, "commit", "end"):
		return commits
	case has(first, "rollback") && has(tokens, "to"):
		return abortsInPart
	case has(first, "rollback", "abort") && chains:
		return abortsAndChains
	case has(first, "rollback", "abort"), has(first, "prepare") && tokens.At(1).Is("transaction"):
		return aborts
	case has(first, "savepoint"):
		return marksSavepoint
	case has(first, "release"):
		return releasesSavepoint
	case !has(first, "set") || has(tokens, "characteristics"):
		return noControl
	case has(tokens, "transaction") && has(tokens, "snapshot"):
		return importsSnapshot
	case has(tokens, "transaction", "transaction_isolation") || tokens.At(1).Is("constraints"):
		return setsTransaction
	}
	return noControl
}

func controlOfSeveral(tokens sqltext.Tokens) control {
	if has(tokens, "begin", "start", "savepoint", "commit", "end", "rollback", "abort", "release", "prepare") {
		return mayBeginOrEnd
	}
	return noControl
}

func isolationOf(tokens sqltext.Tokens) Isolation {
	switch {
	case has(tokens, "committed", "uncommitted"):
		return ReadCommitted
	case has(tokens, "isolation", "transaction_isolation"):
		return Snapshot
	}
	return DefaultIsolation
}
