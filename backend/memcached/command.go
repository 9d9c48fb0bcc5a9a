package memcached

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/lamina/lamina/backend"
)

// checkKey refuses a key that the protocol cannot carry, so that it cannot fail its batch.
func checkKey(key string) error {
	if key == "" || len(key) > 250 || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return fmt.Errorf("memcached: a key must be 1 to 250 bytes with no space or control byte: %w", backend.ErrRefused)
	}
	return nil
}

func read(client *memcache.Client, ops []*backend.Op) error {
	if len(ops) == 1 {
		return readOne(client, ops[0])
	}
	keys := make([]string, len(ops))
	for i, op := range ops {
		keys[i] = op.Key
	}
	items, err := client.GetMulti(keys)
	for _, op := range ops {
		op.Value, op.OK = nil, false
		if item, found := items[op.Key]; found {
			op.Value, op.OK = item.Value, true
		}
	}
	return err
}

// readOne spares a lone read the goroutine that GetMulti starts.
func readOne(client *memcache.Client, op *backend.Op) error {
	item, err := client.Get(op.Key)
	op.Value, op.OK = nil, false
	if err == nil {
		op.Value, op.OK = item.Value, true
	}
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil
	}
	return err
}

func write(client *memcache.Client, op *backend.Op) (err error) {
	item := &memcache.Item{Key: op.Key, Value: op.Value, Expiration: expiration(op.TTL, time.Now())}
	switch op.Kind {
	case backend.Set:
		err = client.Set(item)
	case backend.Add:
		err = client.Add(item)
	case backend.Extend:
		err = client.Touch(item.Key, item.Expiration)
	default:
		err = client.Delete(item.Key)
	}
	op.OK = err == nil
	if errors.Is(err, memcache.ErrCacheMiss) || op.Kind == backend.Add && errors.Is(err, memcache.ErrNotStored) {
		return nil
	}
	return err
}

// expiration converts a TTL to memcached's terms, never to a shorter life.
func expiration(ttl time.Duration, now time.Time) int32 {
	const (
		// The server's clock counts whole seconds and is advanced about once a second,
		// so it can be almost two seconds behind when it stamps an item.
		clockLag = 2

		// Anything larger is taken for a Unix time, and those end in 2038.
		maxRelative = 30 * 24 * 60 * 60
	)
	seconds := int64(math.Ceil(ttl.Seconds())) + clockLag
	if seconds <= maxRelative || now.Unix()+maxRelative > math.MaxInt32 {
		return int32(min(seconds, maxRelative))
	}
	return int32(min(now.Unix()+seconds, math.MaxInt32))
}

// classify marks the server's refusals. The client library reports them only as text.
func classify(err error) error {
	if err == nil {
		return nil
	}
	says := func(words string) bool { return strings.Contains(strings.ToLower(err.Error()), words) }
	switch {
	case says("client_error") && says("authenticat"):
		return fmt.Errorf("%w: check the user and password in the URL", backend.ErrAuth)
	case says("object too large"):
		return fmt.Errorf("%w: the value is over the item size, which memcached's -I option sets", backend.ErrRefused)
	case says("server_error") && !says("memory") && !says("too "):
		return err // memcached's own server errors are about room, so this is a proxy whose server is gone
	case says("server_error"), says("client_error"), errors.Is(err, memcache.ErrNotStored):
		return fmt.Errorf("%w: %w", backend.ErrRefused, err)
	}
	return err
}
