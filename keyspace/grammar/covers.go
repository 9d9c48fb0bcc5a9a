package grammar

// Covers reports whether f holds key, or a wider generation into which key would fold.
func (f Folding) Covers(s Service, key string) bool {
	has := func(key string) bool { _, ok := f[key]; return ok }
	if len(f) == 0 {
		return false
	}
	entity, isRecord := s.entityOf(key)
	return has(key) || has(s.All()) || isRecord && has(s.Entity(entity))
}
