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
	// repeatSteps is into how many rounds the repeats of one ReplicaLag are gathered. A repeat is
	// late by one step at most.
	repeatSteps = 8

	// maxRepeated bounds the generations in one round. Beyond it they fold into wider ones.
	maxRepeated = 20_000
)

// repeats holds the invalidations that are to be made again after ReplicaLag. A loader that read a
// database replica just after the first one may have stored the old value again.
type repeats struct {
	wake chan struct{} // says that there is a round

	mu     sync.Mutex // guards rounds, and their keys
	rounds []*round   // in the order in which they are due
}

type round struct {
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
	if due := l.mirror.Now() + lag; len(r.rounds) == 0 || r.rounds[len(r.rounds)-1].due < due {
		r.rounds = append(r.rounds, &round{due + lag/repeatSteps, grammar.Folding{}, make(chan struct{})})
		Signal(r.wake)
	}
	r.rounds[len(r.rounds)-1].keys.Add(l.cfg.Service, maxRepeated, keys)
}

// pending returns the rounds that have not been sent.
func (r *repeats) pending() []*round {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.rounds)
}

// repeat sends each round when it is due, until Close.
func (l *Link) repeat() {
	for {
		for _, b := range l.repeats.pending() {
			if wait(l.stopping, time.After(b.due-l.mirror.Now()), nil) != nil {
				return
			}
			l.sendRepeat(b)
		}
		if wait(l.stopping, l.repeats.wake, nil) != nil {
			return
		}
	}
}

// sendRepeat sends b, which is the first round. No key is added to a round that is due.
func (l *Link) sendRepeat(b *round) {
	r := &l.repeats
	r.mu.Lock()
	keys := slices.Collect(maps.Keys(b.keys))
	r.mu.Unlock()
	l.invalidate(context.Background(), keys)
	r.mu.Lock()
	r.rounds = slices.Delete(r.rounds, 0, 1)
	r.mu.Unlock()
	close(b.done)
}
