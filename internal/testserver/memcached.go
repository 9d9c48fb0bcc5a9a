package testserver

import "os"

// Memcached starts a memcached. The arguments are its own, such as "-m", "8".
func Memcached(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, "memcached")
	s.launchMemcached(append([]string{"-l", "127.0.0.1", "-p", portOf(s.addr), "-U", "0"}, args...))
	return s
}

// MemcachedUnix starts a memcached whose Addr and URL name a Unix socket.
func MemcachedUnix(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, "memcached")
	s.network, s.addr = "unix", s.file("memcached.sock")
	s.launchMemcached(append([]string{"-s", s.addr}, args...))
	return s
}

func (s *Server) launchMemcached(args []string) {
	s.t.Helper()
	s.url = "memcached://" + s.addr
	if os.Geteuid() == 0 {
		s.argv = append(s.argv, "-u", "root") // it refuses to run as root unless told to
	}
	s.argv = append(s.argv, args...)
	s.Start()
}
