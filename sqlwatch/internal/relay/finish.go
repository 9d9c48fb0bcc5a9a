package relay

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// Each write may make a batch, so the database hears of them only so often.
const (
	noteEvery   = 20 * time.Millisecond
	removeEvery = 100 * time.Millisecond
)

func (r *Relay) needsRepeat() bool { return len(r.replicas) > 0 || r.Cache.ReplicaLag() > 0 }

func (r *Relay) queuedRows() int64 {
	return r.notes.rowCount() + r.repeats.rowCount() + r.removals.rowCount()
}

// enqueue takes a batch whose tags have been invalidated once.
func (r *Relay) enqueue(b *delivery) {
	if len(b.tables) == 0 || b.receipt == "" && !r.needsRepeat() {
		return
	}
	if !r.needsRepeat() {
		b.tags = nil
		close(b.repeated)
	}
	r.last = b
	r.notes.add(b)
}

// finish runs step whenever q has batches, with a pause in between. problem says what its failure means.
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

// note tells the other relays that they need not read the batches, and gives those a mark for the replicas.
func (r *Relay) note(ctx context.Context) (err error) {
	batches := r.notes.all()
	var mark dialect.Mark
	if len(r.replicas) > 0 && len(batches) > 0 {
		mark, err = r.server.Mark(ctx)
		if err != nil {
			return fmt.Errorf("writing the mark for the replicas: %w", err)
		}
	}
	for _, b := range slices.Backward(batches) {
		if b.receipt == "" {
			continue
		}
		if err := r.Database.NoteRelayed(ctx, b.to); err != nil {
			return err
		}
		break
	}
	next := r.removals
	if r.needsRepeat() {
		next = r.repeats
	}
	r.notes.drop(len(batches))
	for _, b := range batches {
		b.mark = mark
		next.add(b)
	}
	return nil
}

// repeat invalidates the oldest batch again, once loaders can no longer read what it replaced.
func (r *Relay) repeat(ctx context.Context) error {
	b := r.repeats.all()[0]
	if !sleep(ctx, time.Until(b.read.Add(r.Cache.ReplicaLag()))) {
		return ErrClosed
	}
	if err := r.awaitReplicas(b); err != nil {
		return err
	}
	if b.redefined {
		r.renewVersion()
	}
	// A delete that is queued for one node must not hold up later batches. The rows stay until it is delivered.
	if err := r.invalidate(b.tags); failed(err) {
		return err
	}
	r.repeats.drop(1)
	b.tags = nil
	if b.receipt != "" {
		r.removals.add(b)
	}
	close(b.repeated)
	return nil
}

// remove deletes the rows of the finished batches, once a failover of the backend cannot undo their invalidations.
func (r *Relay) remove(ctx context.Context) error {
	batches := r.removals.all()
	if len(batches) == 0 {
		return nil
	}
	if err := r.Cache.AwaitReplication(ctx); err != nil {
		return fmt.Errorf("waiting for the backend's replicas: %w", err)
	}
	for len(batches) > 0 {
		var receipts []dialect.Receipt
		for rows := int64(0); len(receipts) < len(batches) && rows < maxBatchRows; {
			b := batches[len(receipts)]
			receipts = append(receipts, b.receipt)
			rows += b.rows
		}
		if err := r.Database.Remove(ctx, receipts); err != nil {
			return err
		}
		r.removals.drop(len(receipts))
		for _, b := range batches[:len(receipts)] {
			close(b.removed)
		}
		batches = batches[len(receipts):]
	}
	return nil
}
