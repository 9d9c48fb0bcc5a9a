// Package sqltext splits SQL into tokens, and finds the names in it. It parses no statement: what a
// statement means is asked of the database.
package sqltext

import (
	"errors"
	"strings"
)

// A Dialect says whose rules of quoting apply.
type Dialect uint8

// The dialects. Postgres has standard_conforming_strings on.
const (
	Postgres Dialect = iota
	SQLite
)

// A Kind is a class of token.
type Kind uint8

// The kinds. The zero Kind stands for the end of the text.
const (
	Word     Kind = iota + 1 // a keyword or a name without quotes; Text is in lower case
	Quoted                   // a name in quotes; Text is the name
	String                   // Text is the value, but with the backslashes of E'…' left in
	Number                   // without a sign
	Param                    // $1; Text is the digits
	Operator                 // a run of operator characters
	Mark                     // "::", or any other single character
)

// A Token is one piece of SQL. It came from the bytes Start to End.
type Token struct {
	Kind       Kind
	Text       string
	Start, End int
}

// Is reports whether t is this keyword, operator or mark.
func (t Token) Is(text string) bool {
	return t.Text == text && (t.Kind == Word || t.Kind == Operator || t.Kind == Mark)
}

// IsName reports whether t could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// Tokens are a text without its spaces and comments.
type Tokens []Token

// At returns token i, or the zero Token if there is none.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

var (
	errOpenQuote   = errors.New("a quote or a comment is not closed")
	errUnicodeName = errors.New(`a name is written with U&"…"`)
)

// Split returns the tokens of text.
func Split(text string, d Dialect) (Tokens, error) {
	tokens := make(Tokens, 0, len(text)/6+1)
	l := lexer{text: text, dialect: d}
	for {
		t := l.next()
		if t.Kind == 0 {
			return tokens, l.err
		}
		tokens = append(tokens, t)
	}
}

type lexer struct {
	text    string
	dialect Dialect
	at      int
	err     error
}

// next returns the zero Token at the end of the text, and after an error.
func (l *lexer) next() Token {
	l.skipBlank()
	if l.at >= len(l.text) || l.err != nil {
		return Token{}
	}
	start := l.at
	kind, text := l.scan()
	if l.err != nil {
		return Token{}
	}
	return Token{Kind: kind, Text: text, Start: start, End: l.at}
}

func (l *lexer) has(prefix string) bool { return strings.HasPrefix(l.text[l.at:], prefix) }

func (l *lexer) peek(ahead int) byte {
	if l.at+ahead >= len(l.text) {
		return 0
	}
	return l.text[l.at+ahead]
}

// take passes the bytes that match, and returns them.
func (l *lexer) take(match func(byte) bool) string {
	start := l.at
	for l.at < len(l.text) && match(l.text[l.at]) {
		l.at++
	}
	return l.text[start:l.at]
}

func (l *lexer) skipBlank() {
	for l.err == nil {
		l.take(isSpace)
		switch {
		case l.has("--"):
			l.take(func(c byte) bool { return c != '\n' && (c != '\r' || l.dialect == SQLite) })
		case l.has("/*"):
			l.skipComment()
		default:
			return
		}
	}
}

// skipComment passes a comment in /* and */. In PostgreSQL they nest.
func (l *lexer) skipComment() {
	l.at += len("/*")
	for depth := 1; depth > 0; {
		switch {
		case l.at >= len(l.text):
			l.err = errOpenQuote
			return
		case l.has("*/"):
			depth--
			l.at += len("*/")
		case l.has("/*") && l.dialect == Postgres:
			depth++
			l.at += len("/*")
		default:
			l.at++
		}
	}
}

func (l *lexer) scan() (Kind, string) {
	c := l.peek(0)
	postgres := l.dialect == Postgres
	switch {
	case c == '\'':
		return String, l.quoted('\'', false)
	case c == '"', c == '`' && !postgres:
		return Quoted, l.quoted(c, false)
	case c == '[' && !postgres:
		l.at++
		return Quoted, l.until("]")
	case postgres && c|0x20 == 'e' && l.peek(1) == '\'':
		return String, l.escapeString()
	case postgres && c|0x20 == 'u' && l.peek(1) == '&' && l.peek(2) == '"':
		l.err = errUnicodeName
		return 0, ""
	case isLetter(c):
		return Word, lowerASCII(l.take(func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }))
	case isDigit(c), c == '.' && isDigit(l.peek(1)):
		return Number, l.take(func(c byte) bool { return isDigit(c) || c == '.' })
	case c == '$':
		return l.dollar()
	case isOperator(c):
		return Operator, l.take(func(c byte) bool { return isOperator(c) && !l.has("--") && !l.has("/*") })
	case l.has("::"):
		l.at += len("::")
		return Mark, "::"
	}
	l.at++
	return Mark, l.text[l.at-1 : l.at]
}

// quoted reads a text in quotes, in which a quote is doubled.
func (l *lexer) quoted(quote byte, backslashes bool) string {
	start := l.at + 1
	for l.at = start; l.at < len(l.text); l.at++ {
		c := l.text[l.at]
		switch {
		case c == '\\' && backslashes, c == quote && l.peek(1) == quote:
			l.at++
		case c == quote:
			l.at++
			return strings.ReplaceAll(l.text[start:l.at-1], string([]byte{quote, quote}), string(quote))
		}
	}
	l.at = len(l.text)
	l.err = errOpenQuote
	return ""
}

// escapeString reads E'…', and the strings that continue it on later lines, where backslashes still escape.
func (l *lexer) escapeString() string {
	l.at++
	text := l.quoted('\'', true)
	for l.err == nil {
		ahead := *l
		ahead.skipBlank()
		if ahead.peek(0) != '\'' {
			break
		}
		l.at = ahead.at
		text += l.quoted('\'', true)
	}
	return text
}

// until passes end, and returns what came before it.
func (l *lexer) until(end string) string {
	text, _, found := strings.Cut(l.text[l.at:], end)
	if !found {
		l.err = errOpenQuote
		return ""
	}
	l.at += len(text) + len(end)
	return text
}

// dollar reads a parameter, or a string between two of $tag$.
func (l *lexer) dollar() (Kind, string) {
	start := l.at
	l.at++
	if isDigit(l.peek(0)) {
		return Param, l.take(isDigit)
	}
	l.take(func(c byte) bool { return isLetter(c) || isDigit(c) })
	if l.dialect == Postgres && l.peek(0) == '$' {
		l.at++
		return String, l.until(l.text[start:l.at])
	}
	l.at = start + 1
	return Mark, "$"
}

func isSpace(c byte) bool    { return c == ' ' || '\t' <= c && c <= '\r' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isLetter(c byte) bool   { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
func isOperator(c byte) bool { return strings.IndexByte("+-*/<>=~!@#%^&|?", c) >= 0 }

// lowerASCII folds a name as both databases do: other letters keep their case.
func lowerASCII(word string) string {
	first := strings.IndexFunc(word, func(r rune) bool { return 'A' <= r && r <= 'Z' })
	if first < 0 {
		return word
	}
	folded := []byte(word)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] |= 0x20
		}
	}
	return string(folded)
}

// QuoteName writes a name so that both databases take it as it is.
func QuoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
