package sqlwatch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/cache"
)

// Relays take turns, so the database sees these intervals however many there are.
const (
	pollEvery  = 40 * time.Millisecond
	checkEvery = time.Second
)

const (
	retryPause  = 250 * time.Millisecond
	adoptAfter  = 2 * time.Second // beyond ReplicaLag: a row that is still there has probably lost its relay
	tagsPerCall = 1_000

	// maxOutageTags keeps the cache's queue from filling up, and folding into a drop of the whole service.
	maxOutageTags = 5_000
)

// A relay is the goroutine that reads the outbox. It alone uses these fields.
//
// No change is lost because of one rule: a relay removes a row only after it has itself invalidated the
// row's tag, done so again once the replicas showed the change, and seen those deletes become safe.
// Nothing is locked or claimed meanwhile, so a relay that dies or freezes holds up no other.
//
// The shared position head.sent only keeps relays from repeating each other's work. A poll starts
// there. Sync, and the adoption of rows that a dead relay left behind, start from owned.
type relay struct {
	*Watcher
	id   string
	head head // the last that was read

	owned  position   // these transactions' rows have left the outbox, or are in this watcher's queues
	recent []sighting // later than owned: oldest first, about one for each second
	last   *batch     // the newest in the queues
	tried  *position  // how far relayInOutage has come; nil while the backend is up

	checked time.Time // when the last check was tried
	renewAt time.Time // when to renew the lease on a turn, at the latest
	alone   time.Time // when it last was the only relay, or had a backend
}

// A sighting is the outbox's newest position at some time.
type sighting struct {
	at  time.Time
	now position
}

func newRelay(w *Watcher) *relay {
	return &relay{Watcher: w, id: rand.Text(), head: head{fleet: 1}, alone: time.Now()}
}

func (r *relay) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-r.running.Done():
			return
		case first := <-r.requests:
			r.serveSyncs(first)
		case <-timer.C:
			err := r.takeTurn()
			if r.running.Err() != nil {
				return
			}
			r.status.report(relayFailed, err)
			after := time.Now()
			if err != nil {
				after = after.Add(retryPause)
			}
			timer.Reset(time.Until(r.nextTurn(after, pollEvery)))
		}
	}
}

// nextTurn returns the first time past after at which it is this relay's turn, if the fleet takes one
// every interval. Hosts whose clocks disagree only take their turns less evenly.
func (r *relay) nextTurn(after time.Time, interval time.Duration) time.Time {
	round := interval * time.Duration(r.head.fleet)
	into := (time.Duration(after.UnixNano()) - interval*time.Duration(r.head.earlier)) % round
	return after.Add(round - into)
}

// takeTurn relays what is new, and does the slower duties when they are due.
func (r *relay) takeTurn() error {
	now := time.Now()
	due := now.After(r.renewAt) || now.After(r.nextTurn(r.checked, checkEvery))
	if r.backendOut() {
		if due {
			r.checked, r.renewAt = now, now.Add(r.lease()/2)
			if rows, age, err := r.outbox.unsent(r.running, r.id); err == nil {
				r.status.found(now, rows, age)
			}
			r.status.report(checkFailed, r.check(r.running))
		}
		return errors.Join(errors.New("the cache's backend is out, so changes stay in the outbox"), r.relayInOutage())
	}
	r.tried = nil
	epoch := r.head.now.epoch
	err := r.relaySpan(func(h head) span { return span{h.sent, h.now} }, false)
	if !due && r.head.now.epoch == epoch {
		return err
	}
	r.checked, r.renewAt = now, now.Add(r.lease()/2)
	if err != nil {
		r.status.report(checkFailed, r.checkInstalled(r.running))
		return err
	}
	r.status.report(checkFailed, errors.Join(r.dialect.join(r.running, r.id, r.lease()), r.check(r.running), r.adopt()))
	r.status.report("this instance gets only some of the changes", r.checkAlone())
	return nil
}

// checkAlone returns an error if other relays take turns with one whose cache shares nothing with theirs.
func (r *relay) checkAlone() error {
	if r.head.fleet == 1 || r.core.Link.HasBackend() {
		r.alone = time.Now()
	}
	if time.Since(r.alone) <= r.lease() { // the other may be this service's last process, which was killed
		return nil
	}
	return errors.New("its cache has no backend, and another watcher has the same Name; give them one backend, or a Name each")
}

// relayInOutage drops new changes from this instance, and from the backend's nodes that are still up.
// It does so again for the replicas. It leaves their rows unsent, so they are relayed in full when the outage is over.
func (r *relay) relayInOutage() error {
	_, b, _, err := r.outbox.read(r.running, r.id, func(h head) span { return span{*cmp.Or(r.tried, &h.sent), h.now} })
	if err != nil {
		return fmt.Errorf("reading the outbox: %w", err)
	}
	if r.core.Status().Queued+len(b.tags) > maxOutageTags {
		b.tags = tableTags(b.tables)
	}
	if err := r.invalidate(b.tags); err != nil && !errors.Is(err, cache.ErrQueued) {
		return err
	}
	if b.rows > 0 && r.needsRepeat() && !r.repeats.full() {
		if err := r.markForReplicas(b); err != nil {
			return err
		}
		b.rows, b.unsent = 0, true
		r.repeats.add(b)
	}
	r.tried = &b.to
	return nil
}

func (w *Watcher) needsRepeat() bool { return len(w.replicas) > 0 || w.core.ReplicaLag() > 0 }

// markForReplicas gives b a mark that the replicas show only after its changes.
func (w *Watcher) markForReplicas(b *batch) (err error) {
	if len(w.replicas) > 0 {
		if b.mark, err = w.writeMark(w.running); err != nil {
			return fmt.Errorf("writing the mark for the replicas: %w", err)
		}
	}
	return nil
}

// lease returns how long the others should keep a turn for this relay.
func (r *relay) lease() time.Duration {
	return 3*checkEvery*time.Duration(r.head.fleet) + 5*time.Second
}

// adopt relays the rows that should have left the outbox by now.
func (r *relay) adopt() error {
	// Whatever holds up this watcher's batches, such as a slow replica, holds up the others' too.
	finished := r.removals.earliest(r.repeats.earliest(time.Now().Add(-r.core.ReplicaLag())))
	deadline := finished.Add(-adoptAfter)
	overdue := 0
	for overdue < len(r.recent) && r.recent[overdue].at.Before(deadline) {
		overdue++
	}
	if overdue == 0 {
		return nil
	}
	until := r.recent[overdue-1].now
	r.recent = slices.Delete(r.recent, 0, overdue)
	return r.relaySpan(func(h head) span {
		if until.epoch != h.now.epoch {
			return span{r.owned, h.now}
		}
		return span{r.owned, until}
	}, true)
}

// relaySpan invalidates the tags of the span that choose picks, a batch at a time, and queues the
// batches to be finished. If own is set, the span starts at r.owned, which it moves on.
func (r *relay) relaySpan(choose func(head) span, own bool) error {
	for more := true; more; {
		if r.repeats.full() || r.removals.full() {
			return errors.New("too many relayed changes are waiting to leave the outbox")
		}
		h, b, rest, err := r.outbox.read(r.running, r.id, choose)
		if err != nil {
			return fmt.Errorf("reading the outbox: %w", err)
		}
		r.saw(h, b.read)
		r.status.found(b.read, b.rows, b.age)
		if b.rows > 0 {
			if err := r.invalidate(b.tags); err != nil {
				if own && rest { // Sync holds on this instance, also for the rows that it has not read
					_ = r.invalidate(tableTags(r.tables()))
				}
				return err
			}
			if err := r.markForReplicas(b); err != nil {
				return err
			}
			r.status.sent(b.rows)
			r.enqueue(b)
		}
		if own {
			r.owned = b.to
		}
		if more = rest; b.rows > 0 || more {
			// Without markSent, a poll would read the same batch again.
			if err := r.outbox.markSent(r.running, b.to); err != nil {
				return fmt.Errorf("noting what was relayed: %w", err)
			}
			more = more && own // the rest of a poll is for the next turn, so that Sync gets in between
		}
	}
	return nil
}

func (r *relay) saw(h head, at time.Time) {
	r.head = h
	r.fleet.Store(h.fleet)
	if len(r.recent) == 0 || at.Sub(r.recent[len(r.recent)-1].at) > time.Second {
		r.recent = append(r.recent, sighting{at, h.now})
	}
}

// invalidate drops tags, without the cache's own repeat after ReplicaLag, which would die with the process.
// After ErrQueued it goes on, so that all the tags are dropped on this instance at least.
func (w *Watcher) invalidate(tags []string) (err error) {
	for chunk := range slices.Chunk(tags, tagsPerCall) {
		if failure := w.core.InvalidateTagsOnce(context.Background(), chunk...); failure != nil {
			if err = failure; !errors.Is(err, cache.ErrQueued) {
				break
			}
		}
	}
	return err
}

func (w *Watcher) backendOut() bool {
	status := w.core.Status()
	return status.BreakerOpen || status.Queued > 0
}
