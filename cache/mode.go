package cache

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/instance"
)

// A Mode says how far an instance trusts the cache. Invalidations go on in every mode, so it is
// always safe to switch back on.
type Mode uint8

// The modes.
const (
	// ModeOn answers from the cache. It is the default.
	ModeOn = Mode(instance.ModeOn)
	// ModeShadow answers from the source, but also looks up, fills and compares. [EntityStats] then
	// shows the hits that ModeOn would have had, and those that would have been wrong.
	ModeShadow = Mode(instance.ModeShadow)
	// ModeOff answers from the source, and reads and stores nothing. [Entity.Warm] still fills.
	ModeOff = Mode(instance.ModeOff)
)

// SetMode sets the mode of an entity, an HTTP middleware or transport, a gRPC method, a callcache
// table or a sqlcache handle. It applies on this instance only, from the next read on. The name "" stands
// for all of them, including those that are defined later. A name that is not defined is an error.
//
// While an entity's mode is not [ModeOn], an entry that depends on it, such as a page built from its
// records, is not served from the cache either.
func (c *Cache) SetMode(name string, mode Mode) error {
	return instance.Of(c).SetMode(name, instance.Mode(mode))
}

// String returns "on", "shadow" or "off".
func (m Mode) String() string {
	if int(m) >= len(instance.ModeNames) {
		return fmt.Sprintf("Mode(%d)", m)
	}
	return instance.ModeNames[m]
}

// MarshalText returns what String does.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads "on", "shadow" or "off", in any letter case, as from a flag or a configuration file.
func (m *Mode) UnmarshalText(text []byte) error {
	i := slices.Index(instance.ModeNames[:], strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("cache: %q is not a mode; use on, shadow or off", text)
	}
	*m = Mode(i)
	return nil
}
