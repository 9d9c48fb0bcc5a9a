package redis_test

import (
	"bytes"
	"errors"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

// primary describes the one node, as soon as it answers.
func (c *client) primary() (p backend.Primary) {
	c.t.Helper()
	var err error
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if p, err = c.Primary(c.t.Context(), c.NodeOf("k")); err == nil {
			return p
		}
	}
	c.t.Fatalf("Primary: %v", err)
	return p
}

func TestPrimaryTellsAPromotionFromARestart(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	c := open(t, server.URL(), nil)
	alone := c.primary()
	if alone.Anonymous || alone.Followed || alone.Parent != "" {
		t.Errorf("a new server is %+v", alone)
	}

	replica := testserver.ReplicaOf(t, server.Addr())
	server.Do("SET", "k", "replicated")
	replica.CatchUp(server)
	followed := c.primary()
	if followed.Process != alone.Process || !followed.Followed || followed.Replicas != 1 {
		t.Errorf("with a replica, the server is %+v", followed)
	}

	replica.FallBehind()
	server.Do("SET", "k", "lost")
	end := c.primary().Offset
	replica.Do("REPLICAOF", "NO", "ONE")
	if p := open(t, replica.URL(), nil).primary(); p.Parent != followed.Stream || p.ParentOffset == 0 || p.ParentOffset >= end {
		t.Errorf("the promoted replica is %+v; its primary was %+v, and ended at %d", p, followed, end)
	}

	server.Save()
	epoch := c.Epoch()
	server.Stop()
	server.Start()
	if p := c.primary(); p.Process == alone.Process || !p.Restored || p.Parent != "" || c.Epoch() == epoch {
		t.Errorf("after a restart from a snapshot the server is %+v, in epoch %d after %d", p, c.Epoch(), epoch)
	}
}

func TestAnonymousPrimaryDiffersForEachConnection(t *testing.T) {
	t.Parallel()
	for name, addr := range map[string]func() string{
		"no INFO":   func() string { return testserver.Redis(t, "--rename-command", "INFO", "").Addr() },
		"twemproxy": func() string { return testserver.Twemproxy(t, testserver.Redis(t)).Addr() },
	} {
		link := testserver.Link(t, addr())
		c := open(t, link.URL(), nil)
		first := c.primary()
		if again := c.primary(); !first.Anonymous || again != first {
			t.Errorf("%s: the server is %+v, and then %+v", name, first, again)
		}
		link.Kill()
		c.ping()
		if p := c.primary(); !p.Anonymous || p.Process == first.Process {
			t.Errorf("%s: on a new connection the server is %+v, as before", name, p)
		}
	}
}

// hangingUp returns options whose connections end when cut says so of a write.
func hangingUp(cut func(data []byte) bool) *redis.Options {
	return tapping(func(c *tap) {
		c.write = func(data []byte) []byte {
			if cut(data) {
				_ = c.Close()
			}
			return data
		}
	})
}

func TestHangUpsLeaveNoServerAnonymousForGood(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"\r\nINFO\r\n", "\r\nHELLO\r\n"} {
		t.Run(strings.TrimSpace(command), func(t *testing.T) {
			t.Parallel()
			var healed atomic.Bool
			c := open(t, testserver.Redis(t).URL(), hangingUp(func(data []byte) bool {
				return !healed.Load() && bytes.Contains(data, []byte(command))
			}))
			if p := c.primary(); !p.Anonymous {
				t.Fatalf("a server that hangs up is %+v", p)
			}
			healed.Store(true)
			eventually(t, "the server to say who it is", func() bool { return !c.primary().Anonymous })
			c.watch("k")
		})
	}
}

func TestProxyIsSeldomAskedAgainAndKeepsItsConnection(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	c := open(t, testserver.Redis(t).URL(), hangingUp(func(data []byte) bool {
		return bytes.Contains(data, []byte("\r\nINFO\r\n")) && asked.Add(1) > 0
	}))
	began := time.Now()
	first := c.primary()
	before := asked.Load()
	eventually(t, "two more questions", func() bool {
		if p := c.primary(); p != first {
			t.Fatalf("the proxy was %+v, and is now %+v", first, p)
		}
		return asked.Load() >= before+2
	})
	if took := time.Since(began); took < time.Second {
		t.Errorf("it was asked %d times in %v", asked.Load(), took)
	}
}

func TestPingNamesTheClusterNodeThatFailed(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	c := open(t, cluster.URL(), nil)
	c.ping()
	if got, want := c.Nodes(), slices.Sorted(slices.Values(cluster.Addrs())); !slices.Equal(got, want) {
		t.Errorf("the nodes are %v; want %v", got, want)
	}
	for i := range 20 {
		key := strconv.Itoa(i)
		if got, want := c.NodeOf(key), cluster.Addrs()[cluster.Owner(cluster.Slot(key))]; got != want {
			t.Errorf("key %s is on %s; want %s", key, got, want)
		}
	}
	cluster.Nodes[1].Stop()
	err := c.pingWithin(patience)
	failed, _ := errors.AsType[backend.NodeErrors](err)
	if got := strings.Join(slices.Collect(maps.Keys(failed)), ","); got != cluster.Nodes[1].Addr() {
		t.Errorf("Ping blames %q: %v", got, err)
	}
}

// If Ping gave up with the survey, it could not say which node had failed, and a cache would do without them all.
func TestPingNamesTheNodeThatFailedThoughASurveyTimesOut(t *testing.T) {
	t.Parallel()
	cluster := testserver.ClusterOf(t, 2)
	dead, slow := cluster.Nodes[0], cluster.Nodes[1]
	c := open(t, cluster.URL(), nil)
	c.ping()
	dead.Stop()
	slow.Freeze()
	pinged := make(chan error, 1)
	go func() { pinged <- c.pingWithin(patience) }()
	time.Sleep(1200 * time.Millisecond) // a survey has a second
	slow.Thaw()
	err := <-pinged
	if failed, _ := errors.AsType[backend.NodeErrors](err); len(failed) != 1 || failed[dead.Addr()] == nil {
		t.Errorf("Ping blames %v: %v", failed, err)
	}
}

func TestBackupIsNoReplica(t *testing.T) {
	t.Parallel()
	for replicas := range 2 {
		server := testserver.Redis(t)
		if replicas > 0 {
			replica := testserver.ReplicaOf(t, server.Addr())
			server.Do("SET", "k", "v")
			replica.CatchUp(server)
		}
		server.Do("CONFIG", "SET", "repl-diskless-sync", "yes")       // the default only since Redis 7
		server.Do("CONFIG", "SET", "repl-diskless-sync-delay", "600") // which keeps the backup under way
		backup := exec.Command("redis-cli", "-u", server.URL(), "--rdb", filepath.Join(t.TempDir(), "dump.rdb"))
		if err := backup.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = backup.Process.Kill()
			_ = backup.Wait() // it was killed
		})
		eventually(t, "the backup to begin", func() bool { return server.Stat("connected_slaves:") == replicas+1 })
		c := open(t, server.URL(), nil)
		if p := c.primary(); p.Replicas != replicas {
			t.Fatalf("with %d replicas and a backup, the server is %+v", replicas, p)
		}
		eventually(t, "the replica to confirm", func() bool { return replicas == 0 || c.primary().Confirmed > 0 })
	}
}
