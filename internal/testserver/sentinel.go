package testserver

import (
	"errors"
	"slices"
	"strings"
	"sync"
)

// PrimaryName is the name under which a [RedisSentinel] knows its primary.
const PrimaryName = "lamina"

// A RedisSentinel is one sentinel that watches a primary and a replica. The embedded server is the
// sentinel itself. It fails over only when told to, so that a slow machine causes no surprise.
type RedisSentinel struct {
	*RedisServer

	rolesMu          sync.Mutex // guards primary and replica
	primary, replica *RedisServer
}

// Sentinel starts the three servers, giving args to the primary and the replica, and those for TLS
// to the sentinel too.
func Sentinel(t TB, args ...string) *RedisSentinel {
	t.Helper()
	primary := Redis(t, args...)
	replica := ReplicaOf(t, primary.addr, append([]string{"--masterauth", primary.password}, args...)...)
	primary.Do("CONFIG", "SET", "masterauth", primary.password)

	s := &RedisSentinel{RedisServer: newRedis(t, args), primary: primary, replica: replica}
	s.url += "?master_set=" + PrimaryName
	settings := "sentinel monitor %[1]s 127.0.0.1 %[2]s 1\nsentinel down-after-milliseconds %[1]s 600000\n"
	if primary.password != "" { // Redis 6 does not log in again after SENTINEL SET
		settings += "sentinel auth-pass %[1]s %[3]q\n"
	}
	config := s.writeFile("sentinel.conf", settings, PrimaryName, portOf(primary.addr), primary.password)
	s.argv = slices.Insert(s.argv, 1, config, "--sentinel")
	for i, arg := range args {
		if strings.HasPrefix(arg, "--tls-") {
			s.argv = append(s.argv, arg, args[i+1])
		}
	}
	s.ready = func() error {
		if isRedis6() {
			_, err := s.Try("PING")
			return err
		}
		// With the default periods, an old primary takes over ten seconds to be demoted.
		_, err := s.Try("SENTINEL", "DEBUG", "info-period", "200", "ping-period", "200", "publish-period", "100",
			"tilt-trigger", "600000")
		return err
	}
	s.Start()
	return s
}

// Primary returns the server that is the primary now.
func (s *RedisSentinel) Primary() *RedisServer {
	s.rolesMu.Lock()
	defer s.rolesMu.Unlock()
	return s.primary
}

// Replica returns the server that is the replica now.
func (s *RedisSentinel) Replica() *RedisServer {
	s.rolesMu.Lock()
	defer s.rolesMu.Unlock()
	return s.replica
}

// Failover has the sentinel promote the replica, and waits until the old primary follows it.
// Writes that the old primary takes in between are lost, as in production. Both must be running.
func (s *RedisSentinel) Failover() {
	s.t.Helper()
	old, promoted := s.Primary(), s.Replica()
	// The sentinel refuses, or gives up, unless it has heard from the replica within the last moment.
	await(s.t, "the sentinel to promote "+promoted.addr, func() error {
		state := strings.Join(s.Do("SENTINEL", "MASTER", PrimaryName).Strings(), " ")
		if strings.Contains(state, "port "+portOf(promoted.addr)) {
			return nil
		}
		var refusal error
		if !strings.Contains(state, "failover_in_progress") {
			_, refusal = s.Try("SENTINEL", "FAILOVER", PrimaryName)
		}
		return errors.Join(errors.New(state), refusal)
	})
	old.awaitText("master_link_status:up", "INFO", "replication")
	s.rolesMu.Lock()
	defer s.rolesMu.Unlock()
	s.primary, s.replica = promoted, old
}
