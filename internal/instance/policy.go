package instance

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// A Policy holds the options that do not depend on an entity's types. cache.Spec documents them.
type Policy struct {
	Kind        string // "entity", "http" or "grpc"
	Name        string
	OtherName   string // by which SetMode also knows it, such as a gRPC method's full name
	Version     int
	VersionNote string
	Codec       string // the codec's name
	Scope, Vary []*keyspace.Dimension

	// Keyed, if not nil, reports whether the context value of that name follows from what is in the key.
	Keyed func(name string) bool

	TTL                  time.Duration // may be 0 if every load calls Load.SetLife
	Jitter               float64
	NotFoundTTL          time.Duration
	StaleWhileRevalidate time.Duration
	StaleIfError         time.Duration
	SoftTimeout          time.Duration
	RefreshAhead         time.Duration
	LoadTimeout          time.Duration
	MaxConcurrentLoads   int
	StoreOnSecondUse     bool
	MaxNewKeysPerSecond  int
	AlwaysCheck          bool
	Shared               bool
	LocalOnly            bool // Coder is asked only for Size, Shape and Fields
	HideIDs              bool
}

// spare returns how long an entry is kept after it expires.
func (p *Policy) spare() time.Duration { return max(p.StaleWhileRevalidate, p.StaleIfError) }

func (p *Policy) check() error {
	if err := grammar.CheckEntity(p.Name); err != nil {
		return fmt.Errorf("field Name %w", err)
	}
	if err := cmp.Or(
		CheckDuration("TTL", p.TTL), CheckDuration("NotFoundTTL", p.NotFoundTTL),
		CheckDuration("StaleWhileRevalidate", p.StaleWhileRevalidate), CheckDuration("StaleIfError", p.StaleIfError),
		CheckDuration("SoftTimeout", p.SoftTimeout), CheckDuration("RefreshAhead", p.RefreshAhead),
		CheckDuration("LoadTimeout", p.LoadTimeout),
	); err != nil {
		return err
	}
	switch {
	case !(p.Jitter >= 0 && p.Jitter < 1):
		return fmt.Errorf("field Jitter is %v; it is a fraction of the TTL, from 0 to under 1", p.Jitter)
	case p.MaxConcurrentLoads < 0:
		return fmt.Errorf("field MaxConcurrentLoads is %d; it may not be negative", p.MaxConcurrentLoads)
	case p.MaxNewKeysPerSecond < 0:
		return fmt.Errorf("field MaxNewKeysPerSecond is %d; it may not be negative", p.MaxNewKeysPerSecond)
	case p.RefreshAhead > 0 && p.RefreshAhead >= p.TTL:
		return fmt.Errorf("field RefreshAhead is %v; it must be shorter than TTL, %v", p.RefreshAhead, p.TTL)
	case p.SoftTimeout > 0 && p.StaleIfError == 0:
		return errors.New("field SoftTimeout needs StaleIfError, which says how long an expired value may stand in")
	case p.SoftTimeout >= p.LoadTimeout:
		return fmt.Errorf("field SoftTimeout is %v; it must be shorter than LoadTimeout, %v", p.SoftTimeout, p.LoadTimeout)
	}
	return nil
}
