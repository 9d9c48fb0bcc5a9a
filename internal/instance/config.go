package instance

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace/grammar"
)

// Defaults and limits. docs/reference.md and the comments of package cache give them to users.
const (
	defaultLocalBytes    = 64 << 20
	defaultMaxValueBytes = 8 << 20
	defaultMaxStaleness  = 5 * time.Second
	defaultTimeout       = 250 * time.Millisecond
	defaultLoadTimeout   = 30 * time.Second

	minMaxStaleness = 10 * time.Millisecond
	maxRefreshes    = 64          // running at once; an entry that finds no room waits for its next read
	closeGrace      = time.Second // for loaders to notice that they are cancelled
)

// MaxDuration is the longest that any option may be.
const MaxDuration = 10 * 365 * 24 * time.Hour

// Config is cache.Config.
type Config struct {
	Service              string
	Backend              backend.Backend
	LocalBytes           int64
	MaxStaleness         time.Duration
	Logger               *slog.Logger
	BackendTimeout       time.Duration
	MaxValueBytes        int
	MeterProvider        metric.MeterProvider
	TracerProvider       trace.TracerProvider
	ReplicaLag           time.Duration
	Verify               float64
	UnkeyedContextValues []string
	UnwatchedEntities    []string
	Keys                 [][]byte // of cache.Encryption, as is IDKey
	IDKey                []byte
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
	case !(cfg.Verify >= 0 && cfg.Verify <= 1):
		return fmt.Errorf("field Verify is %v; it is a share of the hits, from 0 to 1", cfg.Verify)
	case cfg.LocalBytes < 0:
		return fmt.Errorf("field LocalBytes is %d; it may not be negative", cfg.LocalBytes)
	case cfg.MaxValueBytes < 0 || cfg.MaxValueBytes > envelope.MaxPayload:
		return fmt.Errorf("field MaxValueBytes is %d; it must be from 0 to %d", cfg.MaxValueBytes, envelope.MaxPayload)
	case cfg.MaxStaleness > 0 && cfg.MaxStaleness < minMaxStaleness:
		return fmt.Errorf("field MaxStaleness is %v; the least is %v, and Spec.AlwaysCheck allows none",
			cfg.MaxStaleness, minMaxStaleness)
	}
	return cmp.Or(
		CheckDuration("MaxStaleness", cfg.MaxStaleness), CheckDuration("BackendTimeout", cfg.BackendTimeout),
		CheckDuration("ReplicaLag", cfg.ReplicaLag), CheckNotNilPointer("Backend", cfg.Backend),
		CheckNotNilPointer("MeterProvider", cfg.MeterProvider), CheckNotNilPointer("TracerProvider", cfg.TracerProvider),
	)
}

// CheckDuration checks the option of that name.
func CheckDuration(field string, d time.Duration) error {
	if d < 0 || d > MaxDuration {
		return fmt.Errorf("field %s is %v; it may be neither negative nor over ten years", field, d)
	}
	return nil
}

// ciphers returns what Keys and IDKey stand for. Either may be nil.
func (cfg *Config) ciphers() (keyring *seal.Keyring, digester *seal.Digester, err error) {
	if cfg.Keys != nil {
		keyring, err = seal.NewKeyring(cfg.Keys)
		if err != nil {
			return nil, nil, fmt.Errorf("field Encryption.Keys: %w", err)
		}
	}
	if cfg.IDKey != nil {
		digester, err = seal.NewDigester(cfg.IDKey)
		if err != nil {
			return nil, nil, fmt.Errorf("field Encryption.IDKey: %w", err)
		}
	}
	return keyring, digester, nil
}
