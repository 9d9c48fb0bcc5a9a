package track

import "context"

// enterGate keeps the watcher from writing until the transaction that is about to begin has ended.
func (s *Session) enterGate() {
	if gate := s.t.cfg.Gate; gate != nil && !s.inGate {
		gate.Lock()
		s.inGate = true
	}
}

// LeaveGate is called when a transaction may have ended, or failed to begin.
func (s *Session) LeaveGate() {
	if s.inGate && s.tx == nil {
		s.inGate = false
		s.t.cfg.Gate.Unlock()
	}
}

// Closed is called when the connection has been closed.
func (s *Session) Closed() { s.end(false) }

// waitForLocks gives a SQLite connection a busy timeout, unless it has one. Otherwise it would fail whenever the
// watcher reads or writes at the same moment. A connection that cannot be asked stays as it is.
func (s *Session) waitForLocks(ctx context.Context) {
	if rows, _ := s.conn.Query(ctx, "PRAGMA busy_timeout"); len(rows) == 1 && rows[0][0] == "0" {
		_, _ = s.conn.Query(ctx, "PRAGMA busy_timeout = 5000")
	}
}
