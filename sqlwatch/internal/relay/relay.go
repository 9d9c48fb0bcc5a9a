// Package relay turns the changes in a database's outbox into invalidations. It holds no SQL.
//
// No change is lost because of one rule: a relay removes a row only after it has itself invalidated the row's tags,
// done so again once the replicas showed the change, and seen those deletes become safe. Nothing is locked or claimed
// meanwhile, so a relay that dies or freezes holds up no other.
//
// Nothing stale is served because of another: the cache serves what depends on the database only for MaxStaleness
// after a pass, in which this instance has checked the schema if that was due, and read the outbox to its end.
//
// One goroutine makes the passes (turns.go, pass.go, check.go). It hands each batch to three more, which note it for
// the other relays, repeat it for the replicas, and remove its rows (finish.go).
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

// A Cache is what a relay needs of one. instance.Host documents the methods.
type Cache interface {
	Attach(name string, w layer.Watcher, figures func() metrics.Watcher) (*generation.Sight, func(), error)
	NotePartial() (end func())
	TagKey(tag string) string

	Invalidate(tags []string) error
	AwaitPushes(ctx context.Context) error
	Distrust()
	AwaitReplication(ctx context.Context) error
	BackendOut() (out bool, queued int)
	BackendIdentity(ctx context.Context, proposal string) (string, error)

	ReplicaLag() time.Duration
	MaxStaleness() time.Duration
}

// Config configures a Relay.
type Config struct {
	Name     string
	Cache    Cache
	Database dialect.Database
	Namer    rowtag.Namer
	Log      *slog.Logger
}

// ErrClosed is sqlwatch.ErrClosed.
var ErrClosed = errors.New("sqlwatch: the watcher is closed")

const closePatience = time.Second // for each of Close's last tasks

// A Relay is safe for concurrent use.
type Relay struct {
	Config
	id       string
	server   dialect.Server // nil if the database is in this process
	replicas []*replica
	status   status

	wants  atomic.Pointer[dialect.Wants] // nil until Start has accepted some
	used   atomic.Bool                   // tags were asked for since the last turn
	asleep atomic.Bool
	fleet  atomic.Int64 // the number of relays that take turns
	sight  sight

	publishing sync.Mutex // guards writes to tagging
	tagging    atomic.Pointer[Tagging]
	version    atomic.Uint64 // of the catalog

	asked    chan struct{} // says that next is set
	notes    *queue        // deliveries that the other relays have not been told of
	repeats  *queue        // deliveries that wait for replicas
	removals *queue        // deliveries whose rows can leave the outbox

	running context.Context // ends at Close
	stop    context.CancelFunc
	work    sync.WaitGroup

	mu     sync.Mutex // guards the fields below
	detach func()     // nil until Start
	next   *request   // what callers wait for

	reader // only the goroutine of run uses it
}

// New does no I/O.
func New(cfg Config) *Relay {
	r := &Relay{
		Config: cfg, id: rand.Text(), status: status{log: cfg.Log, problems: make(map[string]error)},
		asked: make(chan struct{}, 1), notes: newQueue(), repeats: newQueue(), removals: newQueue(),
	}
	if server, ok := cfg.Database.(dialect.Server); ok {
		r.server = server
		for i, other := range server.Replicas() {
			r.replicas = append(r.replicas, &replica{Replica: other, index: i, status: &r.status})
		}
	}
	r.fleet.Store(1)
	r.endPartial = cfg.Cache.NotePartial()
	r.running, r.stop = context.WithCancel(context.Background())
	return r
}

// Start checks that the database has what the wants need, and then relays until Close. It may be called again.
func (r *Relay) Start(ctx context.Context, wants *dialect.Wants, schema *dialect.Schema) error {
	coverage := wants.Coverage(schema, r.Namer)
	err := wants.Mistakes(schema)
	if err == nil {
		err = errors.Join(coverage.Err, schema.Unfit)
	}
	if err != nil {
		// Other instances may be serving these tables' entries. They stop, at their next check.
		_ = r.invalidate(tableTags(coverage.Broken))
		return fmt.Errorf("sqlwatch: %w", err)
	}
	if err := r.admitReplicas(ctx); err != nil {
		return fmt.Errorf("sqlwatch: %w", err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Closed() {
		return ErrClosed
	}
	if r.detach != nil {
		r.wants.Store(wants)
		return nil
	}
	r.sight.Sight, r.detach, err = r.Cache.Attach(r.Name, r, r.Figures)
	if err != nil {
		return fmt.Errorf("sqlwatch: %w", err)
	}
	r.wants.Store(wants)
	r.work.Go(r.run)
	r.work.Go(r.noteLoop)
	r.work.Go(r.repeatLoop)
	r.work.Go(r.removeLoop)
	if len(r.replicas) > 0 {
		r.work.Go(r.replicaLoop)
	}
	return nil
}

func (r *Relay) started() bool { return r.wants.Load() != nil }

// Closed reports whether Close has begun.
func (r *Relay) Closed() bool { return r.running.Err() != nil }

// Close stops the relay. Call it once.
func (r *Relay) Close() {
	r.mu.Lock()
	r.stop()
	detach := r.detach
	r.mu.Unlock()
	r.work.Wait()
	r.notePartial(false)
	if detach == nil {
		return
	}
	detach()

	// These tasks only spare the other relays some work, so their errors do not matter.
	for _, task := range []func(context.Context) error{r.leave, r.note, r.remove} {
		ctx, cancel := context.WithTimeout(context.Background(), closePatience)
		_ = task(ctx)
		cancel()
	}
}

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
