package local

import "slices"

// The window's share of the entries' bytes.
const (
	firstWindow = 0.1
	leastWindow = 0.02
	mostWindow  = 0.8
)

// A window is the queue of the entries that are not in the main part, oldest first.
type window struct {
	// queue holds hashes, so the collector has nothing to follow. That of an entry that has been
	// removed stays in it, and is skipped. That of one that has been replaced is in it twice.
	queue   []uint64
	entries int
	bytes   int64
	share   float64 // that it should have, once the store is full
}

func (s *Store) enterWindow(e *Entry) {
	w := &s.window
	e.inMain = false
	w.entries++
	w.bytes += int64(e.cost)
	w.queue = append(w.queue, e.hash)
	if len(w.queue) > 2*w.entries+64 {
		s.compactWindow()
	}
}

func (w *window) leave(e *Entry) {
	w.entries--
	w.bytes -= int64(e.cost)
}

// inWindow returns the entry with that hash, if it is in the window.
func (s *Store) inWindow(hash uint64) *Entry {
	if e := s.find(hash); e != nil && !e.inMain {
		return e
	}
	return nil
}

// compactWindow leaves each of the window's entries in the queue once, and nothing else.
func (s *Store) compactWindow() {
	seen := make(map[uint64]bool, s.window.entries)
	s.window.queue = slices.DeleteFunc(s.window.queue, func(hash uint64) bool {
		gone := seen[hash] || s.inWindow(hash) == nil
		seen[hash] = true
		return gone
	})
}

// maxPassedOver bounds the work of oldestInWindow when every entry is in use.
const maxPassedOver = 16

// oldestInWindow takes an entry out of the window, which must have one. An entry that has been used
// since it joined the queue goes to the back instead, which comes close to LRU with no work for a hit.
// The newest entry is taken last.
func (s *Store) oldestInWindow(newest *Entry) *Entry {
	w := &s.window
	for passed := 0; ; {
		e := s.inWindow(w.queue[0])
		w.queue = w.queue[1:]
		switch {
		case e == nil:
		case s.main.reportUses(e) && passed < maxPassedOver || e == newest && w.entries > 1:
			w.queue = append(w.queue, e.hash)
			passed++
		default:
			w.leave(e)
			return e
		}
	}
}
