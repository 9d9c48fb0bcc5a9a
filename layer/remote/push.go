package remote

import (
	"context"
	"fmt"

	"github.com/lamina/lamina/backend"
)

// A listener passes pushes on to the mirror. It runs on the backend's goroutine.
type listener struct{ link *Link }

func (l listener) Changed(key string) { l.link.mirror.Changed(key) }

func (l listener) Lost() {
	l.link.mirror.Lost()
	if l.link.guard != nil {
		Signal(l.link.breaker.probe) // a new primary must get this instance's deletes, even if nothing else calls it
	}
}

// Watched reports whether this link will hear of the next change to a key that op has found. The
// backend's word is not enough: behind a wrapper that hides Listen, its pushes go to nobody.
func (l *Link) Watched(ctx context.Context, op *backend.Op) bool {
	watched := op.Watched && l.listening
	if op.Kind == backend.Watch && !watched {
		l.noPushLog.Do(func() {
			l.cfg.Logger.WarnContext(ctx,
				"cache: the backend cannot push invalidations; other instances see one within MaxStaleness",
				"max_staleness", l.mirror.MaxStaleness())
		})
	}
	return watched
}

// CatchUp makes this instance see every invalidation that the backend had acknowledged, to anyone,
// before the call. A ping brings in the pushes that are on their way, and whatever gets no push is
// read again before it is believed.
//
// If the backend fails, the error matches ErrQueued. The first such call in an outage ends the
// trust in all that came before. Later ones leave alone what was loaded since, which lasts only for
// MaxStaleness, or else a service that writes often would have no cache.
func (l *Link) CatchUp(ctx context.Context) error {
	if l.cfg.Backend == nil {
		return nil
	}
	var err error
	state := l.breaker.state.Load()
	if failed := state.causes(down); len(failed) == state.nodes {
		err = failed // a ping would only make the caller wait
	} else {
		err = l.ping(ctx, l.cfg.Timeout, false)
	}
	switch {
	case err == nil:
		l.behind.Store(false)
		l.mirror.DistrustUnwatched() // after the ping, during which a connection may have ended
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case !l.behind.Load():
		l.mirror.Lost()
		l.mirror.DistrustUnwatched()
		l.behind.Store(true)
		Signal(l.breaker.probe)
	}
	return fmt.Errorf("%w: %w", ErrQueued, err)
}
