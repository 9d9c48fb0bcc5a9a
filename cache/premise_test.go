package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
)

// A person is what authentication has read from the database, before any load.
type person struct {
	name, zone string
	hook       any
}

var byPerson = keyspace.NewDimension("person", &keyspace.DimensionOptions{
	Identity: true,
	From: func(ctx context.Context) (string, bool) {
		p, ok := ctx.Value(accountKey{}).(*person)
		if !ok {
			return "", false
		}
		return p.name, true
	},
})

func annIn(ctx context.Context, zone string) context.Context {
	return context.WithValue(ctx, accountKey{}, &person{name: "ann", zone: zone})
}

func zoneOf(ctx context.Context, _ int) (string, error) {
	return ctx.Value(accountKey{}).(*person).zone, nil
}

var zoneSpec = textSpec{Scope: dims(byPerson), Load: zoneOf}

func TestAnEntryFollowsTheValueThatItsIdentityComesFrom(t *testing.T) {
	for _, nested := range []bool{false, true} {
		inBubbles(t, func(t *testing.T, f *fleet) {
			n := f.node()
			e := defineOn(n, zoneSpec)
			if nested {
				wantGet(annIn(t.Context(), "UTC"), t, e, 1, "UTC")
				e = defineOn(n, textSpec{Name: "page", Scope: dims(byPerson), Load: e.Get})
			}
			for _, zone := range []string{"UTC", "Berlin", "UTC"} {
				wantGet(annIn(t.Context(), zone), t, e, 1, zone)
				wantCached(annIn(t.Context(), zone), t, e, 1, true)
			}
			wantEqual(t, "loads", n.stats("item").Reads.Loaded, 3)
			wantEqual(t, "warned", strings.Contains(n.logs.String(), "WARN"), false)
		})
	}
}

func TestAnEntryFollowsATextThatHoldsMoreThanItsDimension(t *testing.T) {
	account := keyspace.NewDimension("account", &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
		text, _ := ctx.Value(accountKey{}).(string)
		name, _, ok := strings.Cut(text, ":")
		return name, ok
	}})
	e := defineOn((&fleet{t: t}).node(), textSpec{Scope: dims(account), Load: filtered})
	for _, text := range []string{"acme:admin", "acme:guest"} {
		wantGet(asAccount(t.Context(), text), t, e, 1, text)
		wantCached(asAccount(t.Context(), text), t, e, 1, true)
	}
}

func TestReadingOnlyTheDimensionLeavesNoPremise(t *testing.T) {
	n := (&fleet{t: t}).node()
	names := defineOn(n, textSpec{Scope: dims(byPerson), Load: func(ctx context.Context, _ int) (string, error) {
		name, _ := byPerson.Value(ctx)
		return name, nil
	}})
	pages := defineOn(n, textSpec{Name: "page", Scope: dims(byPerson), Load: names.Get})
	wantGet(annIn(t.Context(), "UTC"), t, pages, 1, "ann")
	wantCached(annIn(t.Context(), "Berlin"), t, pages, 1, true)
	wantCached(annIn(t.Context(), "Berlin"), t, names, 1, true)
}

func TestNoSharedLoadOrStandInCrossesAChangedValue(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		spec := zoneSpec
		spec.TTL, spec.StaleIfError = time.Minute, time.Hour
		spec.Load = func(ctx context.Context, id int) (string, error) {
			time.Sleep(time.Second)
			if zone, _ := zoneOf(ctx, id); zone != "broken" {
				return zone, nil
			}
			return "", errSource
		}
		e := defineOn(f.node(), spec)
		before := goGet(annIn(t.Context(), "UTC"), t, e, 1)
		synctest.Wait()
		after := goGet(annIn(t.Context(), "Berlin"), t, e, 1)
		before.want("UTC")
		after.want("Berlin")
		elapse(2 * time.Minute)
		wantGetErr(annIn(t.Context(), "broken"), t, e, 1, errSource)
	})
}

func TestADigestReachesTheBackendOnlyEncrypted(t *testing.T) {
	for _, encrypted := range []bool{false, true} {
		f, utc := onRedis(t), annIn(t.Context(), "UTC")
		tweak := func(*cache.Config) {}
		if encrypted {
			tweak = encrypting(newKey)
		}
		xn, yn := f.node(tweak), f.node(tweak)
		x, y := defineOn(xn, zoneSpec), defineOn(yn, zoneSpec)
		wantGet(utc, t, y, 0, "UTC") // now it has met the key
		wantGet(utc, t, x, 1, "UTC")
		wantGet(utc, t, x, 2, "UTC")
		wantCached(utc, t, x, 1, true)
		wantCached(utc, t, y, 1, encrypted)
		wantGet(annIn(t.Context(), "Berlin"), t, y, 2, "Berlin")
		key, err := x.Key(utc, 1)
		noErr(t, err)
		wantEqual(t, "in the backend", len(f.keys(key)) == 1, encrypted)
		wantEqual(t, "told", strings.Contains(xn.logs.String(), "Config.Encryption.Keys"), !encrypted)
	}
}

func TestAValueThatNeverRepeatsIsNamedAndStaysOutOfTheBackend(t *testing.T) {
	f := onRedis(t)
	n := f.node(encrypting(newKey))
	e := defineOn(n, zoneSpec)
	written := func(id int, zone string) bool {
		ctx := annIn(t.Context(), zone)
		wantGet(ctx, t, e, id, zone)
		key, err := e.Key(ctx, id)
		noErr(t, err)
		return f.redis.Do("DEL", key).Int == 1
	}
	for i := range 20 {
		wantEqual(t, "written", written(1, fmt.Sprint("hunter", i)), i <= 8)
	}
	notes := instance.Of(n.Cache).Entities()[0].Meter.Notes(metrics.ContextChanged)
	wantEqual(t, "notes", len(notes), 19)
	wantEqual(t, "name", notes[0].Saw, accountKeyName)
	logs := n.logs.String()
	wantEqual(t, "log lines", strings.Count(logs, "keeps changing"), 1)
	wantEqual(t, "a value in the log", strings.Contains(logs, "hunter"), false)

	wantCached(annIn(t.Context(), "hunter19"), t, e, 1, true)
	wantEqual(t, "written once it has repeated", written(2, "UTC"), true)
}

func TestAValueWithNoDigestIsNotSharedUnlessListed(t *testing.T) {
	ctx := context.WithValue(t.Context(), accountKey{}, &person{name: "ann", zone: "UTC", hook: func() {}})
	n := (&fleet{t: t}).node()
	e := defineOn(n, zoneSpec)
	wantGet(ctx, t, e, 1, "UTC")
	wantCached(ctx, t, e, 1, false)
	wantMention(t, errors.New(n.logs.String()), "it holds a func()")
	wantMention(t, errors.New(n.logs.String()), `add \"`+accountKeyName+`\" to Config.UnkeyedContextValues`)

	e = defineOn((&fleet{t: t}).node(unkeyed(accountKeyName)), zoneSpec)
	wantGet(ctx, t, e, 1, "UTC")
	wantCached(annIn(t.Context(), "Berlin"), t, e, 1, true)
}
