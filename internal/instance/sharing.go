package instance

import (
	"time"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// Sharing remembers the keys whose results cannot be shared. A mark that is lost or mistaken costs a wait or a load.
type Sharing struct {
	marks local.RecentKeys
	clock *generation.Mirror
}

// recentMarks is how many marks a Sharing and a Verifier have room for, together.
const recentMarks = 1 << 14

// The salts that tell the kinds of mark apart.
const (
	saltUnshared uint64 = (iota + 1) * 0x1e3779b97f4a7c15
	saltPrivate
	saltStorable
	saltAsked
	saltVerified
	saltSuspect
)

const (
	unsharedFor = 10 * time.Second // after a result that could not be shared
	storableFor = time.Minute      // after a key that was taken for unstorable gave a result that could be stored
	askEvery    = 2 * time.Second  // for an entry that another instance may have stored; marks end up to a second early

	// unstorableAfter is how many results of a key must be private in a row before it is taken for unstorable.
	unstorableAfter = 8
)

// Unshared reports whether the key's last result could not be shared, so that its callers need not wait for each other.
func (s *Sharing) Unshared(hash uint64, now time.Duration) bool {
	return s.marks.Marked(hash^saltUnshared, now)
}

// NoteUnshared says that a result of the key is not shared, or not in time.
func (s *Sharing) NoteUnshared(hash uint64) {
	s.marks.Mark(hash^saltUnshared, s.clock.Now()+unsharedFor)
}

// NotePrivate says that a load of the key has ended with a result that is for its own caller only.
func (s *Sharing) NotePrivate(hash uint64) {
	if n, _ := s.marks.Get(hash ^ saltPrivate); n < unstorableAfter {
		s.marks.Put(hash^saltPrivate, n+1)
		s.marks.Mark(hash^saltAsked, s.clock.Now()+askEvery)
	}
	s.NoteUnshared(hash)
}

// NoteShared says that a result of the key could be shared.
func (s *Sharing) NoteShared(hash uint64) {
	if s.marks.Delete(hash ^ saltUnshared) {
		s.marks.Delete(hash ^ saltPrivate)
	}
}

// Unstorable reports whether the key's next result is unlikely to be stored, so that the backend is not worth asking.
// Now and then it says no all the same, so that the key's entry is found if there is one.
func (s *Sharing) Unstorable(hash uint64, now time.Duration) bool {
	private, _ := s.marks.Get(hash ^ saltPrivate)
	if private < unstorableAfter || !s.Unshared(hash, now) || s.marks.Marked(hash^saltStorable, now) {
		return false
	}
	asked := s.marks.Marked(hash^saltAsked, now)
	if !asked {
		s.marks.Mark(hash^saltAsked, now+askEvery)
	}
	return asked
}

// NoteStorable says that Unstorable was wrong. For a while it is then false whatever is private, so a client
// whose own results are private costs the others one load a minute at most.
func (s *Sharing) NoteStorable(hash uint64) {
	s.marks.Mark(hash^saltStorable, s.clock.Now()+storableFor)
	s.NoteShared(hash)
}
