package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/local"
)

// This file gives packages metrics and inspect what they report. No read runs any of it.

// state returns the entities' counts and the state of the tiers.
func (c *Core) state() *metrics.Snapshot {
	s := &metrics.Snapshot{
		Entities: make(map[string]*metrics.Entity), Status: c.Link.Status(), Nodes: c.Link.Nodes(),
		LocalBytes: c.Local.Used(), LocalBudget: c.localBytes,
	}
	for _, e := range c.entities() {
		n := e.meter.Entity()
		n.Kind, n.Mode, n.TTL = e.policy.Kind, ModeNames[e.Mode()], e.policy.TTL
		n.LocalBytes, n.LocalEntries = e.usage.Bytes.Load(), e.usage.Entries.Load()
		s.Entities[e.keys.Entity] = n
	}
	return s
}

// isOn reports false for the generation of an entity whose mode is not on.
func (c *Core) isOn(generation string) bool { return c.notOn.Load().of(generation) == ModeOn }

// SetNaming sets the way in which an operator names the table's records. Call it before the first read.
func (t *Table[K, V]) SetNaming(naming inspect.Naming[K, V]) {
	t.inspector = &inspect.Table[K, V]{
		Records: inspected[K, V]{t}, Catalog: t.core.Catalog, Meter: t.meter, Keys: t.keys, IDs: t.ids, Naming: naming,
		HideIDs: t.def.HideIDs, LocalOnly: t.def.LocalOnly,
	}
	t.inspector.Register()
}

// inspected is a table as inspect.Records.
type inspected[K comparable, V any] struct{ *Table[K, V] }

func (t inspected[K, V]) Locate(ctx context.Context, id K) (at inspect.Location[V], err error) {
	c, err := t.newCall(ctx, Request[K, V]{})
	if err != nil {
		return at, err
	}
	id = t.normalize(id)
	var who identity[K]
	at.Subject, err = c.subject(id)
	if err != nil || t.identify(&who, id, c.variant.hash) != nil {
		return at, errors.New("the id cannot be written in a key") // the cause may quote a hidden id
	}
	at.Known, err = c.knownGenerations(id)
	if err != nil {
		return at, errors.New("the entity's Tags function fails for this record")
	}
	at.Hash, at.Wide, at.Head = who.hash, c.variant.wide, c.variant.head
	if it := local.Peek(t.core.Local, &t.owner, who.hash); matches(it, &who, c.variant.values) {
		at.Local, at.Value = &it.Entry, it.Content.value
	}
	return at, nil
}

func (t inspected[K, V]) Normalize(id K) K { return t.normalize(id) }

func (t inspected[K, V]) Decode(payload []byte) (V, error) { return t.decode(payload) }

func (t inspected[K, V]) FailsValidate(v V) bool { return t.failsValidate(v) }

func (t inspected[K, V]) WithCopy(v V, f func(V) error) error {
	return t.guard("showing a value", func() error { return f(t.copy(v)) })
}

// Every calls tick at each interval, on a goroutine that Close waits for, and then calls done.
// It reports false, and calls neither, if Close has begun.
func (c *Core) Every(interval time.Duration, tick, done func()) bool {
	return c.spawn(func() {
		defer done()
		for ticks := time.Tick(interval); ; tick() {
			select {
			case <-ticks:
			case <-c.closing:
				return
			}
		}
	})
}
