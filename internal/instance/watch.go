package instance

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// A Host is the cache as a database watcher uses it.
type Host struct{ c *Core }

// Host returns c for a watcher.
func (c *Core) Host() Host { return Host{c} }

// Attach has the cache report a watcher's figures, wake it, and go by its sight. After detach the sight stays, and
// so what depends on it is served for MaxStaleness at most. It fails if the name is taken.
func (h Host) Attach(
	name string, w layer.Watcher, figures func() metrics.Watcher,
) (sight *generation.Sight, detach func(), err error) {
	stopReports, err := h.c.Metrics.AddWatcher(name, figures)
	if err != nil {
		return nil, nil, err
	}
	stopCalls := h.c.AddWatcher(w)
	return h.c.Mirror.NewSight(name), func() {
		stopCalls()
		stopReports()
	}, nil
}

// NotePartial keeps entries whose Spec.Tags are empty out of the cache until end, since a change might pass unseen.
func (h Host) NotePartial() (end func()) { return h.c.NotePartialWatcher() }

// TagKey returns the key of a tag's generation.
func (h Host) TagKey(tag string) string { return h.c.service.Tag(tag) }

// Invalidate is InvalidateTags with no repeat after ReplicaLag, since a watcher makes its own.
func (h Host) Invalidate(tags []string) error {
	if h.c.Closed() {
		return remote.ErrClosed
	}
	keys := make([]string, len(tags))
	for i, tag := range tags {
		keys[i] = h.TagKey(tag)
	}
	h.c.Metrics.Meter.Invalidations[metrics.TargetTag].Add(uint64(len(keys)))
	return h.c.Link.InvalidateOnce(context.Background(), h.c.Metrics.Meter, keys)
}

// AwaitPushes makes this instance see every invalidation that the backend had acknowledged, to anyone,
// before the call. If the backend is out, that costs all local entries, and the error matches ErrQueued.
func (h Host) AwaitPushes(ctx context.Context) error {
	if h.c.Closed() {
		return remote.ErrClosed
	}
	return h.c.Link.CatchUp(ctx)
}

// Distrust makes up for invalidations that this instance cannot hear of. It serves no local entry from before the call
// until the backend has confirmed it.
func (h Host) Distrust() {
	h.c.Mirror.Lost()
	h.c.Mirror.DistrustUnwatched()
}

// AwaitReplication returns nil when the invalidations made so far no longer need this instance.
func (h Host) AwaitReplication(ctx context.Context) error { return h.c.Link.AwaitReplication(ctx) }

// BackendOut reports whether invalidations do not all reach the backend, and how many are queued for it.
func (h Host) BackendOut() (out bool, queued int) {
	status := h.c.Link.Status()
	return status.BreakerOpen || status.Queued > 0, status.Queued
}

// BackendIdentity returns a text that two instances share if they share a backend. One that has none takes the
// proposal.
func (h Host) BackendIdentity(ctx context.Context, proposal string) (string, error) {
	return h.c.Link.Identity(ctx, proposal)
}

// Digester returns that of Encryption.IDKey, or nil.
func (h Host) Digester() *seal.Digester { return h.c.digester }

// ReplicaLag returns Config.ReplicaLag.
func (h Host) ReplicaLag() time.Duration { return h.c.replicaLag }

// MaxStaleness returns Config.MaxStaleness, or its default.
func (h Host) MaxStaleness() time.Duration { return h.c.Mirror.MaxStaleness() }
