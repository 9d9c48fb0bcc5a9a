package grammar

import "strings"

// A Folding is a bounded set of generations to delete. Deleting a wider one does all that deleting
// a narrower one would, so it never has to forget any.
type Folding map[string]struct{}

// Add adds the keys that f does not cover yet. Past limit, records fold into their entities, and
// if that does not make ample room, everything folds into the service.
func (f Folding) Add(s Service, limit int, keys []string) {
	for _, key := range keys {
		if f.Covers(s, key) {
			continue
		}
		f[key] = struct{}{}
		if len(f) <= limit {
			continue
		}
		for held := range f {
			if entity, ok := s.entityOf(held); ok {
				delete(f, held)
				f[s.Entity(entity)] = struct{}{}
			}
		}
		if len(f) > limit/10*9 {
			clear(f)
			f[s.All()] = struct{}{}
		}
	}
}

// Covers reports whether f holds key, or a wider generation into which key would fold.
func (f Folding) Covers(s Service, key string) bool {
	if len(f) == 0 {
		return false
	}
	entity, isRecord := s.entityOf(key)
	return f.has(key) || f.has(s.All()) || isRecord && f.has(s.Entity(entity))
}

// TakesFolds reports whether other generations can fold into the one at key.
func (s Service) TakesFolds(key string) bool {
	return key == s.All() || strings.HasPrefix(key, s.Entity(""))
}

func (f Folding) has(key string) bool {
	_, ok := f[key]
	return ok
}
