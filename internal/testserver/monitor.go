package testserver

import (
	"crypto/rand"
	"strconv"
	"strings"
	"time"
)

// A Monitor records what clients send to a server, through MONITOR. Redis does not show it
// refused commands or administrative ones such as CONFIG. It ends when the server stops.
type Monitor struct {
	server *RedisServer
	conn   respConn
	seen   [][]string
}

// Monitor starts recording. The commands of [RedisServer.Do] are left out.
func (r *RedisServer) Monitor() *Monitor {
	r.t.Helper()
	conn, err := r.dial()
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.do("MONITOR")
	must(r.t, err)
	return &Monitor{server: r, conn: conn}
}

// Commands returns every command run since the start or the last Reset, each as its name in upper
// case and then its arguments. It includes all that were answered before the call.
func (m *Monitor) Commands() [][]string {
	t := m.server.t
	t.Helper()
	marker := rand.Text()
	m.server.Do("ECHO", marker)
	must(t, m.conn.SetDeadline(time.Now().Add(patience)))
	for {
		// A line is: 1700000000.000001 [0 127.0.0.1:4242] "get" "key"
		line, err := m.conn.read()
		must(t, err)
		if strings.Contains(line.Text, marker) {
			return m.seen
		}
		client, quoted, _ := strings.Cut(line.Text, "] ")
		if strings.Contains(client, " unix:") == (m.server.adminNetwork == "unix") {
			continue
		}
		command, err := unquoteAll(quoted)
		must(t, err)
		command[0] = strings.ToUpper(command[0])
		m.seen = append(m.seen, command)
	}
}

// Reset forgets the commands so far.
func (m *Monitor) Reset() {
	m.server.t.Helper()
	m.Commands()
	m.seen = nil
}

func unquoteAll(line string) (words []string, _ error) {
	for line != "" {
		quoted, err := strconv.QuotedPrefix(line)
		if err != nil {
			return nil, err
		}
		word, err := strconv.Unquote(quoted)
		if err != nil {
			return nil, err
		}
		words = append(words, word)
		line = strings.TrimPrefix(line[len(quoted):], " ")
	}
	return words, nil
}
