package faults

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

// A pausable backend's heartbeats can be held, so that a test decides what comes between two of them.
type pausable struct {
	backend.Replicated
	paused sync.Mutex
	held   chan struct{} // gets an element when a heartbeat begins to wait
}

func (b *pausable) Ping(ctx context.Context) error {
	if !b.paused.TryLock() {
		b.held <- struct{}{}
		b.paused.Lock()
	}
	b.paused.Unlock()
	return b.Replicated.Ping(ctx)
}

// pause returns when one heartbeat has ended, and the next is held.
func (b *pausable) pause() (resume func()) {
	b.paused.Lock()
	<-b.held
	return b.paused.Unlock
}

// The server that restarts is behind a proxy, so the instance's connection stays, and no call fails.
func TestSnapshotBehindAProxy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		servers, restarted int
		beforeTheInstance  bool // the snapshot is older than the instance
		betweenHeartbeats  bool // the snapshot, the deletes and the restart all are
	}{
		"the first of two":                   {servers: 2},
		"the second of two":                  {servers: 2, restarted: 1},
		"from before the instance":           {servers: 2, beforeTheInstance: true},
		"a lone one, between two heartbeats": {servers: 1, betweenHeartbeats: true},
		"one of two, between two heartbeats": {servers: 2, betweenHeartbeats: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var servers []*testserver.RedisServer
			for range c.servers {
				servers = append(servers, testserver.Redis(t))
			}
			server, url := servers[c.restarted], testserver.Twemproxy(t, servers...).URL()
			src, ids := newSource(), count(2000) // twemproxy puts neighbouring ids on one server
			open := func() (*instance, *pausable) {
				replicated := openRedis(t, url, oneConnection()).(backend.Replicated)
				b := &pausable{Replicated: replicated, held: make(chan struct{})}
				cfg := roomy(b)
				cfg.MaxStaleness = 2 * time.Second
				return batched(t, src, cfg), b
			}
			x, b := open()
			x.older(ids, 0)
			x.drain()
			if c.beforeTheInstance {
				server.Save()
				must(t, x.Close())
				x, b = open()
				x.older(ids, 0)
			}

			resume := b.pause()
			if !c.beforeTheInstance {
				server.Save()
			}
			x.changeAll(ids)
			if !c.betweenHeartbeats {
				resume()
				x.drain()
				resume = b.pause()
			}
			server.Stop()
			server.Start()
			resume()

			eventually(t, "the loss to be noticed", func() bool { return x.Stats().FailoverDrops > 0 })
			x.drain()
			if older := x.older(ids, 1); older > 0 {
				t.Errorf("%d invalidated values came back", older)
			}
		})
	}
}
