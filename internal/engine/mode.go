package engine

import (
	"fmt"
	"log/slog"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// A Mode is cache.Mode.
type Mode uint8

// The modes.
const (
	ModeOn Mode = iota
	ModeShadow
	ModeOff
)

// ModeNames holds each mode's name.
var ModeNames = [...]string{ModeOn: "on", ModeShadow: "shadow", ModeOff: "off"}

// modes holds the entities that are not on, by the keys of their generations. Whatever was built from
// an entity's entry rests on that generation too. It does not change once it is published.
type modes map[string]Mode

// SetMode is cache.Cache.SetMode.
func (c *Core) SetMode(name string, mode Mode) error {
	if int(mode) >= len(ModeNames) {
		return fmt.Errorf("cache: SetMode: %d is not a mode; use ModeOn, ModeShadow or ModeOff", mode)
	}
	if c.closed() {
		return remote.ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	found := name == ""
	if found {
		c.defaultMode = mode
	}
	for _, e := range c.tables {
		if name == "" || name == e.policy.Name || name == e.policy.OtherName {
			e.mode, found = mode, true
		}
	}
	if !found {
		return fmt.Errorf("cache: SetMode: no entity, HTTP middleware or gRPC method is named %q; define it first", name)
	}
	c.publishModes()
	return nil
}

// publishModes shows the tables' modes to reads. The caller holds c.mu.
func (c *Core) publishModes() {
	notOn := make(modes)
	for _, e := range c.tables {
		if e.mode != ModeOn {
			notOn[e.wide[1]] = e.mode
		}
	}
	if len(notOn) == 0 {
		c.notOn.Store(nil)
	} else {
		c.notOn.Store(&notOn)
	}
}

// Mode returns the table's mode.
func (e *entity) Mode() Mode { return e.core.notOn.Load().of(e.wide[1]) }

// of returns the mode of the entity whose generation has that key.
func (m *modes) of(key string) Mode {
	if m == nil {
		return ModeOn
	}
	return (*m)[key]
}

// bar reports whether an entry rests on an entity that is off, or, unless the read is itself in
// shadow mode, on one that is in shadow mode.
func (m *modes) bar(b *generation.Basis, shadow bool) bool {
	for _, d := range b.Dependencies {
		if mode := m.of(d.State.Key()); mode == ModeOff || mode == ModeShadow && !shadow {
			return true
		}
	}
	return false
}

// barred reports whether the modes keep this call from an entry. Warm serves nothing, so it may look at any.
func (c *call[K, V]) barred(b *generation.Basis) bool {
	notOn := c.t.core.notOn.Load()
	return notOn != nil && !c.req.Warm && notOn.bar(b, c.mode == ModeShadow)
}

// reportModeToParent is for a read of an entity that is not on. It keeps the load around the read from being
// stored if its entry could not be served, and logs why.
func (c *call[K, V]) reportModeToParent() {
	parent := c.env.running()
	if parent == nil || parent.bypassed || parent.shadow && c.mode == ModeShadow {
		return
	}
	if c.mode == ModeShadow { // bypass does this for ModeOff
		parent.readUncached(&c.t.entity)
	}
	parent.entity.logOnce(slog.LevelInfo, "cache: a result is not stored while it reads an entity whose mode is not on", "reads", c.t.keys.Entity)
}

// shadowLookup counts a lookup in shadow mode as what it would have been, and sends its flight on to
// the loader whatever it found. No old entry may stand in for that load.
func (c *call[K, V]) shadowLookup(f *flight[K, V], it *item[K, V], source Source, acceptable bool) {
	f.stale.Store(nil)
	switch {
	case acceptable:
		f.shadowed = it
		c.t.meter.ShadowHits.Add(1) // first, so that no report takes the read for a hit that was served
		c.t.meter.Reads[source].Add(1)
	case it != nil:
		c.t.meter.Misses[Expired].Add(1)
	default:
		c.t.meter.Misses[f.missCause].Add(1)
	}
}
