package redis

import (
	"sync"

	"github.com/lamina/lamina/backend"
)

// listeners passes announcements to all who have asked for them. They may do so after dialing has
// begun, or never.
type listeners struct {
	mu   sync.RWMutex // guards list, which only grows
	list []backend.Listener
}

// Listen implements [backend.Pusher].
func (b *Backend) Listen(l backend.Listener) {
	b.listeners.mu.Lock()
	defer b.listeners.mu.Unlock()
	b.listeners.list = append(b.listeners.list, l)
}

func (ls *listeners) all() []backend.Listener {
	ls.mu.RLock()
	defer ls.mu.RUnlock()
	return ls.list
}

func (ls *listeners) Changed(key string) {
	for _, l := range ls.all() {
		l.Changed(key)
	}
}

func (ls *listeners) Lost() {
	for _, l := range ls.all() {
		l.Lost()
	}
}
