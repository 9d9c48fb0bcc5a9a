// Package fieldkey puts a call's headers or metadata in its key. It is for fields that the cache cannot see
// being read, so it takes every one that is not known to be harmless.
package fieldkey

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// maxWatched limits the names that a Selector remembers, and so logs.
const maxWatched = 64

var seed = maphash.MakeSeed()

// Identified reports whether dims say who is calling: they have an identity, and code has set every one.
// What a binder took from the request is only the caller's claim.
func Identified(ctx context.Context, dims []*ambient.Dimension) bool {
	return ambient.HasIdentity(dims) && !slices.ContainsFunc(dims, func(d *ambient.Dimension) bool {
		return d.Identity && ambient.From(ctx).BoundFrom(d) != ""
	})
}

// A Selector chooses the fields that tell one entity's calls apart. It is safe for concurrent use.
type Selector struct {
	Unkeyed fieldname.List // the user says that replies do not depend on these
	Option  string         // the name by which the user knows Unkeyed
	Bound   []string       // the key has these already, as dimensions
	Warn    func(saw, remedy string)
	Secrets instance.Secrets

	first   sync.Map // by name, the hash of a field's first values; 0 once it has been logged
	watched atomic.Int32
}

// Append appends the chosen fields to dst, so that different fields give different bytes. Credentials appear only
// as a keyed digest, but others may hold secrets too.
func (s *Selector) Append(dst []byte, fields map[string][]string, skipCredentials bool) []byte {
	var names []string
	for name := range fields {
		if s.takes(name, skipCredentials) && !slices.Contains(s.Bound, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		start := len(dst)
		dst = fmt.Appendf(dst, "field %q %q\n", name, fields[name])
		s.watch(name, maphash.Bytes(seed, dst[start:]))
		if fieldname.Classify(name) == fieldname.Credential {
			dst = s.Secrets.Append(dst[:start], dst[start:])
		}
	}
	return dst
}

// AppendCredentials appends a keyed digest of the fields that Append leaves out only under skipCredentials, if there
// are any. It is for a key whose callers all have their own, so it logs none.
func (s *Selector) AppendCredentials(dst []byte, fields map[string][]string) []byte {
	var text []byte
	credentials := s.Credentials(fields)
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		text = AppendCredential(text, name, credentials[name])
	}
	if text == nil {
		return dst
	}
	return s.Secrets.Append(dst, text)
}

// AppendCredential appends a line "name:value" for each value of a credential, or for each cookie that may matter.
// It is part of the stored format.
func AppendCredential(dst []byte, name string, values []string) []byte {
	add := func(value string) {
		dst = append(append(dst, name...), ':')
		dst = append(append(dst, value...), '\n')
	}
	for _, value := range values {
		if !strings.EqualFold(name, "Cookie") {
			add(value)
			continue
		}
		for pair := range strings.SplitSeq(value, ";") {
			pair = strings.Trim(pair, " \t")
			if !fieldname.IsHarmlessCookie(pair) {
				add(pair)
			}
		}
	}
	return dst
}

// Credentials returns the fields that Append leaves out only under skipCredentials, or nil.
func (s *Selector) Credentials(fields map[string][]string) (credentials map[string][]string) {
	for name, values := range fields {
		if !s.takes(name, false) || s.takes(name, true) {
			continue
		}
		if credentials == nil {
			credentials = make(map[string][]string)
		}
		credentials[name] = values
	}
	return credentials
}

func (s *Selector) takes(name string, skipCredentials bool) bool {
	switch fieldname.Classify(name) {
	case fieldname.Harmless:
		return false
	case fieldname.Credential: // a prefix may cover one by accident
		return !skipCredentials && !s.Unkeyed.HasExactly(name)
	default:
		return !s.Unkeyed.Has(name)
	}
}

// watch logs a field once, when it has come with a second value. One that never changes costs no hits.
func (s *Selector) watch(name string, hash uint64) {
	const logged = uint64(0)
	first, seen := s.first.Load(name)
	switch {
	case !seen && s.watched.Load() < maxWatched:
		s.watched.Add(1)
		s.first.LoadOrStore(strings.Clone(name), hash) // a framework may reuse the name's bytes
	case seen && first != logged && first != hash && s.first.CompareAndSwap(name, first, logged):
		s.Warn("calls that differ in "+name, "if nothing after the cache checks it or depends on it, add it to "+s.Option)
	}
}
