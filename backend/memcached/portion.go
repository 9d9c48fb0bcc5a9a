package memcached

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
)

// The limits of one get. Some serverless providers refuse a command of over 16 KB.
const (
	keysPerGet  = 256
	bytesPerGet = 8 << 10
)

// A request is what one command carries: any number of reads, or one write.
type request []*backend.Op

// plan splits ops into rounds. No key appears twice in a round, so its requests may run side by side.
// Each key's operations take the last rounds, so that the reads which end them share a command.
func plan(ops []*backend.Op) [][]request {
	left := make(map[string]int, len(ops)) // by key, the operations that have no round yet
	most := 0
	for _, op := range ops {
		left[op.Key]++
		most = max(most, left[op.Key])
	}
	rounds := make([][]request, most)
	reads := make([]request, most) // by round
	for i, op := range ops {
		round := most - left[op.Key]
		left[op.Key]--
		if contract.IsRead(op) {
			reads[round] = append(reads[round], op)
		} else {
			rounds[round] = append(rounds[round], ops[i:i+1])
		}
	}
	for round := range rounds {
		for rest := reads[round]; len(rest) > 0; {
			n := rest.fitOneGet()
			rounds[round] = append(rounds[round], rest[:n])
			rest = rest[n:]
		}
	}
	return rounds
}

// fitOneGet returns how many of the first reads fit in one command.
func (r request) fitOneGet() int {
	size := len("gets\r\n")
	for i, op := range r {
		size += 1 + len(op.Key)
		if i == keysPerGet || size > bytesPerGet {
			return i
		}
	}
	return len(r)
}

// A portion is one server's part of a call.
type portion struct {
	*server

	// failure is the first error that was not about a single request. Nothing is sent after it:
	// a write in doubt could still land after a later operation on its key.
	failure atomic.Pointer[error]
}

func (s *server) do(ctx context.Context, ops []*backend.Op) {
	p := &portion{server: s}
	if err := s.acquire(ctx); err != nil {
		request(ops).fail(s.explain(ctx, err))
		return
	}
	defer s.release()
	for _, round := range plan(ops) {
		p.runRound(ctx, round)
	}
}

// runRound works on the caller's slot and on those that are free. It waits for no further slot,
// so batches cannot deadlock, and there are never more helpers than connections.
func (p *portion) runRound(ctx context.Context, round []request) {
	var taken atomic.Int64
	work := func() {
		for n := taken.Add(1); n <= int64(len(round)); n = taken.Add(1) {
			p.send(ctx, round[n-1])
		}
	}
	var helpers sync.WaitGroup
	// Half of the connections are left for other calls and for Ping.
	for n := min(len(round), p.MaxConns/2); n > 1 && p.tryAcquire(); n-- {
		helpers.Go(func() {
			defer p.release()
			work()
		})
	}
	work()
	helpers.Wait()
}

func (p *portion) send(ctx context.Context, r request) {
	if failure := p.failure.Load(); failure != nil {
		r.fail(*failure)
		return
	}
	err := p.explain(ctx, p.use(ctx, contract.IsRead(r[0]), func(client *memcache.Client) error {
		if contract.IsRead(r[0]) {
			return read(client, r)
		}
		return write(client, r[0])
	}))
	if err != nil {
		r.fail(err)
		if !errors.Is(err, backend.ErrRefused) {
			p.failure.CompareAndSwap(nil, &err)
		}
	}
}

func (r request) fail(err error) {
	for _, op := range r {
		contract.Reset(op, err)
	}
}
