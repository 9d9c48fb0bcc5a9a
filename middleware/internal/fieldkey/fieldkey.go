// Package fieldkey puts a call's headers or metadata in its key. It is for fields that the cache cannot see
// being read, so it takes every one that is not known to be harmless.
package fieldkey

import (
	"context"
	"fmt"
	"hash/maphash"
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

// Append appends the chosen fields to dst, so that different fields give different bytes. They may hold secrets.
// If their credentials need it, it appends a keyed digest in their place.
func (s *Selector) Append(dst []byte, fields map[string][]string, skipCredentials bool) []byte {
	var names []string
	for name := range fields {
		if s.takes(name, skipCredentials) && !slices.Contains(s.Bound, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	first := len(dst)
	var credentials Credentials
	for _, name := range names {
		start := len(dst)
		dst = fmt.Appendf(dst, "field %q %q\n", name, fields[name])
		s.watch(name, maphash.Bytes(seed, dst[start:]))
		if fieldname.Classify(name) == fieldname.Credential {
			credentials.AddField(name, fields[name])
		}
	}
	if credentials.NeedKey(s.Secrets) {
		return s.Secrets.Append(dst[:first], dst[first:])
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
