package faults

import (
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// A refusal is a state in which a server answers, but declines some commands.
type refusal struct {
	url    string
	begin  func() (end func())
	result error    // of an invalidation meanwhile
	says   []string // the log holds one of these
}

// awaitReply waits until a command fails with the given code.
func awaitReply(t *testing.T, s *testserver.RedisServer, code string, command ...string) {
	t.Helper()
	eventually(t, code, func() bool {
		_, err := s.Try(command...)
		return err != nil && strings.HasPrefix(err.Error(), code)
	})
}

func outOfMemory(t *testing.T) refusal {
	s := testserver.Redis(t, "--maxmemory-policy", "noeviction")
	return refusal{url: s.URL(), says: []string{"OOM"}, begin: func() func() { // a delete needs no memory
		s.Do("CONFIG", "SET", "maxmemory", "1")
		return func() { s.Do("CONFIG", "SET", "maxmemory", "0") }
	}}
}

// readOnly makes the server the replica of a primary that is down, so it keeps its keys.
func readOnly(args ...string) func(t *testing.T) refusal {
	return func(t *testing.T) refusal {
		s := testserver.Redis(t, args...)
		host, port, err := net.SplitHostPort(testserver.FreeAddr(t))
		must(t, err)
		return refusal{url: s.URL(), result: cache.ErrQueued, says: []string{"READONLY", "replica"}, begin: func() func() {
			s.Do("REPLICAOF", host, port)
			return func() { s.Do("REPLICAOF", "NO", "ONE") }
		}}
	}
}

// loading has the server reload a snapshot slowly. The snapshot holds the old entry.
func loading(t *testing.T) refusal {
	s := testserver.Redis(t, "--loading-process-events-interval-bytes", "1024", "--rdbcompression", "no")
	return refusal{url: s.URL(), result: cache.ErrQueued, says: []string{"LOADING"}, begin: func() func() {
		s.Do("DEBUG", "POPULATE", "5000", "ballast", "1100")
		s.Do("CONFIG", "SET", "key-load-delay", "10000")
		var reload sync.WaitGroup
		reload.Go(func() { _, _ = s.Try("DEBUG", "RELOAD") }) // awaitReply fails if this does
		awaitReply(t, s, "LOADING", "GET", "any")
		return func() {
			s.Do("CONFIG", "SET", "key-load-delay", "0")
			reload.Wait()
		}
	}}
}

func forbidden(rule string, result error) func(t *testing.T) refusal {
	return func(t *testing.T) refusal {
		s := testserver.Redis(t, user("~* +@all")...)
		return refusal{url: withUser(s.URL(), "app:sesame"), result: result, says: []string{"NOPERM"}, begin: func() func() {
			s.Do("ACL", "SETUSER", "app", rule)
			return func() { s.Do("ACL", "SETUSER", "app", "allkeys", "+@all") }
		}}
	}
}

// clusterDown has each node give up a slot, in a cluster that serves only when all are covered.
func clusterDown(t *testing.T) refusal {
	c := testserver.Cluster(t, "--cluster-require-full-coverage", "yes")
	slots := func(verb string) {
		for _, slot := range []int{0, 8000, 16000} {
			c.Nodes[c.Owner(slot)].Do("CLUSTER", verb, strconv.Itoa(slot))
		}
	}
	return refusal{url: c.URL(), result: cache.ErrQueued, says: []string{"CLUSTERDOWN"}, begin: func() func() {
		slots("DELSLOTS")
		for _, node := range c.Nodes {
			awaitReply(t, node, "CLUSTERDOWN", "GET", "any")
		}
		return func() { slots("ADDSLOTS") }
	}}
}

func TestRefusalsFailNoReadAndDropNoInvalidation(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(t *testing.T) refusal{
		"OOM":                    outOfMemory,
		"READONLY":               readOnly(),
		"READONLY without HELLO": readOnly("--rename-command", "HELLO", ""),
		"LOADING":                loading,
		"NOPERM for DEL":         forbidden("-del", cache.ErrQueued),
		"NOPERM for SET":         forbidden("-set", nil),
		"NOPERM for GET":         forbidden("-get", nil),
		"NOPERM for the keys":    forbidden("resetkeys", cache.ErrQueued),
		"CLUSTERDOWN":            clusterDown,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, src := prepare(t), newSource()
			open := func() *instance {
				return start(t, src, cache.Config{Backend: openRedis(t, r.url, nil), MaxStaleness: brief, BackendTimeout: patience})
			}
			x, y := open(), open()
			id := warm(x, y)

			end := r.begin()
			newcomer := open()
			for _, in := range []*instance{x, y, newcomer} {
				in.want(id, 0)
				in.want(src.cold(), 0)
				values, err := in.items.GetMany(t.Context(), count(100))
				if err != nil || len(values) != 100 {
					t.Fatalf("GetMany gave %d values and %v", len(values), err)
				}
			}
			for revision := 1; revision <= 2; revision++ {
				x.change(id, r.result)
				x.want(id, revision)
			}
			if r.result == nil {
				time.Sleep(brief)
				y.want(id, 2)
			}
			said := 0
			for _, part := range r.says {
				said += x.log.count(part)
			}
			if said == 0 {
				t.Errorf("the log holds none of %q", r.says)
			}

			end()
			x.drain()
			time.Sleep(brief)
			for _, in := range []*instance{x, y, newcomer} {
				in.want(id, 2)
			}
			awaitSharing(x, y)
		})
	}
}
