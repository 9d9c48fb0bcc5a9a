package keyspace

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/lamina/lamina/keyspace/grammar"
)

// A Kind says what a key names.
type Kind string

// The kinds of key.
const (
	KindEntry            Kind = "entry"      // a cached value
	KindLease            Kind = "lease"      // a load in progress
	KindAllGeneration    Kind = "gen:all"    // the generation of a whole service
	KindEntityGeneration Kind = "gen:entity" // of an entity
	KindScopeGeneration  Kind = "gen:scope"  // of one value of a scope
	KindRecordGeneration Kind = "gen:record" // of one record
	KindTagGeneration    Kind = "gen:tag"    // of one tag
	KindTagsGeneration   Kind = "gen:tags"   // the one that every tag invalidation deletes first
)

// A Part is a piece of a user's text in a key.
type Part struct {
	Name     string // the dimension's name; empty in an id or a tag
	Value    string // the original bytes, or the digest in hex
	Digested bool   // the text was secret or long, and cannot be read back
}

// A Key is a key taken apart. Fields that its Kind does not have are zero.
type Key struct {
	Kind       Kind   // says which fields are set
	Service    string // starts every key
	Entity     string // of an entry, or of an entity's or record's generation
	Version    int    // of an entry
	Shape      string // the entry's shape segment: a hash of Schema.Shape and more
	Scope      []Part // sorted by name
	Generation string // the entry's generation segment, without its "g"
	ID         []Part // one Part for each field of a struct, or one in all if digested
	Vary       []Part // sorted by name
	Tag        Part   // of a tag's generation

	// Tail is the digest that ends a key that would have been too long. The parts that it
	// replaced are missing.
	Tail string
}

// Parse takes apart the key of an entry, a generation or a lease. Any other text is an error.
func Parse(key string) (Key, error) {
	if len(key) > grammar.MaxKey {
		return Key{}, fmt.Errorf("keyspace: not a lamina key: it is %d bytes long; the limit is %d", len(key), grammar.MaxKey)
	}
	p := parser{rest: strings.Split(key, ":")}
	p.key.Service = p.name("service", grammar.CheckName)
	switch {
	case p.skip("gen"):
		p.generation()
	case p.skip("lease"):
		p.key.Kind = KindLease
		p.token("lease", p.next("lease"))
	default:
		p.entry()
	}
	if len(p.rest) > 0 {
		p.fail("it goes on with %q", p.rest[0])
	}
	if p.err != nil {
		return Key{}, fmt.Errorf("keyspace: %q is not a lamina key: %w", key, p.err)
	}
	return p.key, nil
}

// A parser consumes a key's segments. It keeps the first error, after which results mean nothing.
type parser struct {
	rest []string
	key  Key
	err  error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *parser) next(what string) string {
	if len(p.rest) == 0 {
		p.fail("it has no %s", what)
		return ""
	}
	segment := p.rest[0]
	p.rest = p.rest[1:]
	return segment
}

func (p *parser) skip(word string) bool {
	if len(p.rest) == 0 || p.rest[0] != word {
		return false
	}
	p.rest = p.rest[1:]
	return true
}

func (p *parser) name(what string, check func(string) error) string {
	name := p.next(what)
	if err := check(name); err != nil {
		p.fail("its %s %w", what, err)
	}
	return name
}

func (p *parser) token(what, text string) string {
	if !grammar.IsToken(text) {
		p.fail("its %s %q is not lower-case letters and digits", what, text)
	}
	return text
}

// tail consumes the digest that ends an overlong key, if that is all that is left.
func (p *parser) tail() bool {
	if len(p.rest) == 1 && strings.HasPrefix(p.rest[0], grammar.TailMark) {
		p.key.Tail = p.digest(p.next("tail")[len(grammar.TailMark):])
	}
	return p.key.Tail != ""
}

func (p *parser) entry() {
	k := &p.key
	k.Kind = KindEntry
	k.Entity = p.name("entity", grammar.CheckEntity)
	segment := p.next("version")
	version, shape, _ := strings.Cut(segment, "-")
	k.Version, _ = strconv.Atoi(strings.TrimPrefix(version, "v"))
	if version != "v"+strconv.Itoa(k.Version) {
		p.fail("%q is not v<version>-<shape>", segment)
	}
	k.Shape = p.token("shape", shape)
	k.Scope = p.dimensions()
	if p.tail() {
		return
	}
	generation, ok := strings.CutPrefix(p.next("generation"), "g")
	if !ok {
		p.fail("%q is not g<generation>", generation)
	}
	k.Generation = p.token("generation", generation)
	if p.tail() {
		return
	}
	k.ID = p.id()
	k.Vary = p.dimensions()
	p.tail()
}

func (p *parser) generation() {
	k := &p.key
	k.Kind = Kind("gen:" + p.next("kind of generation"))
	switch k.Kind {
	case KindAllGeneration, KindTagsGeneration:
	case KindEntityGeneration:
		k.Entity = p.name("entity", grammar.CheckEntity)
	case KindScopeGeneration:
		k.Scope = p.dimensions()
		if len(k.Scope) != 1 {
			p.fail("it does not name one scope")
		}
	case KindTagGeneration:
		k.Tag = p.part(p.next("tag"))
		if k.Tag.Value == "" {
			p.fail("its tag is empty")
		}
	case KindRecordGeneration:
		k.Entity = p.name("entity", grammar.CheckEntity)
		k.Scope = p.dimensions()
		if !p.tail() {
			k.ID = p.id()
		}
	default:
		p.fail("%q is no kind of generation", k.Kind)
	}
}

func (p *parser) dimensions() (parts []Part) {
	for len(p.rest) > 0 && strings.Contains(p.rest[0], "=") {
		name, text, _ := strings.Cut(p.next("dimension"), "=")
		part := p.part(text)
		part.Name = name
		switch err := grammar.CheckName(name); {
		case err != nil:
			p.fail("a dimension's name %w", err)
		case text == "":
			p.fail("dimension %q is empty", name)
		case len(parts) > 0 && parts[len(parts)-1].Name >= name:
			p.fail("dimension %q is out of order", name)
		}
		parts = append(parts, part)
	}
	return parts
}

func (p *parser) id() (parts []Part) {
	segment := p.next("id")
	if strings.HasPrefix(segment, grammar.DigestMark) || len(segment) > grammar.MaxPart {
		return []Part{p.part(segment)}
	}
	for field := range strings.SplitSeq(segment, grammar.FieldMark) {
		parts = append(parts, p.part(field))
		if parts[len(parts)-1].Digested {
			p.fail("its id %q is digested in part", segment)
		}
	}
	return parts
}

func (p *parser) part(text string) Part {
	if sum, ok := strings.CutPrefix(text, grammar.DigestMark); ok {
		return Part{Value: p.digest(sum), Digested: true}
	}
	value, err := url.PathUnescape(text)
	if err != nil || string(grammar.AppendPart(nil, value, false)) != text {
		p.fail("%q is not escaped as lamina escapes it", text)
	}
	return Part{Value: value}
}

func (p *parser) digest(sum string) string {
	if len(sum) != grammar.DigestLen || strings.Trim(sum, "0123456789abcdef") != "" {
		p.fail("%q is not a digest", sum)
	}
	return sum
}
