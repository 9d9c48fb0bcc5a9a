package testserver

// Twemproxy starts twemproxy in front of redis. It speaks RESP2 only, and closes the connection
// on a command that it does not know. Its binary, nutcracker, is in /usr/sbin on Debian.
func Twemproxy(t TB, redis *RedisServer) *Server {
	t.Helper()
	s := newServer(t, "nutcracker")
	s.url = "redis://" + s.addr
	config := s.writeFile("nutcracker.yml", "pool:\n  listen: %s\n  redis: true\n  servers:\n    - %s:1\n", s.addr, redis.addr)
	s.argv = append(s.argv, "-c", config, "-a", "127.0.0.1", "-s", portOf(FreeAddr(t)))
	s.Start()
	return s
}
