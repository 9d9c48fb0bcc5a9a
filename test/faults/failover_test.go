package faults

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	saysFailover = "may have failed over"
	saysDropped  = "every entry is dropped"
)

// A mishap is a topology that can go back to an earlier state.
type mishap struct {
	open   func() backend.Backend
	mark   func() // fixes the state
	strike func() // goes back to it
	warm   bool   // the entries that were not invalidated survive

	anonymous bool // the server does not say who it is, so a newcomer cannot tell
	hidden    bool // no connection ends, so running instances can tell only at their next heartbeat
}

// moving returns the mishap in which one address moves from a primary to its promoted replica.
func moving(t *testing.T, args ...string) mishap {
	primary := testserver.Redis(t, args...)
	replica := testserver.ReplicaOf(t, primary.Addr(), args...)
	var target atomic.Pointer[testserver.RedisServer]
	target.Store(primary)
	dial := func(ctx context.Context, _ string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", target.Load().Addr())
	}
	url := primary.URL()
	if len(args) > 0 {
		url = withUser(url, "app:sesame")
	}
	return mishap{
		open: func() backend.Backend {
			return openRedis(t, url, &redis.Options{Client: &rueidis.ClientOption{DialCtxFn: dial}})
		},
		mark: func() { replica.CatchUp(primary); replica.FallBehind() },
		strike: func() {
			replica.Do("REPLICAOF", "NO", "ONE")
			target.Store(replica)
			primary.Stop()
		},
		warm: len(args) == 0, anonymous: len(args) > 0,
	}
}

func restarting(t *testing.T, server *testserver.RedisServer, url string) mishap {
	return mishap{
		open:   func() backend.Backend { return openRedis(t, url, nil) },
		mark:   func() { server.Save() },
		strike: func() { server.Stop(); server.Start() },
	}
}

// takeOver kills a cluster's primary, promotes its replica, and waits until the other nodes agree.
func takeOver(t *testing.T, c *testserver.RedisCluster, primary, replica *testserver.RedisServer) {
	primary.Stop()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	id := replica.Do("CLUSTER", "MYID").Text
	for _, node := range c.Nodes {
		eventually(t, "the cluster to learn of the failover", func() bool {
			if node == primary {
				return true
			}
			_, line, _ := strings.Cut(node.Do("CLUSTER", "NODES").Text, id+" "+replica.Addr())
			line, _, _ = strings.Cut(line, "\n")
			return strings.Contains(line, "master") && !strings.HasSuffix(line, "connected")
		})
	}
}

var mishaps = map[string]func(t *testing.T) mishap{
	"Sentinel": func(t *testing.T) mishap {
		s := testserver.Sentinel(t)
		return mishap{
			open:   func() backend.Backend { return openRedis(t, s.URL(), nil) },
			mark:   func() { s.Replica().CatchUp(s.Primary()); s.Replica().FallBehind() },
			strike: s.Failover,
			warm:   true,
		}
	},
	"Cluster": func(t *testing.T) mishap {
		c := testserver.Cluster(t)
		replica := c.AddReplica(c.Nodes[1])
		return mishap{
			open:   func() backend.Backend { return openRedis(t, c.URL(), nil) },
			mark:   func() { replica.CatchUp(c.Nodes[1]); replica.FallBehind() },
			strike: func() { takeOver(t, c, c.Nodes[1], replica) },
			warm:   true,
		}
	},
	"a moving address":              func(t *testing.T) mishap { return moving(t) },
	"a moving address without INFO": func(t *testing.T) mishap { return moving(t, user("~shop:* +@all -info")...) },
	"a snapshot": func(t *testing.T) mishap {
		s := testserver.Redis(t)
		return restarting(t, s, s.URL())
	},
	"a snapshot of a primary with a replica": func(t *testing.T) mishap {
		s := testserver.Redis(t)
		testserver.ReplicaOf(t, s.Addr())
		return restarting(t, s, s.URL())
	},
	"a snapshot in a cluster": func(t *testing.T) mishap {
		c := testserver.Cluster(t)
		return restarting(t, c.Nodes[(c.Owner(c.Slot("shop:gen:all"))+1)%3], c.URL())
	},
	"a snapshot behind twemproxy": func(t *testing.T) mishap {
		s := testserver.Redis(t)
		url := testserver.Twemproxy(t, s).URL()
		m := restarting(t, s, url)
		m.open = func() backend.Backend { return openRedis(t, url, oneConnection()) }
		m.anonymous, m.hidden = true, true
		return m
	},
}

// batched starts an instance whose entity loads many records at once.
func batched(t *testing.T, src *source, cfg cache.Config) *instance {
	in := start(t, src, cfg)
	in.items = in.define(cache.Spec[int, int]{Name: "batched", LoadMany: func(ctx context.Context, ids []int) (map[int]int, error) {
		values := map[int]int{}
		for _, id := range ids {
			values[id], _ = src.load(ctx, id)
		}
		return values, nil
	}})
	return in
}

// older reads the ids, and returns how many have a revision below the given one.
func (in *instance) older(ids []int, revision int) (n int) {
	values, err := in.items.GetMany(context.Background(), ids)
	if err != nil {
		in.t.Error(err)
	}
	for _, id := range ids {
		if values[id] < revision {
			n++
		}
	}
	return n
}

func (s *source) loadsOfAll(ids []int) (n int) {
	for _, id := range ids {
		n += s.loadsOf(id)
	}
	return n
}

// changeAll writes records and invalidates them, which must return nil.
func (in *instance) changeAll(ids []int) {
	in.t.Helper()
	for _, id := range ids {
		in.src.write(id)
	}
	must(in.t, in.items.Invalidate(in.t.Context(), ids...))
}

// keepReading has in read the ids again and again. stop returns the most old values that one pass met.
func (in *instance) keepReading(ids []int, revision int) (stop func() (older int)) {
	var (
		most   int
		done   atomic.Bool
		reader sync.WaitGroup
	)
	reader.Go(func() {
		for last := false; !last; time.Sleep(100 * time.Millisecond) {
			last = done.Load()
			most = max(most, in.older(ids, revision))
		}
	})
	stop = func() int { done.Store(true); reader.Wait(); return most }
	in.t.Cleanup(func() { stop() })
	return stop
}

// roomy is a configuration in which a loaded machine causes no outage and no eviction.
func roomy(b backend.Backend) cache.Config {
	return cache.Config{Backend: b, BackendTimeout: 20 * time.Second, MaxStaleness: time.Minute, LocalBytes: 32 << 20}
}

// P9. The writer x and the reader y run throughout. Another instance starts straight after the
// fault, and one more when all is over.
func TestDeletesSurviveAFailover(t *testing.T) {
	t.Parallel()
	for name, launch := range mishaps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, src := launch(t), newSource()
			open := func() *instance { return batched(t, src, roomy(m.open())) }
			x, y := open(), open()
			ids := count(1200)
			changed, others := ids[:1000], ids[1000:]
			awaitSharing(x, y)
			x.older(ids, 0)
			y.older(others, 0)

			m.mark()
			x.changeAll(changed)
			time.Sleep(3 * time.Second) // the lag, in which heartbeats may trim the record
			m.strike()

			awaitNotice := func() {
				eventually(t, "both to notice", func() bool { return x.log.count("may have") > 0 && y.log.count("may have") > 0 })
			}
			if m.hidden {
				awaitNotice()
				eventually(t, "both to act", func() bool { return x.Drain(t.Context()) == nil && y.Drain(t.Context()) == nil })
			}
			readers := map[string]func() int{"y": y.keepReading(changed, 1), "x": x.keepReading(changed, 1)}
			if !m.anonymous {
				readers["the newcomer"] = open().keepReading(changed, 1)
			}
			stopOthers := y.keepReading(others, 0)
			awaitNotice()
			awaitSharing(x, y)
			stopOthers()
			for who, stop := range readers {
				if older := stop(); older > 0 {
					t.Errorf("%s read %d invalidated values", who, older)
				}
			}
			last := open()
			if older := last.older(changed, 1); older > 0 {
				t.Errorf("a later instance read %d invalidated values", older)
			}
			// In a cluster the others share through the other nodes, so this one may have started during the recovery.
			eventually(t, "the recovery to end", func() bool { return last.Drain(t.Context()) == nil })
			last.older(others, 0)
			if loaded := src.loadsOfAll(others) - len(others); m.warm && loaded > 0 {
				t.Errorf("%d loads of the %d other records", loaded, len(others))
			}
			if stats := x.Stats(); stats.Failovers == 0 || m.warm && stats.FailoverDrops > 0 {
				t.Errorf("x counts %d failovers and %d drops", stats.Failovers, stats.FailoverDrops)
			}
		})
	}
}

// The slot still belongs to one node, which sends the delete on to another, and that one fails over.
func TestDeleteInAMovingSlotSurvivesAFailover(t *testing.T) {
	t.Parallel()
	c := testserver.Cluster(t)
	const key = "shop:gen:record:item:1"
	slot := c.Slot(key)
	to := (c.Owner(slot) + 1) % len(c.Nodes)
	replica := c.AddReplica(c.Nodes[to])
	x := start(t, newSource(), roomy(openRedis(t, c.URL(), nil)))
	x.want(1, 0)
	finish := c.BeginMove(slot, to)
	replica.CatchUp(c.Nodes[to])
	replica.FallBehind()
	x.change(1, nil)
	finish()
	eventually(t, "the replica to learn of the move", func() bool {
		_, err := replica.Try("GET", key)
		return err != nil && strings.Contains(err.Error(), c.Nodes[to].Addr())
	})
	takeOver(t, c, c.Nodes[to], replica)
	eventually(t, "the recovery to end", func() bool { return x.Stats().Failovers > 0 && x.Drain(t.Context()) == nil })
	x.want(1, 1)
}

// Nobody who was there is left to remember.
func TestSnapshotIsDroppedByAnInstanceThatStartsAfterwards(t *testing.T) {
	t.Parallel()
	server, src := testserver.Redis(t), newSource()
	m := restarting(t, server, server.URL())
	open := func() *instance { return batched(t, src, roomy(m.open())) }
	job, ids := open(), count(1000)
	job.older(ids, 0)
	m.mark()
	job.changeAll(ids)
	job.drain()
	must(t, job.Close())
	m.strike()

	first := open()
	if older := first.older(ids, 1); older > 0 {
		t.Errorf("%d invalidated values came back", older)
	}
	first.wantLogged(saysDropped, 1)
	eventually(t, "the marker", func() bool { return server.Do("EXISTS", "shop:lease:primary0").Int == 1 })
	open().older(ids, 1)
	if loads := src.loadsOfAll(ids); loads != 2*len(ids) {
		t.Errorf("%d loads of two revisions of %d records: the snapshot was dropped twice", loads, len(ids))
	}
}

func TestDrainAndCloseWaitForTheReplica(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(in *instance) error{
		"Drain": func(in *instance) error { return in.Drain(context.Background()) },
		"Close": func(in *instance) error { return in.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := testserver.Redis(t)
			link := testserver.Link(t, primary.Addr())
			replica := testserver.ReplicaOf(t, link.Addr())
			job := start(t, newSource(), roomy(openRedis(t, primary.URL(), nil)))
			job.want(1, 0)
			replica.CatchUp(primary)

			link.Hold()
			job.change(1, nil)
			time.AfterFunc(300*time.Millisecond, link.Release)
			if err := finish(job); err != nil && !errors.Is(err, cache.ErrQueued) { // a loaded machine can outlast the wait
				t.Error(err)
			}
			if replica.Do("EXISTS", "shop:gen:record:item:1").Int != 0 {
				t.Error("the job ended before the replica had its delete")
			}
		})
	}
}

func TestStuckReplicaIsWaitedForBrieflyAndReported(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	replica := testserver.ReplicaOf(t, primary.Addr())
	job := start(t, newSource(), roomy(openRedis(t, primary.URL(), nil)))
	job.want(1, 0)
	replica.Freeze()
	job.change(1, nil)
	wantError(t, job.Drain(t.Context()), cache.ErrQueued)
	must(t, job.Close())
	job.wantLogged("a failover could undo", 1)
}
