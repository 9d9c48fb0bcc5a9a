package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/internal/link"
	"github.com/lamina/lamina/internal/tiers"
)

// ErrNotFound is cache.ErrNotFound.
var ErrNotFound = errors.New("cache: not found")

// Defaults and limits. docs/limits.md lists them for users.
const (
	defaultLocalBytes    = 64 << 20
	defaultMaxValueBytes = 8 << 20
	defaultMaxStaleness  = 5 * time.Second
	defaultTimeout       = 250 * time.Millisecond
	defaultLoadTimeout   = 30 * time.Second

	minMaxStaleness = 10 * time.Millisecond
	maxDuration     = 10 * 365 * 24 * time.Hour
	closeGrace      = time.Second // for loaders to notice that they are cancelled
)

// Config is cache.Config.
type Config struct {
	Service        string
	Backend        backend.Backend
	LocalBytes     int64
	MaxStaleness   time.Duration
	Logger         *slog.Logger
	BackendTimeout time.Duration
	MaxValueBytes  int
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	ReplicaLag     time.Duration
}

// CheckNotNilPointer refuses an interface that holds a nil pointer, which == nil does not notice.
func CheckNotNilPointer[T any](field string, value T) error {
	if v := reflect.ValueOf(value); v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("field %s is a nil %s; check the error of what made it, or leave the field unset", field, v.Type())
	}
	return nil
}

func (cfg *Config) check() error {
	if err := grammar.CheckName(cfg.Service); err != nil {
		return fmt.Errorf("field Service %w", err)
	}
	switch {
	case cfg.LocalBytes < 0:
		return fmt.Errorf("field LocalBytes is %d; it may not be negative", cfg.LocalBytes)
	case cfg.MaxValueBytes < 0 || cfg.MaxValueBytes > envelope.MaxPayload:
		return fmt.Errorf("field MaxValueBytes is %d; it must be from 0 to %d", cfg.MaxValueBytes, envelope.MaxPayload)
	case cfg.MaxStaleness > 0 && cfg.MaxStaleness < minMaxStaleness:
		return fmt.Errorf("field MaxStaleness is %v; the least is %v, and Spec.AlwaysCheck allows none", cfg.MaxStaleness, minMaxStaleness)
	}
	return cmp.Or(
		CheckDuration("MaxStaleness", cfg.MaxStaleness), CheckDuration("BackendTimeout", cfg.BackendTimeout),
		CheckDuration("ReplicaLag", cfg.ReplicaLag), CheckNotNilPointer("Backend", cfg.Backend),
		CheckNotNilPointer("MeterProvider", cfg.MeterProvider), CheckNotNilPointer("TracerProvider", cfg.TracerProvider),
	)
}

// CheckDuration checks the option of that name.
func CheckDuration(field string, d time.Duration) error {
	if d < 0 || d > maxDuration {
		return fmt.Errorf("field %s is %v; it may be neither negative nor over ten years", field, d)
	}
	return nil
}

// A Core is the inside of a cache.Cache.
type Core struct {
	*tiers.Tiers
	service    grammar.Service
	log        *slog.Logger
	localBytes int64
	replicaLag time.Duration
	telemetry  *telemetry
	meter      *meter // for work that belongs to no entity

	seenKeys   func() seenKeys // for StoreOnSecondUse, made when first needed
	unshared   unsharedKeys
	refreshing chan struct{} // a token for each background refresh

	closing chan struct{}
	stopped chan struct{}  // closed when Close has ended
	work    sync.WaitGroup // flights running detached
	loaders sync.WaitGroup // their loaders, which may ignore cancellation

	mu     sync.RWMutex // guards tables and feeds, and orders work.Add before Close's work.Wait
	tables map[string]*entity
	feeds  map[string]func() FeedStats
}

// New checks cfg and starts a core. On an error the backend is left open.
func New(cfg Config) (*Core, error) {
	if err := cfg.check(); err != nil {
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
		feeds:      make(map[string]func() FeedStats),
		replicaLag: cfg.ReplicaLag,
	}
	var err error
	if c.telemetry, err = newTelemetry(cfg); err != nil {
		return nil, err
	}
	c.meter = c.telemetry.meter("")
	c.Tiers, err = tiers.New(tiers.Config{
		Config: link.Config{
			Service: c.service, Backend: cfg.Backend, Logger: c.log,
			Timeout: cmp.Or(cfg.BackendTimeout, defaultTimeout), ReplicaLag: cfg.ReplicaLag,
		},
		LocalBytes:    localBytes,
		MaxValueBytes: cmp.Or(cfg.MaxValueBytes, defaultMaxValueBytes),
		MaxStaleness:  cmp.Or(cfg.MaxStaleness, defaultMaxStaleness),
	})
	if err != nil {
		return nil, err
	}
	c.telemetry.observe(c)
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
		return link.ErrClosed
	}
	return c.Link.Health(ctx)
}

// Drain waits until no invalidation is queued.
func (c *Core) Drain(ctx context.Context) error {
	if err := c.Link.Drain(ctx); err != nil || !c.closed() {
		return err
	}
	return link.ErrClosed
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
	c.telemetry.stop()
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
