package grammar

// A Folding is a bounded set of generations to delete. Deleting a wider one does all that deleting
// a narrower one would, so it never has to forget any.
type Folding map[string]struct{}

// Add adds the keys that f does not cover yet. Past limit, records fold into their entities, and
// if that does not make ample room, everything folds into the service.
func (f Folding) Add(s Service, limit int, keys []string) {
	all := s.All()
	has := func(key string) bool { _, ok := f[key]; return ok }
	for _, key := range keys {
		if entity, ok := s.entityOf(key); has(all) || ok && has(s.Entity(entity)) {
			continue
		}
		if f[key] = struct{}{}; len(f) <= limit {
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
			f[all] = struct{}{}
		}
	}
}
