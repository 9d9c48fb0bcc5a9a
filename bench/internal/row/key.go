package row

import (
	"fmt"
	"runtime"
	"strconv"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

var keyRace = Race{
	ID: "Key", Title: "Build a key", SmallOnly: true,
	Entrants: []Entrant{
		{Name: "lamina", Start: keyRunner(contender.BindDimensions, builderKeys)},
		{Name: "fmt.Sprintf", Target: 3, Start: keyRunner(contender.BindValues, sprintfKeys)},
		{Name: "bare appends", Start: keyRunner(contender.BindValues, appendedKeys)},
	},
}

const generation = "1x9k3f0a"

// A keyWriter builds a key in buf's memory and returns its length. If keep is set it also returns the key.
type keyWriter func(buf []byte, r *request, keep bool) (int, string, error)

func kept(key []byte, keep bool) (int, string, error) {
	if keep {
		return len(key), string(key), nil
	}
	return len(key), "", nil
}

func builderKeys(b *keyspace.Builder[int64], _ string) keyWriter {
	return func(buf []byte, r *request, keep bool) (int, string, error) {
		key, err := b.Append(r.ctx, buf, generation, r.id)
		if err != nil {
			return 0, "", err
		}
		return kept(key, keep)
	}
}

func sprintfKeys(_ *keyspace.Builder[int64], prefix string) keyWriter {
	format := prefix + ":tenant=%s:g%s:%d:locale=%s"
	return func(_ []byte, r *request, _ bool) (int, string, error) {
		tenant, locale := contender.Values(r.ctx)
		key := fmt.Sprintf(format, tenant, generation, r.id, locale)
		return len(key), key, nil
	}
}

func appendedKeys(_ *keyspace.Builder[int64], prefix string) keyWriter {
	prefix += ":tenant="
	return func(key []byte, r *request, keep bool) (int, string, error) {
		tenant, locale := contender.Values(r.ctx)
		key = append(append(key, prefix...), tenant...)
		key = strconv.AppendInt(append(key, ":g"+generation+":"...), r.id, 10)
		return kept(append(append(key, ":locale="...), locale...), keep)
	}
}

// keyRunner times a writer, which must give the very key that the builder does.
func keyRunner(bind binder, newWriter func(*keyspace.Builder[int64], string) keyWriter) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		builder, err := keyspace.NewBuilder[int64](keyspace.Schema{
			Service: "catalog", Entity: "product", Version: 1,
			Scope: []*keyspace.Dimension{contender.Tenant}, Vary: []*keyspace.Dimension{contender.Locale},
		})
		must(t, err)
		keys := shuffled(size.Keys)
		first := newAudience(contender.BindDimensions).request(keys[0])
		want, err := builder.Append(first.ctx, nil, generation, first.id)
		must(t, err)
		parts, err := keyspace.Parse(string(want))
		must(t, err)

		write, requests := newWriter(builder, "catalog:product:v1-"+parts.Shape), newAudience(bind).requests(keys)
		run := func(n int) error {
			return share(runtime.GOMAXPROCS(0), n, func(first, n int) error {
				buf, i := make([]byte, 0, 256), first%len(requests)
				for range n {
					if length, _, err := write(buf, &requests[i], false); err != nil {
						return err
					} else if length != len(want) {
						return fmt.Errorf("a key has %d bytes, not %d", length, len(want))
					}
					i++
					if i == len(requests) {
						i = 0
					}
				}
				return nil
			})
		}
		check := func(int) {
			if _, got, _ := write(nil, &requests[0], true); got != string(want) {
				t.Fatalf("the key is %q, not %q", got, want)
			}
		}
		return Runner{Turn: func() (func(int) error, func(int)) { return run, check }}
	}
}
