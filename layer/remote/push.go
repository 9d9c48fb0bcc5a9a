package remote

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/lamina/lamina/backend"
)

// listeners holds, for each backend in use in the process, the *Link that last called its Listen.
var listeners sync.Map

// listen asks for the backend's pushes. A backend need keep only one listener, so another cache
// that was given the same one stops relying on them.
func (l *Link) listen() {
	pusher, ok := l.cfg.Backend.(backend.Pusher)
	if !ok {
		return
	}
	l.listening.Store(true)
	if reflect.ValueOf(pusher).Comparable() {
		if previous, shared := listeners.Swap(l.cfg.Backend, l); shared {
			earlier := previous.(*Link)
			earlier.listening.Store(false)
			earlier.mirror.Lost()
			earlier.cfg.Logger.Warn("cache: another cache was given this one's Backend, so this one sees invalidations only within MaxStaleness; open a backend for each cache")
		}
	}
	pusher.Listen(listener{l, l.cfg.Service.Generations()})
}

func (l *Link) stopListening() {
	if reflect.ValueOf(l.cfg.Backend).Comparable() {
		listeners.CompareAndDelete(l.cfg.Backend, l)
	}
}

// A listener passes pushes on to the mirror. It runs on the backend's goroutine.
type listener struct {
	link   *Link
	prefix string // of every generation's key
}

func (l listener) Changed(key string) {
	if strings.HasPrefix(key, l.prefix) {
		l.link.mirror.Changed(key)
	}
}

func (l listener) Lost() {
	l.link.mirror.Lost()
	if l.link.guard != nil {
		signal(l.link.breaker.probe) // a new primary must get this instance's deletes, even if nothing else calls it
	}
}

// Watched reports whether this link will hear of the next change to a key that op has found. The
// backend's word is not enough: behind a wrapper that hides Listen, its pushes go to nobody.
func (l *Link) Watched(ctx context.Context, op *backend.Op) bool {
	watched := op.Watched && l.listening.Load()
	if op.Kind == backend.Watch && !watched {
		l.noPushLog.Do(func() {
			l.cfg.Logger.WarnContext(ctx, "cache: the backend cannot push invalidations; other instances see one within MaxStaleness",
				"max_staleness", l.mirror.MaxStaleness())
		})
	}
	return watched
}

// CatchUp makes this instance see every invalidation that the backend had acknowledged, to anyone,
// before the call. A ping brings in the pushes that are on their way, and whatever gets no push is
// read again before it is believed.
//
// If the ping fails, nothing from before is believed any more, and the error matches ErrQueued.
func (l *Link) CatchUp(ctx context.Context) error {
	if l.cfg.Backend == nil {
		return nil
	}
	err := l.ping(ctx, l.cfg.Timeout, false)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		l.mirror.Lost()
		err = fmt.Errorf("%w: %w", ErrQueued, err)
	}
	l.mirror.DistrustUnwatched() // after the ping, during which a connection may have ended
	return err
}
