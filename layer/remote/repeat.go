package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/keyspace/grammar"
)

const (
	// repeatSteps is into how many batches the repeats of one ReplicaLag are gathered. A repeat is
	// late by one step at most.
	repeatSteps = 8

	// maxRepeated bounds the generations in one batch. Beyond it they fold into wider ones.
	maxRepeated = 20_000
)

// repeats holds the invalidations that are to be made again after ReplicaLag. A loader that read a
// database replica just after the first one may have stored the old value again.
type repeats struct {
	wake chan struct{} // says that there is a batch

	mu      sync.Mutex // guards batches, and their keys
	batches []*batch   // in the order in which they are due
}

type batch struct {
	due  time.Duration
	keys grammar.Folding
	done chan struct{} // closed when the keys have been deleted or queued
}

func (l *Link) scheduleRepeat(keys []string) {
	lag, r := l.cfg.ReplicaLag, &l.repeats
	if lag <= 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if due := l.mirror.Now() + lag; len(r.batches) == 0 || r.batches[len(r.batches)-1].due < due {
		r.batches = append(r.batches, &batch{due + lag/repeatSteps, grammar.Folding{}, make(chan struct{})})
		signal(r.wake)
	}
	r.batches[len(r.batches)-1].keys.Add(l.cfg.Service, maxRepeated, keys)
}

// pending returns the batches that have not been sent.
func (r *repeats) pending() []*batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.batches)
}

// repeat sends each batch when it is due, until Close.
func (l *Link) repeat() {
	for {
		for _, b := range l.repeats.pending() {
			select {
			case <-time.After(b.due - l.mirror.Now()):
				l.sendRepeat(b)
			case <-l.stopping.Done():
				return
			}
		}
		select {
		case <-l.repeats.wake:
		case <-l.stopping.Done():
			return
		}
	}
}

// sendRepeat sends b, which is the first batch. No key is added to a batch that is due.
func (l *Link) sendRepeat(b *batch) {
	r := &l.repeats
	r.mu.Lock()
	keys := slices.Collect(maps.Keys(b.keys))
	r.mu.Unlock()
	l.invalidate(context.Background(), keys)
	r.mu.Lock()
	r.batches = slices.Delete(r.batches, 0, 1)
	r.mu.Unlock()
	close(b.done)
}
