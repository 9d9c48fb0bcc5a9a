package cache

import "github.com/lamina/lamina/internal/engine"

// defaultLocalSize is what a value of a LocalOnly entity is taken to weigh without Spec.Size.
const defaultLocalSize = 4 << 10

// A localCoder stands in for the codec of a LocalOnly entity, whose values are never encoded or copied.
type localCoder[V any] struct {
	engine.Coder[V] // nil
	size            func(V) int
}

func (localCoder[V]) Shape() string    { return "local" }
func (localCoder[V]) Fields() []string { return nil }

func (c localCoder[V]) Size(v V) int {
	if c.size == nil {
		return defaultLocalSize
	}
	return min(max(c.size(v), 0), 1<<30)
}
