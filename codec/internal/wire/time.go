package wire

import (
	"errors"
	"sync"
	"time"
)

const (
	timestampExt = 0xff // extension type -1
	maxZones     = 2048
	maxZoneBytes = 128
)

var errLocation = errors.New("this host's zone database lacks the location; import time/tzdata")

// appendTime writes a UTC time as a msgpack timestamp, and another as [timestamp, offset, abbreviation, location].
// The location is empty for a fixed zone: time.FixedZone("CET", 3600) must not come back with summer time.
func appendTime(b []byte, t time.Time) []byte {
	loc := t.Location()
	if loc == time.UTC {
		return appendTimestamp(b, t)
	}
	abbreviation, offset := t.Zone()
	return appendZone(appendTimestamp(appendArray(b, 4), t), offset, abbreviation, locationName(t))
}

func appendZone(b []byte, offset int, abbreviation, name string) []byte {
	return appendString(appendString(appendInt(b, int64(offset)), abbreviation), name)
}

// locationName returns the name by which another host can load t's location, or "" for a fixed zone.
func locationName(t time.Time) string {
	if t.Location() == time.Local {
		return "Local"
	}
	name := t.Location().String()
	abbreviation, _ := t.Zone()
	if start, end := t.ZoneBounds(); name == abbreviation && start.IsZero() && end.IsZero() {
		return ""
	}
	return name
}

// appendLocation writes [offset, abbreviation, location], as for a time. The first two matter for a fixed zone only.
func appendLocation(b []byte, loc *time.Location) []byte {
	t := time.Unix(0, 0).In(loc)
	b = appendArray(b, 3)
	if loc == time.UTC {
		return appendZone(b, 0, "", "UTC")
	}
	if name := locationName(t); name != "" {
		return appendZone(b, 0, "", name)
	}
	abbreviation, offset := t.Zone()
	return appendZone(b, offset, abbreviation, "")
}

// zone reads what appendZone wrote, and finds the locations for it.
func (r *reader) zone() (z zone, offset int, abbreviation, name []byte) {
	start := r.pos
	offset, abbreviation, name = int(r.signed(4)), r.raw(), r.raw()
	if r.err == nil {
		z = zones.find(r.data[start:r.pos], offset, abbreviation, name)
	}
	return z, offset, abbreviation, name
}

func (r *reader) location() *time.Location {
	r.arrayOf(3)
	z, _, _, name := r.zone()
	if r.err != nil {
		return nil
	}
	if len(name) == 0 {
		return z.fixed
	}
	if z.named == nil {
		r.fail(errLocation)
	}
	return z.named
}

func appendTimestamp(b []byte, t time.Time) []byte {
	sec, nsec := uint64(t.Unix()), uint64(t.Nanosecond())
	switch {
	case sec>>32 == 0 && nsec == 0:
		return be.AppendUint32(append(b, fixExt4, timestampExt), uint32(sec))
	case sec>>34 == 0:
		return be.AppendUint64(append(b, fixExt8, timestampExt), nsec<<34|sec)
	default:
		return be.AppendUint64(be.AppendUint32(append(b, ext8, 12, timestampExt), uint32(nsec)), sec)
	}
}

func (r *reader) time() time.Time {
	if !r.accept(fixArray | 4) {
		return r.timestamp().UTC()
	}
	t := r.timestamp()
	z, offset, abbreviation, _ := r.zone()
	if r.err != nil {
		return time.Time{}
	}
	if z.named != nil {
		// This host's rules for the location may differ from the writer's. The clock reading comes first.
		if a, o := t.In(z.named).Zone(); a == string(abbreviation) && o == offset {
			return t.In(z.named)
		}
	}
	return t.In(z.fixed)
}

func (r *reader) timestamp() time.Time {
	var sec, nsec uint64
	switch tag := r.tag(); {
	case tag == fixExt4 && r.accept(timestampExt):
		sec = r.number(2)
	case tag == fixExt8 && r.accept(timestampExt):
		both := r.number(3)
		sec, nsec = both&(1<<34-1), both>>34
	case tag == ext8 && r.accept(12) && r.accept(timestampExt):
		nsec = r.number(2)
		sec = r.number(3)
	case r.pos == len(r.data):
		r.fail(errShort)
	default:
		r.unexpected(tag, "a time")
	}
	if nsec >= uint64(time.Second) {
		r.fail(errRange)
	}
	return time.Unix(int64(sec), int64(nsec))
}

type zone struct{ named, fixed *time.Location }

// zoneCache spares each decoded time a read of the zone database, and a location of its own.
type zoneCache struct {
	mu    sync.RWMutex              // guards both maps
	known map[string]zone           // by encoded form
	named map[string]*time.Location // nil for a name that this host lacks
}

var zones = zoneCache{known: map[string]zone{}, named: map[string]*time.Location{}}

func (c *zoneCache) find(encoded []byte, offset int, abbreviation, name []byte) zone {
	c.mu.RLock()
	z, ok := c.known[string(encoded)]
	c.mu.RUnlock()
	if ok {
		return z
	}
	z.fixed = time.FixedZone(string(abbreviation), offset)
	if len(encoded) > maxZoneBytes {
		return z
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.known) >= maxZones {
		clear(c.known)
		clear(c.named)
	}
	z.named, ok = c.named[string(name)]
	if !ok && len(name) > 0 {
		if loc, err := time.LoadLocation(string(name)); err == nil {
			z.named = loc
		}
		c.named[string(name)] = z.named
	}
	c.known[string(encoded)] = z
	return z
}
