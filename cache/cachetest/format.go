package cachetest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// The manifest is a stored format: users commit it. A change to what is written needs a new number.
const (
	formatName    = "lamina-manifest"
	formatVersion = "1"
)

type manifest struct {
	service  string
	sections []section // by name
}

// A section describes one entity, HTTP middleware or gRPC method.
type section struct {
	kind, name string
	facts      []fact
}

// A fact is one line of a section, such as "ttl 1h0m0s" or "field Price.Cents int64".
type fact struct {
	word    string
	subject string // the name of a field or a dimension
	value   string
}

func (f fact) name() string   { return strings.TrimSpace(f.word + " " + f.subject) }
func (f fact) String() string { return strings.TrimSpace(f.name() + " " + f.value) }

func newFact(word, rest string) fact {
	if word == "field" || word == "scope" || word == "vary" {
		subject, value := cutWord(rest)
		return fact{word, subject, value}
	}
	return fact{word: word, value: strings.TrimSpace(rest)}
}

func cutWord(line string) (word, rest string) {
	line = strings.TrimSpace(line)
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return line[:i], strings.TrimSpace(line[i:])
	}
	return line, ""
}

func describe(c *cache.Cache) manifest {
	core := instance.Of(c)
	m := manifest{service: core.Service()}
	for _, d := range core.Entities() {
		s := section{kind: d.Kind, name: d.Name}
		s.add("key", d.Keys.String())
		s.add("version", strconv.Itoa(d.Version))
		if d.VersionNote != "" {
			s.add("note", strconv.Quote(d.VersionNote))
		}
		s.add("ttl", d.TTL.String())
		s.addLifetime("not-found-ttl", d.NotFoundTTL)
		s.addLifetime("stale-while-revalidate", d.StaleWhileRevalidate)
		s.addLifetime("stale-if-error", d.StaleIfError)
		s.addDimensions("scope", d.Scope)
		s.addDimensions("vary", d.Vary)
		s.add("id", d.IDShape)
		if d.Codec != "" {
			s.add("codec", d.Codec)
		}
		for _, line := range d.Fields {
			s.add("field", line)
		}
		m.sections = append(m.sections, s)
	}
	return m
}

func (s *section) add(word, rest string) {
	if !strconv.CanBackquote(strings.ReplaceAll(rest, "`", "")) { // keep it on one line
		rest = strconv.Quote(rest)
	}
	s.facts = append(s.facts, newFact(word, rest))
}

func (s *section) addLifetime(word string, d time.Duration) {
	if d > 0 {
		s.add(word, d.String())
	}
}

func (s *section) addDimensions(word string, list []*keyspace.Dimension) {
	dims := ambient.UnwrapAll(list)
	slices.SortFunc(dims, func(a, b *ambient.Dimension) int { return strings.Compare(a.Name, b.Name) })
	for _, d := range dims {
		line := d.Name
		if d.Secret {
			line += " secret"
		}
		if d.Identity {
			line += " identity"
		}
		switch {
		case d.Default() == "":
		case d.Secret:
			line += " default " + string(grammar.AppendPart(nil, d.Default(), true))
		default:
			line += " default " + strconv.Quote(d.Default())
		}
		s.add(word, line)
	}
}

func (m manifest) String() string {
	var b strings.Builder
	b.WriteString("# Generated from the code by cachetest. When a key line changes, the old keys go cold.\n")
	fmt.Fprintf(&b, "%s %s\nservice %s\n", formatName, formatVersion, m.service)
	for _, s := range m.sections {
		fmt.Fprintf(&b, "\n%s %s\n", s.kind, s.name)
		for _, f := range s.facts {
			fmt.Fprintf(&b, "  %s\n", f)
		}
	}
	return b.String()
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func parse(text string) (manifest, error) {
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	if err != nil {
		return manifest{}, err
	}
	var p parser
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		if word, rest := cutWord(line); word != "" && word[0] != '#' {
			if err := p.line(word, rest); err != nil {
				return manifest{}, fmt.Errorf("line %d, %.80q: %w", i+1, strings.TrimSpace(line), err)
			}
		}
	}
	if p.service == "" {
		return manifest{}, errors.New("it is empty, or names no service")
	}
	for _, s := range p.sections {
		if s.get("key") == "" {
			return manifest{}, fmt.Errorf("%s %s has no key line", s.kind, s.name)
		}
	}
	return p.manifest, nil
}

type parser struct {
	manifest
	started bool // the format line has been read
}

func (p *parser) line(word, rest string) error {
	switch {
	case strings.HasPrefix(word, "<<<<<<<"):
		return errors.New("a merge conflict is unresolved")
	case !p.started && word != formatName:
		return fmt.Errorf("a manifest starts with %q", formatName+" "+formatVersion)
	case !p.started && rest != formatVersion:
		return fmt.Errorf("this release of lamina reads format %s only", formatVersion)
	case !p.started:
		p.started = true
	case p.service == "" && word != "service":
		return errors.New("the service must be named first")
	case p.service == "":
		p.service = rest
	case word == "entity" || word == "http" || word == "grpc":
		if _, ok := p.section(rest); ok {
			return errors.New("the name is listed twice")
		}
		p.sections = append(p.sections, section{kind: word, name: rest})
	case len(p.sections) == 0 || !slices.Contains(factWords, word):
		return errors.New("a manifest has no such line here")
	default:
		s := &p.sections[len(p.sections)-1]
		s.facts = append(s.facts, newFact(word, rest))
	}
	return nil
}

var factWords = strings.Fields("key version note ttl not-found-ttl stale-while-revalidate " +
	"stale-if-error scope vary id codec field")

func (m manifest) section(name string) (section, bool) {
	if i := slices.IndexFunc(m.sections, func(s section) bool { return s.name == name }); i >= 0 {
		return m.sections[i], true
	}
	return section{}, false
}

// get returns the value of the first fact with that word.
func (s section) get(word string) string {
	if facts := s.all(word); len(facts) > 0 {
		return facts[0].value
	}
	return ""
}

func (s section) all(word string) []fact {
	return slices.DeleteFunc(slices.Clone(s.facts), func(f fact) bool { return f.word != word })
}
