package sqltext

import "slices"

// Statement returns the tokens without the semicolons that end them, and whether they are one statement.
func (ts Tokens) Statement() (_ Tokens, single bool) {
	for ts.At(len(ts) - 1).Is(";") {
		ts = ts[:len(ts)-1]
	}
	return ts, !slices.ContainsFunc(ts, func(t Token) bool { return t.Is(";") })
}

// Nesting returns how t changes the depth of brackets.
func (t Token) Nesting() int {
	switch {
	case t.Is("("), t.Is("["):
		return 1
	case t.Is(")"), t.Is("]"):
		return -1
	}
	return 0
}

// Inside returns what is in a pair of brackets, if the tokens are exactly such a pair and start with open.
func (ts Tokens) Inside(open string) (_ Tokens, ok bool) {
	if !ts.At(0).Is(open) {
		return nil, false
	}
	depth := 0
	for i, t := range ts {
		depth += t.Nesting()
		if depth == 0 {
			return ts[1:i], i == len(ts)-1
		}
	}
	return nil, false
}

// Cut splits the tokens at each separator that is outside all brackets.
func (ts Tokens) Cut(separator string) []Tokens {
	var parts []Tokens
	var depth, start int
	for i, t := range ts {
		depth += t.Nesting()
		if depth == 0 && t.Is(separator) {
			parts = append(parts, ts[start:i])
			start = i + 1
		}
	}
	return append(parts, ts[start:])
}

// IsCall reports whether token i is a name before a parenthesis. So is a keyword such as IN, and an alias
// with a list of columns.
func (ts Tokens) IsCall(i int) bool { return ts.At(i).IsName() && ts.At(i+1).Is("(") }

// IsKeyword reports whether token i is a word that no dot makes a column's or a table's name.
func (ts Tokens) IsKeyword(i int) bool {
	return ts.At(i).Kind == Word && !ts.At(i-1).Is(".") && !ts.At(i+1).Is(".")
}

// Arguments returns those of the call whose name is token i. It returns one that is empty if there are none.
func (ts Tokens) Arguments(i int) []Tokens {
	depth := 0
	for end := i + 1; end < len(ts); end++ {
		depth += ts[end].Nesting()
		if depth == 0 {
			return ts[i+2 : end].Cut(",")
		}
	}
	return []Tokens{nil}
}
