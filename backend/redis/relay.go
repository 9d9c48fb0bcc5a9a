package redis

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/backend"
)

// A relay passes announcements to listeners, which are added after dialing has begun, or never.
type relay struct {
	adding sync.Mutex
	to     atomic.Pointer[[]backend.Listener] // replaced, never modified
}

func (r *relay) add(l backend.Listener) {
	r.adding.Lock()
	defer r.adding.Unlock()
	grown := append(slices.Clone(r.listeners()), l)
	r.to.Store(&grown)
}

func (r *relay) listeners() []backend.Listener {
	if to := r.to.Load(); to != nil {
		return *to
	}
	return nil
}

// heard reports whether an announcement would reach anyone.
func (r *relay) heard() bool { return len(r.listeners()) > 0 }

func (r *relay) Changed(key string) {
	for _, l := range r.listeners() {
		l.Changed(key)
	}
}

func (r *relay) Lost() {
	for _, l := range r.listeners() {
		l.Lost()
	}
}
