package testserver

import "os"

// Memcached starts a memcached. The arguments are its own, such as "-m", "8".
func Memcached(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, "memcached")
	s.url = "memcached://" + s.addr
	s.argv = append(s.argv, "-l", "127.0.0.1", "-p", portOf(s.addr), "-U", "0", "-t", "2")
	if os.Geteuid() == 0 {
		s.argv = append(s.argv, "-u", "root") // it refuses to run as root unless told to
	}
	s.argv = append(s.argv, args...)
	s.Start()
	return s
}
