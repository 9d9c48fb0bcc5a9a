package relay

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// A replica shows a change when it shows a mark that was taken after the change committed.
//
// A replica that is down or far behind is away: deliveries do not wait for it. Instead their tables are noted as
// missed, each with a mark. When the replica shows that mark, the table is dropped whole.

const (
	replicaPatience = 10 * time.Second // after which a replica that is behind is away
	probeTimeout    = 2 * time.Second  // after which a replica is down
	downProbe       = 250 * time.Millisecond
	minProbePause   = 20 * time.Millisecond // for each relay in the fleet
	maxProbePause   = 160 * time.Millisecond
)

var errReplicaBehind = fmt.Errorf("it is over %v behind", replicaPatience)

type replica struct {
	dialect.Replica
	index  int
	status *status

	probed  atomic.Pointer[dialect.Probe] // its last answer
	shown   atomic.Int64                  // the mark in that, unless an epoch has begun since
	awaited atomic.Int64                  // the mark that a delivery last began to wait for
	away    atomic.Bool
	down    atomic.Bool // the last probe got no answer
}

// probe reads the replica's mark. An error means that the replica is down.
func (p *replica) probe(ctx context.Context, timeout time.Duration) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer, err := p.Probe(bounded)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	p.down.Store(err != nil)
	if err != nil {
		p.setAway(err)
		return err
	}
	p.probed.Store(&answer)
	p.shown.Store(int64(answer.Shown))
	return nil
}

// setAway takes the reason, or nil when the replica is back.
func (p *replica) setAway(why error) {
	p.away.Store(why != nil)
	p.status.report(fmt.Sprintf("Replicas[%d] may serve old rows; when it catches up, the tables that changed meanwhile "+
		"are invalidated whole", p.index), why)
}

func (p *replica) waitFailed(err error) error {
	return fmt.Errorf("waiting for Replicas[%d] to catch up: %w", p.index, err)
}

// standbys returns the catalog's field of that name.
func (r *Relay) standbys() map[string]bool {
	servers := make(map[string]bool)
	for _, p := range r.replicas {
		if answer := p.probed.Load(); answer != nil {
			servers[answer.Server] = answer.Shown >= r.definedMark
		}
	}
	return servers
}

// admitReplicas is Start's check of each replica. One that is down passes.
func (r *Relay) admitReplicas(ctx context.Context) error {
	if r.server != nil && !r.needsRepeat() {
		// They may be only for failover, and a watcher works without this advice.
		if found, _ := r.server.HasReplicas(ctx); found {
			r.Log.Info("sqlwatch: the database has a replica; if loaders read it, set Options.Replicas or the cache's " +
				"ReplicaLag, or old rows will be cached")
		}
	}
	for _, p := range r.replicas {
		bounded, cancel := context.WithTimeout(ctx, probeTimeout)
		err := p.Check(bounded)
		cancel()
		if err != nil {
			return fmt.Errorf("field Replicas[%d]: %w", p.index, err)
		}
	}
	return nil
}

// awaitMark reports whether the replica came to show mark before ctx ended. It does not wait for one that is down.
func (r *Relay) awaitMark(ctx context.Context, p *replica, mark dialect.Mark) bool {
	pause := min(minProbePause*time.Duration(r.fleet.Load()), maxProbePause)
	for wait := time.Duration(0); p.shown.Load() < int64(mark); wait = min(2*wait+time.Millisecond, pause) {
		if !sleep(ctx, wait) || p.probe(ctx, probeTimeout) != nil {
			return false
		}
	}
	return true
}

// awaitReplicas returns nil when each replica shows d's changes, or has them noted as missed. A delivery of an earlier
// epoch waits for none: its mark may never come, and its rows are read again.
func (r *Relay) awaitReplicas(d *delivery) error {
	for _, p := range r.replicas {
		if len(d.changed) == 0 || d.epoch != r.tagging.Load().Epoch {
			return nil
		}
		ctx, cancel := context.WithTimeout(r.running, replicaPatience)
		shown := false
		if !p.away.Load() {
			p.awaited.Store(int64(d.mark))
			shown = r.awaitMark(ctx, p, d.mark)
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			p.setAway(errReplicaBehind)
		}
		cancel()
		if shown || d.epoch != r.tagging.Load().Epoch {
			continue
		}
		if err := p.NoteMissed(r.running, d.changed, d.mark); err != nil {
			return err
		}
	}
	return nil
}

// replicaLoop notices when a replica has restarted, or is back after any relay found it away.
// After an error, the next round tries again.
func (r *Relay) replicaLoop() {
	for sleep(r.running, min(checkEvery*time.Duration(r.fleet.Load()), r.Cache.MaxStaleness())) {
		for _, p := range r.replicas {
			if r.asleep.Load() || p.probe(r.running, probeTimeout) != nil || r.noticeRestart(r.running, p) != nil {
				continue
			}
			missed, err := p.LastMissed(r.running)
			// A delivery that gave up on it may not have noted its tables yet.
			back := err == nil && p.shown.Load() >= p.awaited.Load()
			if missed > 0 {
				back, _ = p.DropMissed(r.running, dialect.Mark(p.shown.Load()))
			}
			if back {
				p.setAway(nil)
			}
		}
	}
}

// noticeRestart drops every table if the replica has restarted. It then replays its log from an earlier point, and may
// for a while show older rows than it did before.
func (r *Relay) noticeRestart(ctx context.Context, p *replica) error {
	tables := make(map[string]bool)
	for _, name := range r.wants.Load().Names() {
		tables[name.Label()] = true
	}
	if tagging := r.tagging.Load(); tagging != nil {
		for _, t := range tagging.Catalog.Tables {
			tables[t.Label] = true
		}
	}
	prints := []dialect.Fingerprint{}
	for table := range tables {
		id := fmt.Sprintf("replica %d run for %s", p.index, table)
		prints = append(prints, dialect.Fingerprint{ID: id, Table: table, Value: p.probed.Load().Run, Harmless: true})
	}
	_, err := r.Database.Record(ctx, prints)
	return err
}

// awaitReturned is for Sync. It waits until each replica that is up shows the definitions, which have that mark,
// and what it has missed. It puts the latter in the outbox.
func (r *Relay) awaitReturned(ctx context.Context, defined dialect.Mark) error {
	for _, p := range r.replicas {
		missed, err := p.LastMissed(ctx)
		if err != nil {
			return err
		}
		if p.shown.Load() < int64(defined) {
			missed = max(missed, defined)
		}
		if missed == 0 || p.down.Load() && p.probe(ctx, downProbe) != nil {
			continue
		}
		if !r.awaitMark(ctx, p, missed) {
			if ctx.Err() != nil {
				return p.waitFailed(ctx.Err())
			}
			continue
		}
		if _, err := p.DropMissed(ctx, dialect.Mark(p.shown.Load())); err != nil {
			return err
		}
		p.setAway(nil)
	}
	return ctx.Err()
}
