package redisconn

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

const (
	// fewCallers is how many callers may each send a trip of their own. A shared trip costs a goroutine,
	// which pays only among more.
	fewCallers = 4

	// maxShared bounds the callers of one shared trip, and so what a frozen server can make a
	// connection hold: maxInFlight × maxShared trips.
	maxShared = 256

	// While shared trips take less than this, each waits for the one before it, and so gathers more
	// callers. On a slower link that wait would cost more than it saves.
	quickTrip = 2 * time.Millisecond

	minMget     = 4   // fewer keys are read with GET, which can tell a wrong type from a missing key
	keysPerMget = 512 // so that no one command holds up the server
)

// A Trip is what one caller sends in one round trip.
type Trip struct {
	Cmds []rueidis.Completed // run in order, with no other caller's in between
	Keys []string            // read after that, perhaps in one MGET with other callers' keys

	Heavy    bool // it moves many bytes, which other callers should not have to wait for
	Pushless bool // it causes no push and asks for none, so it need not use the connection that gets them
}

// Reset empties t, and keeps its room unless that is large. The commands hold values, which it lets go.
func (t *Trip) Reset() {
	if cap(t.Cmds)+cap(t.Keys) > 8*maxShared {
		*t = Trip{}
	}
	clear(t.Cmds)
	*t = Trip{Cmds: t.Cmds[:0], Keys: t.Keys[:0]}
}

// Replies are the server's answers to a [Trip]. If the connection ended meanwhile, some hold that error.
type Replies struct {
	results  []rueidis.RedisResult // for all who shared the trip: those of the commands, then those of the reads
	cmds     int                   // how many commands they sent
	keys     int                   // and how many keys
	firstCmd int                   // where this caller's begin
	firstKey int
}

// Cmd returns the reply to the trip's i-th command.
func (r *Replies) Cmd(i int) rueidis.RedisResult { return r.results[r.firstCmd+i] }

var errShortMget = errors.New("the reply to MGET does not have one value for each key")

// Key returns the value of the trip's i-th key. An error may be the fault of another key.
func (r *Replies) Key(i int) rueidis.RedisResult {
	i += r.firstKey
	if r.keys < minMget {
		return r.results[r.cmds+i]
	}
	chunk := i / keysPerMget
	reply := r.results[r.cmds+chunk]
	if reply.Error() != nil {
		return reply
	}
	values, _ := reply.ToArray()
	if len(values) != min(keysPerMget, r.keys-chunk*keysPerMget) {
		return rueidis.NewErrorResult(errShortMget)
	}
	return rueidis.NewResult(values[i%keysPerMget], nil)
}

// withReads returns cmds, followed by the commands that read keys.
func (c *Conn) withReads(cmds []rueidis.Completed, keys []string) []rueidis.Completed {
	name, size := "MGET", keysPerMget
	if len(keys) < minMget {
		name, size = "GET", 1
	}
	all := append(make([]rueidis.Completed, 0, len(cmds)+len(keys)/size+1), cmds...)
	for chunk := range slices.Chunk(keys, size) {
		all = append(all, c.B().Arbitrary(name).Args(chunk...).Build())
	}
	return all
}

// sharing is what a connection's callers need to find each other.
type sharing struct {
	callers atomic.Int32 // inside Send
	quick   atomic.Bool  // the last shared trip was

	mu      sync.Mutex  // guards what follows
	open    *sharedTrip // that callers can still join
	pending Trip        // what those who have joined it send
	joined  int
	ahead   chan struct{} // the done of the latest one
}

// A sharedTrip is the trips of several callers, which a goroutine of its own sends as one.
type sharedTrip struct {
	departed   chan struct{} // closed when it takes no more callers
	done       chan struct{} // closed when results is set
	cmds, keys int           // how many were sent
	results    []rueidis.RedisResult
}

// Send runs a trip that is not empty. It returns as soon as ctx ends, and keeps none of t's slices.
//
// A caller that has the connection almost to itself sends its own trip. Others share one, which saves
// system calls on both sides, and commands. No timer holds a shared trip back.
func (c *Conn) Send(ctx context.Context, t Trip) (Replies, error) {
	if err := ctx.Err(); err != nil {
		return Replies{}, err
	}
	callers := c.sharing.callers.Add(1)
	defer c.sharing.callers.Add(-1)
	own := Replies{cmds: len(t.Cmds), keys: len(t.Keys)}
	var err error
	if callers <= fewCallers && t.Pushless {
		if twin := c.takeTwin(); twin != nil {
			own.results, err = c.sendOnTwin(ctx, twin, c.withReads(t.Cmds, t.Keys))
			return own, err
		}
	}
	if callers <= fewCallers || t.Heavy {
		select {
		case c.inFlight <- struct{}{}:
			own.results = c.client.DoMulti(ctx, c.withReads(t.Cmds, t.Keys)...)
			c.leave(ctx, own.results[len(own.results)-1].NonRedisError())
			return own, nil
		default:
		}
	}
	return c.share(ctx, t)
}

// share adds t to the open shared trip, and waits for its replies.
func (c *Conn) share(ctx context.Context, t Trip) (Replies, error) {
	s := &c.sharing
	s.mu.Lock()
	for s.joined == maxShared {
		full := s.open
		s.mu.Unlock()
		select {
		case <-full.departed:
		case <-ctx.Done():
			return Replies{}, ctx.Err()
		}
		s.mu.Lock()
	}
	if s.open == nil {
		next := &sharedTrip{departed: make(chan struct{}), done: make(chan struct{})}
		ahead := s.ahead
		if !c.background(func() { c.sendShared(next, ahead) }) {
			s.mu.Unlock()
			return Replies{}, net.ErrClosed
		}
		s.open, s.ahead = next, next.done
	}
	shared := s.open
	r := Replies{firstCmd: len(s.pending.Cmds), firstKey: len(s.pending.Keys)}
	s.joined++
	s.pending.Cmds = append(s.pending.Cmds, t.Cmds...)
	s.pending.Keys = append(s.pending.Keys, t.Keys...)
	s.mu.Unlock()

	first, second := parts(ctx)
	select {
	case <-shared.done:
	case <-first.Done():
		return Replies{}, first.Err()
	case <-second.Done():
		return Replies{}, second.Err()
	}
	if shared.results == nil {
		return Replies{}, net.ErrClosed
	}
	r.results, r.cmds, r.keys = shared.results, shared.cmds, shared.keys
	return r, nil
}

// sendShared sends a shared trip, even if its callers have left.
func (c *Conn) sendShared(shared *sharedTrip, ahead <-chan struct{}) {
	defer close(shared.done)
	if c.sharing.quick.Load() {
		<-ahead
	}
	err := c.enter(context.Background())
	runtime.Gosched() // callers that are ready to run may still join
	cmds := c.depart(shared)
	if err == nil {
		start := time.Now()
		shared.results = c.client.DoMulti(context.Background(), cmds...)
		<-c.inFlight
		c.sharing.quick.Store(time.Since(start) < quickTrip)
	}
}

// depart closes the open trip to further callers, and returns its commands.
func (c *Conn) depart(shared *sharedTrip) []rueidis.Completed {
	s := &c.sharing
	s.mu.Lock()
	defer s.mu.Unlock()
	cmds := c.withReads(s.pending.Cmds, s.pending.Keys)
	shared.cmds, shared.keys = len(s.pending.Cmds), len(s.pending.Keys)
	s.pending.Reset()
	s.open, s.joined = nil, 0
	close(shared.departed)
	return cmds
}

// parts returns two contexts, of which the first to end ends ctx. A cache gives its caller's and its
// own deadline apart, because it is cheaper to wait for both than to join them.
func parts(ctx context.Context) (_, _ context.Context) {
	if pair, ok := ctx.(interface{ Either() (_, _ context.Context) }); ok {
		return pair.Either()
	}
	return ctx, context.Background()
}
