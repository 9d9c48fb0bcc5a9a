package engine

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/lamina/lamina/layer/remote"
)

// ErrNotFound is cache.ErrNotFound.
var ErrNotFound = errors.New("cache: not found")

// A Core is the inside of a cache.Cache.
type Core struct {
	*layer.Tiers
	Metrics *metrics.Registry
	Catalog *inspect.Catalog
	sampler atomic.Pointer[sampler]
	notOn   atomic.Pointer[modes] // nil while every entity is on

	digester   *seal.Digester  // for hidden ids; nil without Encryption.IDKey
	unkeyed    map[string]bool // Config.UnkeyedContextValues
	verifier   verifier
	service    grammar.Service
	log        *slog.Logger
	localBytes int64
	replicaLag time.Duration

	seenKeys   func() seenKeys // for StoreOnSecondUse, made when first needed
	unshared   keyMarks        // keys whose last result could not be shared, so that their callers do not wait for each other
	refreshing chan struct{}   // a token for each background refresh

	closing chan struct{}
	stopped chan struct{}  // closed when Close has ended
	work    sync.WaitGroup // flights running detached
	loaders sync.WaitGroup // their loaders, which may ignore cancellation

	mu          sync.RWMutex // guards what follows, and orders work.Add before Close's work.Wait
	tables      map[string]*entity
	defaultMode Mode // of tables that are defined later
}

// New checks cfg and starts a core. On an error the backend is left open.
func New(cfg Config) (*Core, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	keyring, digester, err := cfg.ciphers()
	if err != nil {
		return nil, fmt.Errorf("cache: %w", err)
	}
	localBytes := cmp.Or(cfg.LocalBytes, defaultLocalBytes)
	c := &Core{
		service:    grammar.Service(cfg.Service),
		log:        cmp.Or(cfg.Logger, slog.Default()).With("service", cfg.Service),
		localBytes: localBytes,
		seenKeys:   sync.OnceValue(func() seenKeys { return newSeenKeys(localBytes) }),
		refreshing: make(chan struct{}, maxRefreshes),
		closing:    make(chan struct{}),
		stopped:    make(chan struct{}),
		tables:     make(map[string]*entity),
		replicaLag: cfg.ReplicaLag,
		digester:   digester,
	}
	c.unkeyed = make(map[string]bool)
	for _, name := range cfg.UnkeyedContextValues {
		c.unkeyed[strings.TrimSpace(name)] = true
	}
	c.verifier.init(cfg)
	c.sampler.Store(&sampler{share: cfg.Verify, below: threshold(cfg.Verify)})
	c.Metrics, err = metrics.New(cfg.Service, cfg.MeterProvider, cfg.TracerProvider, c.state)
	if err != nil {
		return nil, fmt.Errorf("cache: field MeterProvider: %w", err)
	}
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
	c.Catalog = &inspect.Catalog{
		Service: c.service, Metrics: c.Metrics, Tiers: c.Tiers, Keyring: keyring,
		MaxPayload: cmp.Or(cfg.MaxValueBytes, defaultMaxValueBytes),
		Closed:     c.closed, IsOn: c.isOn,
	}
	c.Metrics.Start()
	return c, nil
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

// LocalBudget returns Config.LocalBytes, or its default.
func (c *Core) LocalBudget() int64 { return c.localBytes }

// entities returns what has been defined, by name.
func (c *Core) entities() []*entity {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.tables), func(a, b *entity) int { return cmp.Compare(a.keys.Entity, b.keys.Entity) })
}

func (c *Core) closed() bool {
	select {
	case <-c.closing:
		return true
	default:
		return false
	}
}

// spawn runs f on a goroutine that Close waits for, unless Close has begun.
func (c *Core) spawn(f func()) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed() {
		return false
	}
	c.work.Go(f)
	return true
}

// Health asks the backend whether it is usable.
func (c *Core) Health(ctx context.Context) error {
	if c.closed() {
		return remote.ErrClosed
	}
	return c.Link.Health(ambient.Steady(ctx))
}

// Drain waits until no invalidation is queued.
func (c *Core) Drain(ctx context.Context) error {
	if err := c.Link.Drain(ambient.Steady(ctx)); err != nil || !c.closed() {
		return err
	}
	return remote.ErrClosed
}

// Close cancels the loads, and stops everything else. Later calls wait for the first and return nil.
func (c *Core) Close() error {
	c.mu.Lock()
	first := !c.closed()
	if first {
		close(c.closing)
	}
	c.mu.Unlock()
	if !first {
		<-c.stopped
		return nil
	}
	c.Metrics.Stop()
	c.work.Wait()
	err := c.Tiers.Close()
	defer close(c.stopped)

	returned := make(chan struct{})
	go func() { c.loaders.Wait(); close(returned) }()
	select {
	case <-returned:
	case <-time.After(closeGrace):
		c.log.Warn("cache: closed while a loader that ignores its context is still running")
	}
	return err
}
