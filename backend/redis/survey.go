package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

const (
	surveyTimeout = time.Second
	surveyGrace   = 100 * time.Millisecond // how long the first answer waits for the others
	surveyGap     = 20 * time.Millisecond  // between surveys that no Ping waits for, and after one that failed
	surveySize    = 3                      // enough to outvote a node that is cut off from its cluster
	maxGuides     = 8                      // of a cluster's other members, asked at once
)

// A survey asks several servers who the primaries are, and adopts the best answer.
type survey struct {
	done chan struct{}
	err  error
}

type answer struct {
	redisconn.Layout
	from *redisconn.Conn
	err  error
}

// requestSurvey returns a survey that starts after the call. b.mu is held.
func (b *Backend) requestSurvey() *survey {
	if b.ctx.Err() != nil {
		s := &survey{done: make(chan struct{}), err: errClosed}
		close(s.done)
		return s
	}
	if b.next == nil {
		b.next = &survey{done: make(chan struct{})}
	}
	if !b.surveying {
		b.surveying = true
		b.workers.Go(b.runSurveys)
	}
	return b.next
}

func (b *Backend) runSurveys() {
	for {
		b.mu.Lock()
		s := b.next
		b.next = nil
		b.surveying = s != nil
		if s == nil {
			b.mu.Unlock()
			return
		}
		asked := b.informants()
		b.mu.Unlock()

		s.err = b.survey(asked)
		close(s.done)
		pinged := b.pinged
		if s.err != nil {
			pinged = nil
		}
		select {
		case <-time.After(surveyGap):
		case <-pinged:
		case <-b.ctx.Done():
		}
	}
}

// informants picks whom to ask: every sentinel, or a few primaries in turn. When too few of those
// are connected, it adds seeds and replicas. b.mu is held.
func (b *Backend) informants() []*node {
	var (
		asked []*node
		addrs = b.config.Seeds()
		use   = redisconn.Sentinel
	)
	if !b.config.Sentinel() {
		use = redisconn.Plain
		asked, addrs = b.members()
	}
	for addr, n := range b.guides {
		if !slices.Contains(addrs, addr) {
			n.retire()
			delete(b.guides, addr)
		}
	}
	for _, addr := range addrs {
		if b.guides[addr] == nil {
			b.guides[addr] = b.newNode(addr, use)
		}
		asked = append(asked, b.guides[addr])
	}
	return asked
}

// members returns up to surveySize healthy primaries, and the other addresses that are needed.
func (b *Backend) members() (healthy []*node, others []string) {
	t := b.topology.Load()
	if t == nil {
		return nil, b.config.Seeds()
	}
	b.turn = (b.turn + 1) % redisconn.SlotCount
	for i := range t.primaries {
		if n := t.primaries[(b.turn+i)%len(t.primaries)]; n.healthy() && len(healthy) < surveySize {
			healthy = append(healthy, n)
		}
	}
	if len(healthy) == min(surveySize, len(t.primaries)) {
		return healthy, nil
	}
	for _, addr := range slices.Concat(b.config.Seeds(), b.replicas, t.Primaries()) {
		asked := slices.ContainsFunc(healthy, func(n *node) bool { return n.addr == addr })
		if !asked && !slices.Contains(others, addr) {
			others = append(others, addr)
		}
	}
	if len(others) > maxGuides {
		first := b.turn % len(others)
		others = slices.Concat(others[first:], others[:first])[:maxGuides]
	}
	return healthy, others
}

func (b *Backend) survey(asked []*node) error {
	answers, err := b.collect(asked)
	if len(answers) == 0 {
		return err
	}
	best := answers[0].Layout
	split := slices.ContainsFunc(answers, func(a answer) bool { return !a.Blind && !a.Equal(best) })
	switch {
	case split && b.config.Sentinel():
		best = b.latest(answers)
	case split:
		best = b.commonest(answers)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return errClosed
	}
	t := b.topology.Load()
	if t != nil && t.Blind && best.Blind {
		b.forget(t)
		if t.primaries[0].healthy() {
			return nil // keep what redirects have taught
		}
	}
	if split && t != nil && t.Cluster && t.Equal(best) {
		b.listeners.Lost() // the dissenter may be the first to know of a move
	}
	b.adopt(best)
	return nil
}

// forget discards what a blind topology has learnt of nodes that cannot be reached. b.mu is held.
func (b *Backend) forget(t *topology) {
	for addr, n := range b.nodes {
		if n.failure.err != nil && !n.healthy() && n != t.primaries[0] {
			n.retire()
			delete(b.nodes, addr)
		}
	}
	for i := range t.slots {
		if n := t.slots[i].Load(); n != nil && n.retired {
			t.slots[i].Store(nil)
		}
	}
}

// collect returns the answers that came in time, and the most telling of the errors.
func (b *Backend) collect(asked []*node) (answers []answer, err error) {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeout(b.ctx, surveyTimeout)
	defer cancel()
	results := make(chan answer, len(asked))
	for _, n := range asked {
		wg.Go(func() {
			var a answer
			a.from, a.err = n.connect(ctx, false)
			if a.err == nil {
				a.Layout, a.err = b.question(ctx, a.from)
			}
			results <- a
		})
	}
	var grace <-chan time.Time
	for range asked {
		select {
		case a := <-results:
			switch {
			case a.err == nil:
				answers = append(answers, a)
				if grace == nil {
					grace = time.After(surveyGrace)
				}
			case weight(a.err) > weight(err):
				err = a.err
			}
		case <-grace:
			return answers, err
		}
	}
	return answers, err
}

// weight ranks errors. A dial that is still under way may yet succeed, so it outranks a failure.
func weight(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, backend.ErrAuth):
		return 3
	case errors.Is(err, context.DeadlineExceeded):
		return 2
	default:
		return 1
	}
}

// question asks one server for its layout.
func (b *Backend) question(ctx context.Context, c *redisconn.Conn) (redisconn.Layout, error) {
	if b.config.Sentinel() {
		return c.Monitored(ctx)
	}
	layout, err := c.Slots(ctx)
	seeds := b.config.Seeds()
	switch {
	case redisconn.Code(err) == "":
	case c.Cluster && !c.Replica && redisconn.Unsupported(err):
		layout = redisconn.Single(c.Addr)
		layout.Cluster, layout.Blind = true, true
		return layout, nil
	case !c.Cluster && len(seeds) > 1:
		// Instances that chose different servers from a list would miss each other's invalidations.
		err = fmt.Errorf("%w; several hosts must be the nodes of a cluster, or sentinels under redis+sentinel://", err)
	case c.Addr == seeds[0] && strings.Contains(err.Error(), "cluster support disabled"):
		return redisconn.Single(c.Addr), nil // one server has taken the cluster's place
	}
	return layout, err
}

// latest returns the layout of the sentinel that knows of the latest failover.
func (b *Backend) latest(answers []answer) redisconn.Layout {
	ctx, cancel := context.WithTimeout(b.ctx, surveyTimeout)
	defer cancel()
	best, highest := b.commonest(answers), uint64(0)
	for _, a := range answers {
		// The address is read again after the number, so that it is not the older of the two.
		if number := a.from.LastFailover(ctx); number > highest {
			if layout, err := a.from.Monitored(ctx); err == nil {
				best, highest = layout, number
			}
		}
	}
	return best
}

// commonest returns the layout that most answers share. In a tie, news wins.
func (b *Backend) commonest(answers []answer) redisconn.Layout {
	t := b.topology.Load()
	best, highest := answers[0].Layout, 0
	for _, a := range answers {
		score := 0
		for _, other := range answers {
			if a.Equal(other.Layout) {
				score += 2
			}
		}
		if t == nil || !t.Equal(a.Layout) {
			score++
		}
		if score > highest && !a.Blind {
			best, highest = a.Layout, score
		}
	}
	return best
}
