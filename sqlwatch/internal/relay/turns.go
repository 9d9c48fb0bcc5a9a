package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// Relays take turns, so the database sees these intervals however many there are. But each relay has a few turns
// within MaxStaleness.
const (
	pollEvery  = 40 * time.Millisecond
	checkEvery = time.Second
)

const (
	retryPause = 250 * time.Millisecond
	lease      = 6 * time.Second // for which the others keep a turn for this relay
	adoptAfter = 2 * time.Second // beyond ReplicaLag: a row that is still there has probably lost its relay

	// A relay sleeps when it has seen neither a read nor a change for so many times MaxStaleness. It wakes now and
	// then even so, or the outbox would grow without end.
	idleStalenesses = 3
	longestSleep    = time.Hour
)

// turns is what the goroutine of run knows of time.
type turns struct {
	awake    bool      // it takes turns; Relay.asleep may be cleared sooner
	earlier  int       // how many relays have their turn before this one
	joinedAt time.Time // when it last renewed its lease
	activeAt time.Time // when it last saw a read or a change

	checkpoints []checkpoint // later than reader.owned: oldest first, about one for each second
}

// A checkpoint is the end of the outbox at some time.
type checkpoint struct {
	at  time.Time
	end dialect.Cursor
}

func (r *Relay) run() {
	r.activeAt = time.Now()
	timer := time.NewTimer(pollEvery)
	defer timer.Stop()
	for {
		select {
		case <-r.running.Done():
			return
		case <-r.asked:
			if r.runRequest() {
				timer.Reset(0)
			}
		case <-timer.C:
			timer.Reset(r.takeTurn())
		}
	}
}

// nextTurn returns the first time past after at which it is this relay's turn, if the fleet takes one every interval,
// and each relay one within most. Hosts whose clocks disagree only take their turns less evenly.
func (r *Relay) nextTurn(after time.Time, interval, most time.Duration) time.Time {
	size := r.fleet.Load()
	round := max(min(interval*time.Duration(size), most), time.Millisecond)
	offset := int64(round) / size * int64(r.earlier)
	return after.Add(round - time.Duration(after.UnixNano()-offset)%round)
}

// takeTurn relays what is new, and does the slower duties when they are due. It returns the time until the next turn.
func (r *Relay) takeTurn() time.Duration {
	staleness := r.Cache.MaxStaleness()
	now := time.Now()
	if !r.awake || now.After(r.nextTurn(r.checkedAt, checkEvery, staleness*2/3)) {
		r.checkDue = true
	}
	r.awake = true
	if now.Sub(r.identifiedAt) > identifyEvery {
		r.identify()
	}
	err := r.pass(poll)
	r.asleep.Store(false)
	if err == nil {
		err = r.adopt(r.overdue())
	}
	if now.Sub(r.joinedAt) > lease/3 && (err == nil || errors.Is(err, cache.ErrQueued)) {
		r.report("the watcher cannot take turns with the others", r.join())
	}
	r.report(relayFailed, err)

	if r.used.Swap(false) || r.sight.TakeUsed() || err != nil {
		r.activeAt = now
	}
	if r.server != nil && now.Sub(r.activeAt) > idleStalenesses*staleness {
		if r.fallAsleep() {
			return longestSleep
		}
		r.activeAt = now
	}
	after := time.Now()
	if err != nil && !errors.Is(err, cache.ErrQueued) {
		after = after.Add(retryPause)
	}
	return time.Until(r.nextTurn(after, pollEvery, min(staleness, lease)/3))
}

func (r *Relay) join() error {
	if r.server == nil {
		return nil
	}
	r.joinedAt = time.Now()
	fleet, err := r.server.Join(r.running, r.id, lease)
	if err == nil {
		r.fleet.Store(int64(fleet.Size))
		r.earlier = fleet.Earlier
	}
	return err
}

func (r *Relay) leave(ctx context.Context) error {
	if r.server == nil {
		return nil
	}
	return r.server.Leave(ctx, r.id)
}

// fallAsleep stops the polling, unless something is unfinished. The next read then finds nothing that it may serve,
// and wakes the relay.
func (r *Relay) fallAsleep() bool {
	if r.queuedRows() > 0 || r.pass(resync) != nil || r.queuedRows() > 0 {
		return false
	}
	for _, hasDefinitions := range r.Catalog().Standbys {
		if !hasDefinitions { // sqlcache passes its queries on meanwhile, so they would not wake the relay
			return false
		}
	}
	if r.leave(r.running) != nil {
		return false
	}
	r.joinedAt = time.Time{}
	r.awake = false
	r.asleep.Store(true)
	r.sight.lose()
	return true
}

// overdue returns how many of the checkpoints are so old that their rows should have left the outbox.
func (r *Relay) overdue() (n int) {
	// Whatever holds up this relay's deliveries, such as a slow replica, holds up the others' too.
	finished := time.Now().Add(-r.Cache.ReplicaLag())
	for _, q := range []*queue{r.notes, r.repeats, r.removals} {
		finished = q.earliest(finished)
	}
	for n < len(r.checkpoints) && finished.Sub(r.checkpoints[n].at) > adoptAfter {
		n++
	}
	return n
}

// adopt relays the rows that are left from the n oldest checkpoints.
func (r *Relay) adopt(n int) (err error) {
	if n == 0 {
		return nil
	}
	until := r.checkpoints[n-1].end
	r.checkpoints = slices.Delete(r.checkpoints, 0, n)
	for more := true; more && err == nil; {
		more, err = r.relayBatch(dialect.Span{After: r.owned, Until: until, Again: true, Limit: maxBatchRows}, poll)
	}
	return err
}

func (t *turns) sawEnd(at time.Time, end dialect.Cursor) {
	if len(t.checkpoints) == 0 || at.Sub(t.checkpoints[len(t.checkpoints)-1].at) > time.Second {
		t.checkpoints = append(t.checkpoints, checkpoint{at, end})
	}
}
