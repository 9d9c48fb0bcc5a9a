package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// maxSubjects bounds the lines that one entity logs with one message. Their subjects may be endless,
// as the paths in a recursive type are.
const maxSubjects = 32

// An Entity is the part of an entity, an HTTP middleware or a gRPC method that does not depend on its types.
type Entity struct {
	Core  *Core
	Keys  *grammar.Template
	Meter *metrics.Meter
	Policy

	IDShape     string
	Fields      []string // the value's shape
	HasIdentity bool     // some dimension of its key says who the caller is
	ContextKeys ambient.Keys

	idForm     grammar.IDForm
	generation string     // the key of its own
	plan       layer.Plan // what all its sessions have in common
	usage      *local.Usage
	mode       Mode // guarded by Core.mu; reads go by Core.notOn
	variants   variants
	timeouts   timeouts

	sampleDue   atomic.Bool                          // a hit has been sent down the full read path, to be sampled
	unscoped    atomic.Uint32                        // a bit for each dimension of Vary that a read saw as nobody's scope
	otherOwners atomic.Pointer[[]*ambient.Dimension] // the scopes and identities that only other entities have

	skipLog, differenceLog rate.Sometimes
	logMu                  sync.Mutex
	logged                 map[string][]string // the subjects of each message
}

// Shapes is what an entity's codec says of its values.
type Shapes interface {
	Shape() string    // changes whenever old payloads must not be read
	Fields() []string // the shape as readable lines, for the manifest
}

// Define checks p, makes e the entity that it describes, and returns the encoder of its ids. Its errors
// start with the field at fault, for the caller to put its own name before.
func Define[K comparable](c *Core, e *Entity, p Policy, values Shapes, u *local.Usage) (*grammar.IDEncoder[K], error) {
	p.LoadTimeout = cmp.Or(p.LoadTimeout, defaultLoadTimeout)
	if err := p.check(); err != nil {
		return nil, err
	}
	ids, err := newIDEncoder[K](c, p.Name, p.HideIDs)
	if err != nil {
		return nil, err
	}
	keys, err := grammar.NewTemplate(grammar.Schema{
		Service: c.Service(), Entity: p.Name, Version: p.Version, ValueShape: values.Shape(), IDShape: ids.Shape(),
		Scope: ambient.UnwrapAll(p.Scope), Vary: ambient.UnwrapAll(p.Vary),
	})
	if err != nil {
		return nil, err
	}
	*e = Entity{
		Core: c, Keys: keys, Meter: c.Metrics.NewMeter(p.Name), Policy: p,
		IDShape: ids.Shape(), Fields: values.Fields(), HasIdentity: ambient.HasIdentity(keys.Dims),
		idForm: ids.Form(), generation: c.service.Entity(p.Name), usage: u, logged: make(map[string][]string),
		skipLog: rate.Sometimes{Interval: time.Minute}, differenceLog: rate.Sometimes{First: 100, Interval: time.Second},
	}
	e.ContextKeys.Listed = func(name string) bool { return c.unkeyed[name] || p.Keyed != nil && p.Keyed(name) }
	e.plan = layer.Plan{
		Codec: envelope.CodecNamed(p.Codec), ScopeMark: scopeMarkOf(keys), Observer: e.Meter,
		Life: p.TTL + p.spare(), LoadTime: p.LoadTimeout, AlwaysCheck: p.AlwaysCheck, LocalOnly: p.LocalOnly,
	}
	e.timeouts.init(c.Life)
	return ids, c.add(e)
}

func (c *Core) add(e *Entity) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Closed() {
		return remote.ErrClosed
	}
	if c.entities[e.Name] != nil {
		return fmt.Errorf("field Name: %q is already defined on this cache", e.Name)
	}
	c.entities[e.Name] = e
	e.mode = c.defaultMode
	c.publishModes()
	c.publishOwners()
	return nil
}

func newIDEncoder[K comparable](c *Core, entity string, hidden bool) (*grammar.IDEncoder[K], error) {
	ids, err := grammar.NewIDEncoder[K]()
	switch {
	case err != nil || !hidden:
		return ids, err
	case c.digester == nil:
		return nil, errors.New("hidden ids need Config.Encryption with an IDKey")
	}
	return ids.Hidden(c.digester, entity), nil
}

// Undefine frees the entity's name, for a constructor that fails after defining some of its entities.
func (e *Entity) Undefine() {
	e.Core.mu.Lock()
	defer e.Core.mu.Unlock()
	delete(e.Core.entities, e.Name)
	e.Core.Catalog.Set(e.Name, nil)
	e.Core.publishModes()
	e.Core.publishOwners()
}

// Plan returns the plan of a session that reads one variant of the entity.
func (e *Entity) Plan(v *Variant) layer.Plan {
	plan := e.plan
	plan.Wide, plan.Head = v.Wide, v.Head
	return plan
}

// Wrap puts the entity's name before err.
func (e *Entity) Wrap(err error) error { return fmt.Errorf("cache: entity %q: %w", e.Name, err) }

// Protect turns a panic in the application's code into an error, and logs its stack.
func (e *Entity) Protect(what string, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s panicked: %v", what, p)
			e.Core.log.Error("cache: "+what+" panicked", "entity", e.Name, "stack", string(debug.Stack()))
		}
	}()
	return f()
}

// LogOnce logs a message with attributes, unless it has been logged before with the first one's value.
func (e *Entity) LogOnce(level slog.Level, message string, pairs ...string) {
	e.logMu.Lock()
	subjects := e.logged[message]
	first := len(subjects) < maxSubjects && !slices.Contains(subjects, pairs[1])
	if first {
		e.logged[message] = append(subjects, pairs[1])
	}
	e.logMu.Unlock()
	if first {
		attributes := []any{"entity", e.Name}
		for _, text := range pairs {
			attributes = append(attributes, text)
		}
		e.Core.log.Log(context.Background(), level, message, attributes...)
	}
}

// ExplainOnce logs why a middleware has not stored a result, the first time that it gives that detail.
func (e *Entity) ExplainOnce(message, detail string) {
	e.LogOnce(slog.LevelInfo, message, "detail", detail)
}

// Skip counts a request that a middleware passes around the cache. If cause is not nil it is
// logged, once a minute at most; it must hold no secret. A load that ctx belongs to is not stored.
func (e *Entity) Skip(ctx context.Context, cause error) {
	e.SkipFor(ctx, metrics.Note{Reason: metrics.PassedOn}, cause)
}

// SkipFor is Skip with a note for the status page.
func (e *Entity) SkipFor(ctx context.Context, why metrics.Note, cause error) {
	if cause != nil {
		why.Saw = cause.Error()
		e.skipLog.Do(func() {
			e.Core.log.WarnContext(ctx, "cache: a request bypasses the cache", "entity", e.Name, "error", cause)
		})
	}
	e.CountBypassed(1, why)
	EnvOf(ctx).Running().ReadUncached(e)
}

// CountBypassed counts reads that went around the cache. A mode that is off outranks the note.
func (e *Entity) CountBypassed(reads int, note metrics.Note) {
	if e.Mode() == ModeOff {
		note = metrics.Note{Reason: metrics.ModeOff}
	}
	e.Meter.Bypassed(reads, note)
}

// Cancelled says that a call ended with its context, before it had a result. A load that goes on without
// one rests on nothing that could be invalidated, and is not stored.
func (e *Entity) Cancelled(ctx context.Context) { EnvOf(ctx).Running().Doubt() }
