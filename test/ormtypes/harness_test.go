package ormtypes_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/testserver"
)

// A trial has two instances of a service on one Redis, and counts the types by what they needed.
type trial struct {
	*testing.T
	instances [2]*cache.Cache
	tally     *tally
}

type tally struct{ noOption, oneLine, localOnly, entities int }

func TestTypesOfRealServices(t *testing.T) {
	server, all := testserver.Redis(t), trial{tally: new(tally)}
	for i := range all.instances {
		b, err := redis.Open(server.URL(), nil)
		check(t, err)
		all.instances[i] = cachetest.New(t, cache.Config{Backend: b, MaxStaleness: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	}
	groups := map[string]func(trial){
		"standard": standardTypes, "bson": bsonTypes, "jwt": jwtTypes, "oauth2": oauth2Types,
		"stripe": stripeTypes, "postgres": postgresTypes,
	}
	ran := 0
	for name, group := range groups {
		t.Run(name, func(t *testing.T) {
			all.T = t
			group(all)
			ran++ // not if it was skipped
		})
	}
	n := all.tally
	total := n.noOption + n.oneLine + n.localOnly
	t.Logf("%d types: %d with no option, %d with one line, %d with LocalOnly", total, n.noOption, n.oneLine, n.localOnly)
	if ran == len(groups) && (total < 50 || n.noOption*100 < total*70) {
		t.Error("want at least 50 types, and 70% of them with no option")
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is for making samples from constants.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// strictly compares with none of lamina's code: unexported fields too, and times by instant and offset.
var strictly = cmp.Options{
	cmp.Exporter(func(reflect.Type) bool { return true }),
	cmp.Comparer(func(a, b time.Time) bool { return a.Format(time.RFC3339Nano) == b.Format(time.RFC3339Nano) }),
	cmp.Comparer(func(a, b *time.Location) bool { return a.String() == b.String() }),
	cmp.Comparer(func(a, b *big.Int) bool { return a.String() == b.String() }),
	cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}),
	cmp.FilterValues(func(a, b any) bool { return isMessage(a) && isMessage(b) }, protocmp.Transform()),
}

func isMessage(v any) bool { _, ok := v.(interface{ ProtoMessage() }); return ok }

// without ignores the fields of a name, which an option leaves out.
func without(field string) cmp.Option {
	return cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == "."+field }, cmp.Ignore())
}

// read gets v twice on each instance, which makes a miss, an L1 hit, an L2 hit and another L1 hit if v is stored.
// It fails if a read fails or gives another value, and returns the second instance's value and each one's counts.
func read[V any](t trial, spec cache.Spec[int, V], v V, same func(got V) string) (last V, stats [2]cache.EntityStats, refused error) {
	t.Helper()
	t.tally.entities++
	spec.Name, spec.TTL = fmt.Sprint("type", t.tally.entities), time.Hour
	spec.Load = func(context.Context, int) (V, error) { return v, nil }
	for i, c := range t.instances {
		e, err := cache.Define(c, spec)
		if err != nil {
			return last, stats, err
		}
		for range 2 {
			if last, err = e.Get(t.Context(), 1); err != nil {
				t.Errorf("%T: %v", v, err)
			} else if diff := same(last); diff != "" {
				t.Errorf("%T came back changed:\n%s", v, diff)
			}
		}
		stats[i] = c.Stats().Entities[spec.Name]
	}
	return last, stats, nil
}

func like[V any](want V, options ...cmp.Option) func(V) string {
	return func(got V) string { return cmp.Diff(want, got, append(options, strictly)...) }
}

func stored[V any](t trial, c codec.Codec, v V, options ...cmp.Option) V {
	t.Helper()
	got, stats, err := read(t, cache.Spec[int, V]{Codec: c}, v, like(v, options...))
	if err != nil {
		t.Errorf("%.2000v", err)
	} else if a, b := stats[0], stats[1]; a.Loads != 1 || a.Reads.L1 != 1 || b.Loads != 0 || b.Reads.L2 != 1 || b.Reads.L1 != 1 {
		t.Errorf("%T was not served from every tier: %+v", v, stats)
	}
	return got
}

// needsHelp checks that with no option V is refused, or else v is returned as it is and not stored.
func needsHelp[V any](t trial, v V) {
	t.Helper()
	if _, stats, err := read(t, cache.Spec[int, V]{}, v, like(v)); err == nil && stats[0].Loads+stats[1].Loads != 4 {
		t.Errorf("%T was stored with no option", v)
	}
}

// noOption checks that v is cached as it is.
func noOption[V any](t trial, v V) {
	t.Helper()
	stored(t, nil, v)
	t.tally.noOption++
}

// oneLine checks that v needs the codec, and is cached with it. It returns what came from the backend.
func oneLine[V any](t trial, c codec.Msgpack, v V, leftOut ...cmp.Option) V {
	t.Helper()
	needsHelp(t, v)
	t.tally.oneLine++
	return stored(t, c, v, leftOut...)
}

// localOnly checks that v needs LocalOnly, and that each instance then loads it once and shares it.
func localOnly[V any](t trial, v *V) {
	t.Helper()
	needsHelp(t, v)
	_, stats, err := read(t, cache.Spec[int, *V]{LocalOnly: true}, v, func(got *V) string {
		if got != v {
			return "it is a copy"
		}
		return ""
	})
	if a, b := stats[0], stats[1]; err != nil || a.Loads != 1 || a.Reads.L1 != 1 || b.Loads != 1 || b.Reads.L1 != 1 {
		t.Errorf("%T was not kept locally: %v, %+v", v, err, stats)
	}
	t.tally.localOnly++
}
