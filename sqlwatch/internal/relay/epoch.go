package relay

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

const (
	identifyEvery = 5 * time.Second // so that a full backend does not evict its identity
	contestLasts  = 2 * time.Second // after another backend's relay last took the outbox
	contested     = "the cache is being emptied again and again"
)

var errContested = errors.New("another watcher has the same Name, but another backend, no backend or another IDKey; " +
	"give the caches one backend, or give each watcher its own Options.Name")

var errUnidentified = errors.New("the cache's backend is out, and other instances have gone on with one that was " +
	"emptied or replaced; nothing watched is served until it answers")

// epochs is what a relay knows of the outbox's epoch, and of the backend that its changes go to.
//
// The rows that a relay of another backend removes are lost to this one. So an epoch has one backend, and a relay that
// finds another begins a new epoch. Two such relays then keep ending each other's epochs: useless, but never stale.
type epochs struct {
	head dialect.Head // the last that was read

	identity     string // the backend's own
	backend      string // stands for that and the key of row tags; empty until the backend has answered
	identifiedAt time.Time
	contestedAt  time.Time
}

// readBatch returns the first batch of a span, in an epoch that belongs to this relay's backend.
func (r *Relay) readBatch(span dialect.Span) (*dialect.Batch, error) {
	if r.backend == "" && time.Since(r.identifiedAt) > retryPause {
		r.identify()
	}
	for range maxRereads {
		batch, err := r.Database.Read(r.running, span)
		if err != nil {
			return nil, err
		}
		if batch.Lost {
			r.Log.Warn("sqlwatch: something else has deleted rows of the outbox, so whole tables are invalidated; " +
				"have it leave the tables lamina_* alone")
		}
		if !batch.Ended {
			foreign, err := r.isForeign(batch.Head)
			if err != nil {
				r.sight.lose()
				return nil, err
			}
			if !foreign {
				r.sawHead(batch.Head)
				return batch, nil
			}
		}
		if err := r.Database.BeginEpoch(r.running, batch.Head, r.backend); err != nil {
			return nil, err
		}
	}
	return nil, errors.Join(errUnsteady, r.contest())
}

// identify asks the backend who it is. One that has forgotten is told what it was.
func (r *Relay) identify() (answered bool) {
	if out, _ := r.Cache.BackendOut(); out {
		return false
	}
	if r.identity == "" {
		r.identity = rand.Text()
	}
	identity, err := r.Cache.BackendIdentity(r.running, r.identity)
	r.identifiedAt = time.Now()
	if err == nil {
		r.identity = identity
		r.backend = dialect.Digest(identity, r.Namer.Rows("any", "key", "value"))
	}
	return err == nil
}

// isForeign reports whether the epoch belongs to another backend, as far as this relay can tell. A backend that comes
// back empty may get another identity from an instance that has just started, so only its own answer settles that.
func (r *Relay) isForeign(h dialect.Head) (bool, error) {
	if h.Backend != r.backend && h.Epoch != r.head.Epoch {
		answered := r.identify()
		if !answered && r.backend != "" && h.Backend != "" {
			return false, errUnidentified
		}
	}
	if h.Backend == r.backend || r.backend == "" {
		return false, nil
	}
	if r.head.Backend == r.backend {
		r.contestedAt = time.Now()
	}
	return true, nil
}

// contest returns an error if another backend's relay has taken the outbox lately.
func (r *Relay) contest() error {
	if time.Since(r.contestedAt) < contestLasts {
		return errContested
	}
	return nil
}

// sawHead makes a check due if the epoch or the revision is new. Entries of an epoch that has ended go at once.
func (r *Relay) sawHead(h dialect.Head) {
	last := r.head
	r.head = h
	r.report(contested, r.contest())
	if h.Epoch != last.Epoch {
		r.checkpoints = nil
		for _, replica := range r.replicas {
			replica.shown.Store(0) // marks may have gone back
			replica.awaited.Store(0)
		}
		r.publish()
	}
	r.checkDue = r.checkDue || h.Epoch != last.Epoch || h.Revision != last.Revision
}
