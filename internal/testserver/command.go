package testserver

// Command starts a program that is to listen on addr, which [FreeAddr] gave. Its URL is http://.
// It starts as env runs it, so args may begin with NAME=value.
func Command(t TB, addr string, args ...string) *Server {
	t.Helper()
	s := newServer(t, "env")
	s.addr = addr
	s.url = "http://" + addr
	s.argv = append(s.argv, args...)
	s.Start()
	return s
}

// Pid returns the process id of a running server.
func (s *Server) Pid() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process.Pid
}
