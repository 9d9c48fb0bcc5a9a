package engine

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
)

// InvalidateTagsOnce is InvalidateTags with no repeat after ReplicaLag, for a watcher that makes its
// own. It does not wait for the commit of a transaction that ctx belongs to.
func (c *Core) InvalidateTagsOnce(ctx context.Context, tags ...string) error {
	if c.closed() {
		return remote.ErrClosed
	}
	keys, bad := c.tagKeys(tags)
	c.Metrics.Meter.Invalidations[metrics.TargetTag].Add(uint64(len(keys)))
	return WithFailure(c.Link.InvalidateOnce(ctx, c.Metrics.Meter, keys), bad)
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
