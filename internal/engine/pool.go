package engine

import "sync"

// A pool recycles zeroed values.
type pool[T any] struct{ spare sync.Pool }

func (p *pool[T]) get() *T {
	if v, ok := p.spare.Get().(*T); ok {
		return v
	}
	return new(T)
}

// put takes a value that nothing refers to any more.
func (p *pool[T]) put(v *T) {
	var zero T
	*v = zero
	p.spare.Put(v)
}
