package testserver

// Twemproxy starts twemproxy in front of one Redis, or of several that share the keys. It speaks RESP2 only,
// and closes the connection on a command that it does not know. Its binary, nutcracker, is in /usr/sbin on Debian.
func Twemproxy(t TB, servers ...*RedisServer) *Server {
	t.Helper()
	s := newServer(t, "nutcracker")
	s.url = "redis://" + s.addr
	var list string
	for _, server := range servers {
		list += "    - " + server.addr + ":1\n"
	}
	config := s.writeFile("nutcracker.yml", "pool:\n  listen: %s\n  redis: true\n  servers:\n%s", s.addr, list)
	s.argv = append(s.argv, "-c", config, "-a", "127.0.0.1", "-s", portOf(FreeAddr(t)))
	s.Start()
	return s
}
