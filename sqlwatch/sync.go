package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
)

const (
	// lookTries lets Sync get past the dead connections that a pool holds after the database restarts.
	lookTries = 3
	// removalPatience is how long Sync waits for its rows to leave the outbox. While they are
	// there, another instance's Sync drops their entries again.
	removalPatience = 50 * time.Millisecond
)

// A lookResult is the relay's answer to Sync.
type lookResult struct {
	last *batch // the newest that the watcher has queued; nil if there has been none
	err  error
}

// Sync returns nil when reads on this instance see every change that was committed before the call.
// Call it after a write whose result the caller reads next. It waits for Replicas, unless they are
// down, and for the cache's ReplicaLag. Calls at the same time share their work.
//
// If the cache's backend is out, the error matches [cache.ErrQueued]. As after an invalidation, this
// instance has dropped what was changed, and the others will when the backend is back. But Sync may not have
// waited for the database's replicas, so a read may show the old row until they have caught up.
func (w *Watcher) Sync(ctx context.Context) error {
	w.mu.Lock()
	started := w.relay != nil
	w.mu.Unlock()
	switch {
	case w.running.Err() != nil:
		return ErrClosed
	case !started:
		return errors.New("sqlwatch: Sync needs Start to have succeeded")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.running, func() { cancel(ErrClosed) })()

	err := w.relayAll(ctx)
	if err == nil || errors.Is(err, cache.ErrQueued) {
		// Another instance may have relayed a change, and the backend's push may still be on its way.
		if behind := w.core.CatchUp(ctx); behind != nil {
			err = behind
		}
	}
	switch {
	case err == nil:
		return nil
	case w.running.Err() != nil:
		return ErrClosed
	}
	return fmt.Errorf("sqlwatch: Sync: %w", err)
}

// relayAll returns nil when all that was committed before the call has had its last invalidation.
func (w *Watcher) relayAll(ctx context.Context) error {
	last, err := w.look(ctx)
	if err != nil {
		return err
	}
	if last != nil {
		if err := w.awaitRepeat(ctx, last); err != nil {
			return err
		}
	}
	if len(w.replicas) > 0 {
		if err := w.awaitReturned(ctx); err != nil {
			return err
		}
		// What a replica had missed is in the outbox now, and the replica shows it.
		if _, err := w.look(ctx); err != nil {
			return err
		}
	}
	if last != nil && time.Since(last.read) < w.core.ReplicaLag()+adoptAfter {
		select {
		case <-last.removed:
		case <-time.After(removalPatience):
		case <-ctx.Done():
		}
	}
	return nil
}

// awaitRepeat waits for b's last invalidation, but not for a backend that is out.
func (w *Watcher) awaitRepeat(ctx context.Context, b *batch) error {
	for {
		select {
		case <-b.repeated:
			return nil
		case <-ctx.Done():
			return w.repeatTooLate(b, ctx.Err())
		case <-time.After(retryPause):
			if w.backendOut() {
				return fmt.Errorf("the repeat for the replicas is still to come: %w", cache.ErrQueued)
			}
		}
	}
}

// repeatTooLate adds to err what b's last invalidation is waiting for.
func (w *Watcher) repeatTooLate(b *batch, err error) error {
	if lag := w.core.ReplicaLag(); time.Since(b.read) < lag {
		return fmt.Errorf("waiting for ReplicaLag, %v: %w", lag, err)
	}
	for _, r := range w.replicas {
		if !r.away.Load() && r.shown.Load() < b.mark {
			return r.waitFailed(err)
		}
	}
	return err
}

// look has the relay check the tables, and take on everything in the outbox.
func (w *Watcher) look(ctx context.Context) (last *batch, err error) {
	answer := make(chan lookResult, 1)
	select {
	case w.requests <- answer:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case result := <-answer:
		return result.last, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// serveSyncs answers all the waiting calls of look at once.
func (r *relay) serveSyncs(first chan<- lookResult) {
	answers := []chan<- lookResult{first}
	for waiting := true; waiting; {
		select {
		case answer := <-r.requests:
			answers = append(answers, answer)
		default:
			waiting = false
		}
	}
	var err error
	for range lookTries {
		if err = r.check(r.running); err == nil {
			// Rows that another relay has sent count too: it may die, and the backend lose its deletes.
			err = r.relaySpan(func(h head) span { return span{r.owned, h.now} }, true)
		}
		if err == nil || errors.Is(err, cache.ErrQueued) || errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	if err == nil {
		r.recent = nil // they are all within r.owned
	}
	for _, answer := range answers {
		answer <- lookResult{r.last, err}
	}
}
