package engine

// Lists reports whether Config.UnkeyedContextValues holds name.
func (e *entity) Lists(name string) bool { return e.core.unkeyed[name] }
