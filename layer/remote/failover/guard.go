package failover

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/keyspace/grammar"
)

// Config configures a [Guard]. Every field is required.
type Config struct {
	Service grammar.Service
	Backend backend.Replicated
	Timeout time.Duration // for one round trip
	Logger  *slog.Logger

	// Resend deletes generations, passes those that were acknowledged to [Guard.Record], and
	// returns the others.
	Resend func(ctx context.Context, keys []string) (failed []string)
}

// A Guard watches the primaries of one backend. Identify and WriteMarkers are for one goroutine,
// and the other methods for any.
type Guard struct {
	Config
	record       *record
	witnesses    witnesses
	counterNames [proxyCounters]string // in the keys of this instance's counters

	started   time.Time
	primaries map[string]*primary // by node; also of nodes that have left, until reach has passed
	count     uint64              // the last value of this instance's counters

	direct          atomic.Bool   // the primaries are known to be no proxy
	eager           atomic.Bool   // someone waits for the replicas
	resent, dropped atomic.Uint64 // count the recoveries of each kind
	anonymous       sync.Once
}

// New returns a guard that has seen no primary yet.
func New(cfg Config) *Guard {
	g := &Guard{Config: cfg, record: newRecord(cfg.Service), started: time.Now(), primaries: map[string]*primary{}}
	for i := range g.counterNames {
		g.counterNames[i] = strconv.FormatUint(1<<55|rand.Uint64N(1<<55), 32)
	}
	return g
}

// Counts returns how many changes of primary the guard has seen, and at how many it dropped every entry.
func (g *Guard) Counts() (failovers, drops uint64) {
	drops = g.dropped.Load()
	return g.resent.Load() + drops, drops
}

// nearlyFull is the share of its memory from which a server may evict before the next few heartbeats.
const nearlyFull = 0.7

// MayEvict reports whether a primary is nearly full, or will not say. It is for Identify's goroutine.
func (g *Guard) MayEvict() bool {
	for _, p := range g.primaries {
		if p.Anonymous || p.Fullness >= nearlyFull {
			return true
		}
	}
	return false
}

// A Ticket is taken before deletes are sent, and given to [Guard.Record] afterwards.
type Ticket uint64

// Ticket notes how many losses the record has had, so that Record can tell if another has come since.
func (g *Guard) Ticket() Ticket {
	_, losses := g.record.counts()
	return Ticket(losses)
}

// Record remembers the deletes that were acknowledged, each under the node that ran it. It returns false if a
// primary has changed since the ticket was taken. The caller must then send the deletes again.
func (g *Guard) Record(t Ticket, deletes []backend.Op) bool {
	byNode := map[string][]string{}
	for _, op := range deletes {
		if op.Err == nil {
			node := cmp.Or(op.Node, g.Backend.NodeOf(op.Key))
			byNode[node] = append(byNode[node], op.Key)
		}
	}
	return len(byNode) == 0 || g.record.add(uint64(t), byNode)
}

// Safe returns a function that reports whether the deletes recorded so far would survive a failover
// without this instance. Each call that returns false has the next Identify ask all primaries.
func (g *Guard) Safe() func() bool { return g.safe(true) }

// LikelySafe is Safe, except that it does not wait for a failed primary that had no replica when it was last asked.
func (g *Guard) LikelySafe() func() bool { return g.safe(false) }

func (g *Guard) safe(certain bool) func() bool {
	upTo, _ := g.record.counts()
	return func() bool {
		safe := g.record.safe(upTo, certain)
		if !safe {
			g.eager.Store(true)
		}
		return safe
	}
}
