package instance

import (
	"fmt"
	"log/slog"
	"slices"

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
	if c.Closed() {
		return remote.ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	found := name == ""
	if found {
		c.defaultMode = mode
	}
	for _, e := range c.entities {
		if name == "" || name == e.Name || name == e.OtherName {
			e.mode = mode
			found = true
		}
	}
	if !found {
		return fmt.Errorf("cache: SetMode: no entity, HTTP middleware or gRPC method is named %q; define it first", name)
	}
	c.publishModes()
	return nil
}

// publishModes shows the entities' modes to reads. The caller holds c.mu.
func (c *Core) publishModes() {
	notOn := make(modes)
	for _, e := range c.entities {
		if e.mode != ModeOn {
			notOn[e.generation] = e.mode
		}
	}
	if len(notOn) == 0 {
		c.notOn.Store(nil)
	} else {
		c.notOn.Store(&notOn)
	}
}

// Mode returns the entity's mode.
func (e *Entity) Mode() Mode { return e.Core.notOn.Load().of(e.generation) }

// of returns the mode of the entity whose generation has that key.
func (m *modes) of(key string) Mode {
	if m == nil {
		return ModeOn
	}
	return (*m)[key]
}

// Bars reports whether an entry rests on an entity that is off, or, unless the read is itself in
// shadow mode, on one that is in shadow mode.
func (c *Core) Bars(b *generation.Basis, shadow bool) bool {
	notOn := c.notOn.Load()
	return notOn != nil && notOn.bar(b, shadow)
}

func (m *modes) bar(b *generation.Basis, shadow bool) bool {
	return slices.ContainsFunc(b.Dependencies, func(d generation.Dependency) bool {
		mode := m.of(d.State.Key())
		return mode == ModeOff || mode == ModeShadow && !shadow
	})
}

// ReadNotOn says that the loader has read an entity that is in that mode, and not on. The result is
// not stored if its entry could not be served.
func (r *Run) ReadNotOn(e *Entity, mode Mode) {
	if r == nil || r.setting.Bypassed || r.setting.Shadow && mode == ModeShadow {
		return
	}
	if mode == ModeShadow { // a read that goes around the cache does this when it ends
		r.ReadUncached(e)
	}
	r.entity.LogOnce(slog.LevelInfo, "cache: a result is not stored while it reads an entity whose mode is not on",
		"reads", e.Name)
}
