package local

const (
	// maxBatch bounds the entries that are offered to ristretto at once.
	maxBatch = 64
	// maxReprieves bounds the rounds of one makeRoom that free nothing, because all that they chose was in use.
	maxReprieves = 16
)

// noteMiss notes a key that the store did not have. If the key was dropped lately, the part that
// dropped it would have had a hit with a little more room, and gets that.
func (s *Store) noteMiss(hash uint64) {
	m := s.main
	if m == nil {
		return
	}
	if m.leftWindow.Delete(hash) {
		s.resizeWindow(1)
	}
	if m.leftMain.Delete(hash) {
		s.resizeWindow(-1)
	}
}

// resizeWindow adds the room of so many entries to the window's share.
func (s *Store) resizeWindow(entries float64) {
	s.window.share = min(max(s.window.share+entries/float64(s.main.sizedFor), leastWindow), mostWindow)
}

// inMain returns the entry with that hash, if it is in the main part. One that ristretto names may have been
// replaced or removed during the wait, and ristretto can name one victim twice.
func (s *Store) inMain(hash uint64) *Entry {
	if e := s.find(hash); e != nil && e.inMain {
		return e
	}
	return nil
}

// leavePart takes e out of the window or the main part.
func (s *Store) leavePart(e *Entry) {
	if e.inMain {
		s.main.ristretto.Del(e.hash)
		s.main.leave(e)
	} else {
		s.window.leave(e)
	}
}

// makeRoom evicts until the store is within its budget. It lets go of the lock while it waits for ristretto.
// One caller evicts at a time, and for the others too, who wait only if the store is well over its budget.
func (s *Store) makeRoom(newest *Entry) {
	for s.evicting && s.used() > s.budget+s.budget/64 {
		s.evicted.Wait()
	}
	if s.evicting || s.used() <= s.budget {
		return
	}
	s.evicting = true
	defer func() {
		s.evicting = false
		s.evicted.Broadcast()
	}()
	s.sizeMainPart()
	for reprieves := 0; s.used() > s.budget; {
		if before := s.used(); s.window.entries > 0 {
			s.evict(newest, reprieves < maxReprieves)
			if s.used() >= before {
				reprieves++
			}
			continue
		}
		// ristretto evicts only to admit, and there is nothing left to offer it. That is rare.
		for e := range s.all {
			s.remove(e)
			break
		}
	}
}

// sizeMainPart starts the main part. It starts it afresh if the number of entries has changed so
// much that ristretto's counts would age too quickly or too slowly.
func (s *Store) sizeMainPart() {
	const fewest = 64
	old, entries := s.main, s.window.entries
	if old != nil {
		entries = max(entries+old.entries, fewest)
		if old.sizedFor/4 <= entries && entries <= 2*old.sizedFor {
			return
		}
		old.ristretto.Close()
		for e := range s.all {
			if e.inMain {
				s.enterWindow(e)
			}
		}
	}
	s.main = newMainPart(max(entries, fewest))
}

// evict moves a few entries from the window to the main part, and drops those that ristretto has no room for.
//
// ristretto does not hear of hits as they happen, so it may choose an entry that is in use. With
// reprieve, such an entry goes back to the window, and ristretto is told of its hits.
func (s *Store) evict(newest *Entry, reprieve bool) {
	m, w := s.main, &s.window
	// Waiting for ristretto is slow, so free some more than is needed: room for the next few entries.
	used, entryBytes := s.used(), s.entryBytes()
	average := used / int64(w.entries+m.entries)
	excess := used - s.budget + min(s.budget/128, 16*average)
	toFree := max(int64(float64(excess)*float64(entryBytes)/float64(used)), 1) // their generations go with them

	// The window comes to its share by giving up more than is freed, or less.
	toMove := min(max(w.bytes-int64(w.share*float64(entryBytes)), toFree/2, 1), 2*toFree+average)
	batch, mainBytes, moved := make([]*Entry, 0, maxBatch), m.bytes, int64(0)
	for moved < toMove && w.entries > 0 && len(batch) < maxBatch {
		e := s.oldestInWindow(newest)
		m.enter(e)
		batch, moved = append(batch, e), moved+int64(e.cost)
	}

	m.offer(batch, mainBytes+moved-min(toFree, 2*moved))
	s.mu.Unlock()
	refused, evicted := m.verdict()
	s.mu.Lock()
	// Being offered counts as a use, but only afterwards. ristretto lets a newcomer win a tie, so
	// otherwise a loop over more keys than fit would evict each one before its next use.
	for _, e := range batch {
		m.countUse(e.hash)
	}
	for _, hash := range refused {
		if e := s.inMain(hash); e != nil {
			m.leave(e)
			m.leftWindow.Put(hash, 0)
			s.drop(e)
		}
	}
	for _, hash := range evicted {
		e := s.inMain(hash)
		if e == nil {
			continue
		}
		m.leave(e)
		if m.reportUses(e) && reprieve {
			s.enterWindow(e)
			s.resizeWindow(-0.1) // or a main part that has become too small to drop anything would stay so
		} else {
			m.leftMain.Put(hash, 0)
			s.drop(e)
		}
	}
}
