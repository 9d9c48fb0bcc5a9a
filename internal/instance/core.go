package instance

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// A Core is one cache.
type Core struct {
	*layer.Tiers
	Sampler atomic.Pointer[Sampler]
	notOn   atomic.Pointer[modes] // nil while every entity is on

	Metrics    *metrics.Registry
	Catalog    *inspect.Catalog
	Verifier   Verifier
	Sharing    Sharing
	AskedFor   func() local.RecentKeys // for StoreOnSecondUse; made when first needed
	Refreshes  Tokens                  // of background refreshes
	Life       context.Context         // ends when Close begins
	LocalBytes int64                   // Config.LocalBytes, or its default

	digester   *seal.Digester  // for hidden ids; nil without Encryption.IDKey
	unkeyed    map[string]bool // Config.UnkeyedContextValues
	unwatched  map[string]bool // Config.UnwatchedEntities
	service    grammar.Service
	log        *slog.Logger
	replicaLag time.Duration

	endLife    context.CancelFunc
	stopped    chan struct{}  // closed when Close has ended
	work       sync.WaitGroup // that may still use the tiers
	goroutines sync.WaitGroup // which may be in a loader that ignores its context

	mu          sync.RWMutex // guards what follows, and orders work.Add before Close's work.Wait
	entities    map[string]*Entity
	defaultMode Mode // of entities that are defined later

	hasHandle  atomic.Bool   // see UseHandle
	strayReads atomic.Uint64 // see NoteStrayRead
}

// New checks cfg and starts a core. On an error the backend is left open.
func New(cfg Config) (*Core, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	keyring, digester, err := cfg.ciphers()
	if err != nil {
		return nil, err
	}
	localBytes := cmp.Or(cfg.LocalBytes, defaultLocalBytes)
	c := &Core{
		AskedFor: sync.OnceValue(func() local.RecentKeys {
			return local.NewRecentKeys(int(min(max(localBytes>>8, 1<<12), 1<<23)))
		}),
		Refreshes:  make(Tokens, maxRefreshes),
		digester:   digester,
		unkeyed:    setOf(cfg.UnkeyedContextValues),
		unwatched:  setOf(cfg.UnwatchedEntities),
		service:    grammar.Service(cfg.Service),
		log:        cmp.Or(cfg.Logger, slog.Default()).With("service", cfg.Service),
		replicaLag: cfg.ReplicaLag,
		LocalBytes: localBytes,
		stopped:    make(chan struct{}),
		entities:   make(map[string]*Entity),
	}
	c.Metrics, err = metrics.New(cfg.Service, cfg.MeterProvider, cfg.TracerProvider, c.state)
	if err != nil {
		return nil, fmt.Errorf("field MeterProvider: %w", err)
	}
	c.Life, c.endLife = context.WithCancel(context.Background())
	c.Life.Done() // makes the channel now: under package synctest it belongs to the bubble that makes it
	marks := local.NewRecentKeys(recentMarks)
	c.Verifier = newVerifier(cfg.Verify, marks)
	c.SampleReads(0, nil)
	c.Tiers = layer.New(layer.Config{
		Config: remote.Config{
			Service: c.service, Backend: cfg.Backend, Logger: c.log,
			Timeout: cmp.Or(cfg.BackendTimeout, defaultTimeout), ReplicaLag: cfg.ReplicaLag,
		},
		LocalBytes:    localBytes,
		MaxValueBytes: cmp.Or(cfg.MaxValueBytes, defaultMaxValueBytes),
		MaxStaleness:  cmp.Or(cfg.MaxStaleness, defaultMaxStaleness),
		Keyring:       keyring,
	})
	c.Sharing = Sharing{marks, c.Mirror}
	c.Catalog = &inspect.Catalog{
		Service: c.service, Metrics: c.Metrics, Tiers: c.Tiers, Keyring: keyring, MaxPayload: c.MaxValueBytes,
		Closed: c.Closed, IsOn: func(generation string) bool { return c.notOn.Load().of(generation) == ModeOn },
	}
	c.Metrics.Start()
	return c, nil
}

// setOf returns the names, less the space around them.
func setOf(names []string) map[string]bool {
	set := make(map[string]bool)
	for _, name := range names {
		set[strings.TrimSpace(name)] = true
	}
	return set
}

// A Handle lets cache.Cache hold a Core, and the middlewares reach it, without exporting anything.
type Handle struct{ c *Core }

// Wrap returns the handle of c.
func Wrap(c *Core) Handle { return Handle{c} }

func (h Handle) core() *Core { return h.c }

// Of returns the Core inside a *cache.Cache.
func Of(holder interface{ core() *Core }) *Core { return holder.core() }

// Service returns the service's name.
func (c *Core) Service() string { return string(c.service) }

// Logger returns the cache's logger.
func (c *Core) Logger() *slog.Logger { return c.log }

// Entities returns what has been defined, by name.
func (c *Core) Entities() []*Entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.entities), func(a, b *Entity) int { return cmp.Compare(a.Name, b.Name) })
}

// state returns the entities' counts and the state of the tiers.
func (c *Core) state() *metrics.Snapshot {
	s := &metrics.Snapshot{
		Entities: make(map[string]*metrics.Entity), Status: c.Link.Status(), Nodes: c.Link.Nodes(),
		LocalBytes: c.Local.Used(), LocalBudget: c.LocalBytes,
	}
	for _, e := range c.Entities() {
		n := e.Meter.Entity()
		n.Kind, n.Mode, n.TTL = e.Kind, ModeNames[e.Mode()], e.TTL
		n.LocalBytes, n.LocalEntries = e.usage.Bytes.Load(), e.usage.Entries.Load()
		s.Entities[e.Name] = n
	}
	return s
}

// Closed reports whether Close has begun.
func (c *Core) Closed() bool { return c.Life.Err() != nil }

// Spawn runs f on a new goroutine, unless Close has begun. Close waits until EndWork has been called once
// for it, and then a little for f to return.
func (c *Core) Spawn(f func()) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.Closed() {
		return false
	}
	c.work.Add(1)
	c.goroutines.Go(f)
	return true
}

// EndWork says that what Spawn started no longer uses the tiers.
func (c *Core) EndWork() { c.work.Done() }

// Every calls tick at each interval, on a goroutine that Close waits for, and then calls done.
// It reports false, and calls neither, if Close has begun.
func (c *Core) Every(interval time.Duration, tick, done func()) bool {
	return c.Spawn(func() {
		defer c.EndWork()
		defer done()
		ticks := time.Tick(interval)
		for {
			select {
			case <-ticks:
				tick()
			case <-c.Life.Done():
				return
			}
		}
	})
}

// Health asks the backend whether it is usable.
func (c *Core) Health(ctx context.Context) error {
	if c.Closed() {
		return remote.ErrClosed
	}
	return c.Link.Health(ambient.Steady(ctx))
}

// Drain waits until no invalidation is queued.
func (c *Core) Drain(ctx context.Context) error {
	if err := c.Link.Drain(ambient.Steady(ctx)); err != nil || !c.Closed() {
		return err
	}
	return remote.ErrClosed
}

// Close cancels the loads, and stops everything else. Later calls wait for the first and return nil.
func (c *Core) Close() error {
	c.mu.Lock()
	again := c.Closed()
	c.endLife()
	c.mu.Unlock()
	if again {
		<-c.stopped
		return nil
	}
	defer close(c.stopped)
	c.Metrics.Stop()
	c.work.Wait()
	err := c.Tiers.Close()

	returned := make(chan struct{})
	go func() {
		c.goroutines.Wait()
		close(returned)
	}()
	select {
	case <-returned:
	case <-time.After(closeGrace):
		c.log.Warn("cache: closed while a loader that ignores its context is still running")
	}
	return err
}

// Tokens limit how many of something run at once: each holds a place in the channel. nil sets no limit.
type Tokens chan struct{}

// TryTake takes a token if there is one.
func (t Tokens) TryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return t == nil
	}
}

// Return gives a token back.
func (t Tokens) Return() {
	if t != nil {
		<-t
	}
}
