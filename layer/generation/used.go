package generation

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// usedEvery is how often a generation that is in use is noted. A small, full Redis evicts what
	// has been idle for ten seconds.
	usedEvery = 3 * time.Second

	// maxUsed bounds the generations that are noted between two calls of TakeUsed.
	maxUsed = 2000
)

// used lists the generations that reads have relied on without asking the backend. To a backend
// that evicts the least recently used keys, these look idle, and evicting one drops all its entries.
type used struct {
	wanted atomic.Bool

	mu   sync.Mutex
	keys []string
}

// NoteUse notes that a read has relied on the mirror's value of s.
func (m *Mirror) NoteUse(s *State) {
	u := &m.used
	if !u.wanted.Load() {
		return
	}
	now := m.Now()
	if now < time.Duration(max(s.readAt.Load(), s.usedAt.Load()))+usedEvery {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.keys) < maxUsed || s.recent.Load() && len(u.keys) < 2*maxUsed { // the wide ones matter most
		s.usedAt.Store(int64(now))
		u.keys = append(u.keys, s.key)
	}
}

// TakeUsed returns the keys of the generations noted since the last call. more says whether to go on noting.
func (m *Mirror) TakeUsed(more bool) []string {
	u := &m.used
	if !u.wanted.Swap(more) && more {
		m.Rejudge() // the hits that memos serve are not noted
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	keys := u.keys
	u.keys = nil
	return keys
}
