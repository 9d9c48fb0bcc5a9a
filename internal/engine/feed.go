package engine

import (
	"context"
	"maps"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/lamina/lamina/layer/remote"
)

// FeedStats are the figures of a database feed, which turns a database's changes into invalidations.
type FeedStats struct {
	Lag     time.Duration // the age of the oldest change that has not been relayed
	Backlog int64         // changes that wait
	Err     error         // why the last attempt failed, or nil
}

// AddFeed makes a feed's figures available to Feeds, until remove is called.
func (c *Core) AddFeed(name string, stats func() FeedStats) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.feeds[name] = stats
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.feeds, name)
	}
}

// Feeds returns the figures of every feed, by name.
func (c *Core) Feeds() map[string]FeedStats {
	c.mu.RLock()
	feeds := maps.Clone(c.feeds)
	c.mu.RUnlock()
	all := make(map[string]FeedStats, len(feeds))
	for name, stats := range feeds {
		all[name] = stats()
	}
	return all
}

// InvalidateTagsOnce is InvalidateTags with no repeat after ReplicaLag, for a feed that makes its
// own. It does not wait for the commit of a transaction that ctx belongs to.
func (c *Core) InvalidateTagsOnce(ctx context.Context, tags ...string) error {
	if c.closed() {
		return remote.ErrClosed
	}
	keys, bad := c.tagKeys(tags)
	c.meter.invalidations[TargetTag].Add(uint64(len(keys)))
	return WithFailure(c.Link.InvalidateOnce(ctx, c.meter, keys), bad)
}

// CatchUp makes this instance see every invalidation that the backend had acknowledged, to anyone,
// before the call. If the backend is out, that costs all local entries, and the error matches ErrQueued.
func (c *Core) CatchUp(ctx context.Context) error {
	if c.closed() {
		return remote.ErrClosed
	}
	return c.Link.CatchUp(ctx)
}

// AwaitReplication returns nil when the invalidations made so far no longer need this instance.
func (c *Core) AwaitReplication(ctx context.Context) error { return c.Link.AwaitReplication(ctx) }

// ReplicaLag returns Config.ReplicaLag.
func (c *Core) ReplicaLag() time.Duration { return c.replicaLag }

// MeterProvider returns the provider that gets the cache's metrics.
func (c *Core) MeterProvider() metric.MeterProvider { return c.telemetry.provider }
