package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/backend/internal/contract"
	"github.com/lamina/lamina/internal/redisconn"
)

// pingRounds bounds how often one Ping starts again, as when the topology changed under it.
const pingRounds = 3

// Ping implements [backend.Pusher]. It makes a round trip on the connection to each primary, behind
// any push already sent, and checks that they still are the primaries. Its error matches
// [backend.ErrAuth] if the credentials were rejected.
func (b *Backend) Ping(ctx context.Context) error {
	for round := 1; ; round++ {
		t, err := b.current(ctx)
		if err != nil {
			return err
		}
		err = b.pingAll(ctx, t)
		// Taking the lock also waits out a change that has been made but not yet announced.
		b.mu.Lock()
		changed := b.topology.Load() != t
		b.mu.Unlock()
		impatient := errors.Is(err, context.DeadlineExceeded) // a survey's own limit, if ctx is still live
		if !changed && !impatient || ctx.Err() != nil || round == pingRounds {
			return err
		}
	}
}

func (b *Backend) pingAll(ctx context.Context, t *topology) error {
	if !b.movable(t) {
		return t.primaries[0].ping(ctx)
	}
	b.mu.Lock()
	if t.Blind {
		nodes := slices.Collect(maps.Values(b.nodes))
		b.mu.Unlock()
		return errors.Join(pingEach(ctx, nodes)...)
	}
	s := b.requestSurvey()
	b.mu.Unlock()
	select {
	case b.pinged <- struct{}{}:
	default:
	}

	// A primary that answers is worth using even when no sentinel does.
	var enough <-chan time.Time
	if !t.Cluster {
		wait := surveyGrace + 2*surveyGap
		if deadline, ok := ctx.Deadline(); ok {
			wait = min(wait, time.Until(deadline)*2/3)
		}
		enough = time.After(wait)
	}

	errs := pingEach(ctx, t.primaries)
	select {
	case <-s.done:
	case <-enough:
	case <-ctx.Done():
	}
	select {
	case <-s.done: // even if a frozen node has used up ctx
		if t.Cluster && s.err == nil {
			return contract.ByNode(t.Primaries(), errs)
		}
		if t.Cluster {
			return errors.Join(append(errs, s.err)...) // so that Ping goes round again if the survey timed out
		}
	default:
		if ctx.Err() != nil {
			return cmp.Or(errors.Join(errs...), fmt.Errorf("redis: checking who the primaries are: %w", ctx.Err()))
		}
	}
	return errors.Join(errs...)
}

func pingEach(ctx context.Context, nodes []*node) []error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = n.ping(ctx) })
	}
	wg.Wait()
	return errs
}

// ping makes a round trip. If the connection turns out to have ended, it tries its replacement.
func (n *node) ping(ctx context.Context) (err error) {
	for range 2 {
		var c *redisconn.Conn
		c, err = n.connect(ctx, true)
		if err != nil {
			return err
		}
		var replica bool
		replica, err = c.Probe(ctx)
		if replica {
			err = redisconn.ReplicaError(n.addr)
		}
		if !replica && !c.Ended() && redisconn.Code(err) != "NOAUTH" { // only a new connection mends a forgotten login
			return err
		}
		// This also announces a flush whose push was read as the connection ended.
		n.hangUp(c)
	}
	return err
}
