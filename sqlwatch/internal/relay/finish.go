package relay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// Each write may make a delivery, so the database hears of them only so often.
const (
	noteEvery   = 20 * time.Millisecond
	removeEvery = 100 * time.Millisecond
)

func (r *Relay) needsRepeat() bool { return len(r.replicas) > 0 || r.Cache.ReplicaLag() > 0 }

func (r *Relay) queuedRows() int64 {
	return r.notes.rowCount() + r.repeats.rowCount() + r.removals.rowCount()
}

// enqueue takes a delivery whose tags have been invalidated once.
func (r *Relay) enqueue(d *delivery) {
	if len(d.tables) == 0 || d.receipt == "" && !r.needsRepeat() {
		return
	}
	if !r.needsRepeat() {
		d.tags = nil
		close(d.repeated)
	}
	r.last = d
	r.notes.add(d)
}

// finish runs step whenever q has deliveries, with a pause in between. problem says what its failure means.
func (r *Relay) finish(q *queue, pause time.Duration, problem string, step func(context.Context) error) {
	for q.await(r.running) {
		err := step(r.running)
		r.report(problem, err)
		if err != nil {
			sleep(r.running, retryPause)
		}
		q.gather(r.running, pause)
	}
}

func (r *Relay) noteLoop() { r.finish(r.notes, noteEvery, "relayed changes cannot be noted", r.note) }

func (r *Relay) repeatLoop() {
	r.finish(r.repeats, 0, "changes cannot be invalidated again for the replicas", r.repeat)
}

func (r *Relay) removeLoop() {
	r.finish(r.removals, removeEvery, "relayed changes cannot be removed from the outbox", r.remove)
}

// note tells the other relays that they need not read the deliveries, and gives those a mark for the replicas.
func (r *Relay) note(ctx context.Context) (err error) {
	deliveries := r.notes.all()
	var mark dialect.Mark
	if len(r.replicas) > 0 && len(deliveries) > 0 {
		mark, err = r.server.Mark(ctx)
		if err != nil {
			return fmt.Errorf("writing the mark for the replicas: %w", err)
		}
	}
	for _, d := range slices.Backward(deliveries) {
		if d.receipt == "" {
			continue
		}
		if err := r.Database.NoteRelayed(ctx, d.to); err != nil {
			return err
		}
		break
	}
	next := r.removals
	if r.needsRepeat() {
		next = r.repeats
	}
	r.notes.drop(len(deliveries))
	for _, d := range deliveries {
		d.mark = mark
		next.add(d)
	}
	return nil
}

// repeat invalidates the oldest delivery again, once loaders can no longer read what it replaced.
func (r *Relay) repeat(ctx context.Context) error {
	d := r.repeats.all()[0]
	if !sleep(ctx, time.Until(d.readAt.Add(r.Cache.ReplicaLag()))) {
		return ErrClosed
	}
	if err := r.awaitReplicas(d); err != nil {
		return err
	}
	if d.redefined {
		r.renewVersion()
	}
	// A delete that is queued for one node must not hold up later deliveries. The rows stay until it has arrived.
	if err := r.invalidate(d.tags); failed(err) {
		return err
	}
	r.repeats.drop(1)
	d.tags = nil
	if d.receipt != "" {
		r.removals.add(d)
	}
	close(d.repeated)
	return nil
}

// remove deletes the rows of finished deliveries, once a failover of the backend cannot undo their invalidations.
func (r *Relay) remove(ctx context.Context) error {
	deliveries := r.removals.all()
	if len(deliveries) == 0 {
		return nil
	}
	if err := r.Cache.AwaitReplication(ctx); err != nil {
		return fmt.Errorf("waiting for the backend's replicas: %w", err)
	}
	for len(deliveries) > 0 {
		var receipts []dialect.Receipt
		for rows := int64(0); len(receipts) < len(deliveries) && rows < maxBatchRows; {
			d := deliveries[len(receipts)]
			receipts = append(receipts, d.receipt)
			rows += d.rows
		}
		if err := r.Database.Remove(ctx, receipts); err != nil {
			return err
		}
		r.removals.drop(len(receipts))
		for _, d := range deliveries[:len(receipts)] {
			close(d.removed)
		}
		deliveries = deliveries[len(receipts):]
	}
	return nil
}
