package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

type (
	textSpec   = cache.Spec[int, string]
	textEntity = cache.Entity[int, string]

	// accountKey is a service's own context key.
	accountKey struct{}
)

const accountKeyName = "github.com/lamina/lamina/cache_test.accountKey"

func unkeyed(names ...string) func(*cache.Config) {
	return func(c *cache.Config) { c.UnkeyedContextValues = names }
}

func asAccount(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, accountKey{}, name)
}

// filtered is a loader with an optional filter: without an account it returns everybody's rows.
func filtered(ctx context.Context, _ int) (string, error) {
	if name, ok := ctx.Value(accountKey{}).(string); ok {
		return name, nil
	}
	return "all", nil
}

func filteredMany(ctx context.Context, ids []int) (map[int]string, error) {
	rows := make(map[int]string)
	for _, id := range ids {
		rows[id], _ = filtered(ctx, id)
	}
	return rows, nil
}

func TestNoReadCrossesAnOwnContextKey(t *testing.T) {
	get := func(ctx context.Context, e *textEntity) (string, error) { return e.Get(ctx, 1) }
	many := func(ctx context.Context, e *textEntity) (string, error) {
		rows, err := e.GetMany(ctx, []int{1, 2})
		return rows[1], err
	}
	for name, c := range map[string]struct {
		spec   textSpec
		nested bool
		read   func(context.Context, *textEntity) (string, error)
	}{
		"Get":               {spec: textSpec{Load: filtered}, read: get},
		"GetMany":           {spec: textSpec{Load: filtered}, read: many},
		"LoadMany":          {spec: textSpec{LoadMany: filteredMany}, read: many},
		"LocalOnly":         {spec: textSpec{Load: filtered, LocalOnly: true}, read: get},
		"nested":            {spec: textSpec{Load: filtered}, nested: true, read: get},
		"nested in a batch": {spec: textSpec{Load: filtered}, nested: true, read: many},
		"Warm first": {spec: textSpec{Load: filtered}, read: func(ctx context.Context, e *textEntity) (string, error) {
			_, _ = e.Warm(ctx, slices.Values([]int{1}), nil) // it fails for a caller with an account
			return e.Get(ctx, 1)
		}},
		"GetOrLoad": {read: func(ctx context.Context, e *textEntity) (string, error) {
			return e.GetOrLoad(ctx, 1, func(ctx context.Context) (string, error) { return filtered(ctx, 1) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(t *testing.T, f *fleet) {
				define := func() (*node, *textEntity) {
					n := f.node()
					e := defineOn(n, c.spec)
					if c.nested {
						e = defineOn(n, textSpec{Name: "page", Load: e.Get})
					}
					return n, e
				}
				xn, x := define()
				_, y := define()
				for _, e := range []*textEntity{x, y, x} {
					for _, want := range []string{"acme", "globex", "all", "acme", "all"} {
						ctx := t.Context()
						if want != "all" {
							ctx = asAccount(ctx, want)
						}
						got, err := c.read(ctx, e)
						noErr(t, err)
						wantEqual(t, "rows", got, want)
					}
					wantCached(t.Context(), t, e, 1, true)
					wantCached(asAccount(t.Context(), "acme"), t, e, 1, false)
				}
				logs := xn.logs.String()
				wantEqual(t, "log lines", strings.Count(logs, `entity=item saw="the context value `+accountKeyName), 1)
				wantEqual(t, "a value in the log", strings.Contains(logs, "acme"), false)
			})
		})
	}
}

func TestAParentInheritsThePremisesOfAHit(t *testing.T) {
	n, ctx := (&fleet{t: t}).node(), t.Context()
	items := defineOn(n, textSpec{Load: filtered})
	pages := defineOn(n, textSpec{Name: "page", Load: items.Get})
	wantGet(ctx, t, items, 1, "all")
	wantGet(ctx, t, pages, 1, "all")
	wantGet(asAccount(ctx, "acme"), t, pages, 1, "acme")
}

func TestASharedLoadDoesNotCrossAnOwnContextKey(t *testing.T) {
	for _, order := range [][2]string{{"acme", "globex"}, {"acme", "all"}, {"all", "acme"}} {
		inBubbles(t, func(t *testing.T, f *fleet) {
			e := defineOn(f.node(), textSpec{Load: func(ctx context.Context, id int) (string, error) {
				time.Sleep(time.Second)
				return filtered(ctx, id)
			}})
			var reads []*future[string]
			for _, who := range order {
				ctx := t.Context()
				if who != "all" {
					ctx = asAccount(ctx, who)
				}
				reads = append(reads, goGet(ctx, t, e, 1))
				synctest.Wait()
			}
			reads[0].want(order[0])
			reads[1].want(order[1])
		})
	}
}

func TestNoStaleEntryOrRefreshCrossesAnOwnContextKey(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		var filter, fail atomic.Bool
		ctx, n := t.Context(), f.node(verifyAll)
		acme := asAccount(ctx, "acme")
		e := defineOn(n, textSpec{
			TTL: time.Minute, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour,
			Load: func(ctx context.Context, id int) (string, error) {
				switch {
				case fail.Load():
					return "", errSource
				case filter.Load():
					return filtered(ctx, id)
				}
				return "same", nil
			},
		})
		wantGet(ctx, t, e, 1, "same")
		filter.Store(true)
		wantGet(acme, t, e, 1, "same") // whose check reads the account
		elapse(2 * time.Minute)
		n.wantVerified("item", cache.Verified{Skipped: 1})
		wantGet(acme, t, e, 1, "same") // and so does its refresh
		elapse(time.Minute)
		wantGet(ctx, t, e, 1, "same")
		elapse(2 * time.Minute)

		fail.Store(true)
		wantGet(ctx, t, e, 1, "all")
		wantGetErr(acme, t, e, 1, errSource)
	})
}

func TestAnInstanceTakesAnEntryOnceItHasMetTheKeysOfItsPremises(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, yn := t.Context(), f.node()
		x, y := defineOn(f.node(), textSpec{Load: filtered}), defineOn(yn, textSpec{Load: filtered})
		for id := range 10 {
			wantGet(ctx, t, x, id, "all")
			wantGet(ctx, t, y, id, "all")
		}
		wantEqual(t, "reads", yn.stats("item").Reads, cache.Reads{Loaded: 1, L2: 9})
	})
}

func TestAStrayReadCostsOneEntry(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		n, loads := f.node(), 0
		e := defineOn(n, textSpec{Load: func(ctx context.Context, id int) (string, error) {
			loads++
			if loads <= 2 {
				_, _ = filtered(ctx, id)
			}
			return "same", nil
		}})
		acme := asAccount(t.Context(), "acme")
		wantGet(t.Context(), t, e, 0, "same")
		wantGet(acme, t, e, 1, "same")
		for range 3 {
			for id := range 5 {
				wantGet(acme, t, e, id, "same")
			}
		}
		wantEqual(t, "loads", loads, 2+5)
	})
}

func TestTheLoggedNameLiftsTheGuard(t *testing.T) {
	type numbered int
	type named struct{ name string }
	for key, name := range map[any]string{
		accountKey{}:    accountKeyName,
		"user":          "string(user)",
		numbered(3):     "github.com/lamina/lamina/cache_test.numbered(3)",
		&named{"actor"}: "*github.com/lamina/lamina/cache_test.named(actor)",
		new(int):        "*int",
	} {
		spec := revSpec{Load: func(ctx context.Context, _ int) (int, error) { return ctx.Value(key).(int), nil }}
		ctx := context.WithValue(t.Context(), key, 7)
		guarded := (&fleet{t: t}).node()
		e := defineOn(guarded, spec)
		wantGet(ctx, t, e, 1, 7)
		wantCached(ctx, t, e, 1, false)
		wantMention(t, errors.New(guarded.logs.String()), `add \"`+name+`\" to Config.UnkeyedContextValues`)

		e = defineOn((&fleet{t: t}).node(unkeyed(" "+name+"\n")), spec)
		wantGet(ctx, t, e, 1, 7)
		wantCached(ctx, t, e, 1, true)
	}
}

func TestALoadThatLooksForEndlessKeysIsNotStored(t *testing.T) {
	e := defineOn((&fleet{t: t}).node(), revSpec{Load: func(ctx context.Context, keys int) (int, error) {
		for i := range keys {
			ctx.Value(fmt.Sprint("key ", i))
		}
		ctx.Value([]int{keys}) // no context can hold this one
		return 0, nil
	}})
	for keys, want := range map[int]bool{63: true, 2000: false} {
		wantGet(t.Context(), t, e, keys, 0)
		wantCached(t.Context(), t, e, keys, want)
	}
}

func TestTheInputOfAKeyedDimensionIsInTheKey(t *testing.T) {
	account := keyspace.NewDimension("account", &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
		name, ok := ctx.Value(accountKey{}).(string)
		return name, ok
	}})
	n := (&fleet{t: t}).node()
	items := defineOn(n, textSpec{Scope: dims(account), Load: filtered})
	pages := defineOn(n, textSpec{Name: "page", Scope: dims(account), Load: items.Get})
	acme := asAccount(t.Context(), "acme")
	for id, ctx := range []context.Context{acme, account.With(acme, "acme")} {
		wantGet(ctx, t, pages, id, "acme")
		wantCached(acme, t, pages, id, true)
	}
	wantEqual(t, "log", n.logs.String(), "")

	// With has overruled the input, so the key does not hold what the loader reads.
	globex := asAccount(t.Context(), "globex")
	wantGet(account.With(acme, "globex"), t, pages, 2, "acme")
	wantGet(globex, t, pages, 2, "globex")
	wantGet(account.With(t.Context(), "globex"), t, pages, 3, "all")
	wantGet(globex, t, pages, 3, "globex")
}

type accountLogger struct{ slog.Handler }

func (h accountLogger) Handle(ctx context.Context, r slog.Record) error {
	r.Add("account", ctx.Value(accountKey{}))
	return h.Handler.Handle(ctx, r)
}

func TestOnlyTheLoggersOwnReadIsExcused(t *testing.T) {
	sink := new(testserver.Log)
	log := slog.New(accountLogger{slog.NewTextHandler(sink, nil)})
	n, acme := (&fleet{t: t}).node(), asAccount(t.Context(), "acme")
	e := defineOn(n, textSpec{Load: func(ctx context.Context, id int) (string, error) {
		log.InfoContext(ctx, "loading")
		if id == 2 {
			return filtered(ctx, id)
		}
		return "same", nil
	}})
	wantGet(t.Context(), t, e, 0, "same")
	wantGet(acme, t, e, 1, "same")
	wantGet(acme, t, e, 2, "acme")
	for id, want := range []bool{true, true, false} {
		wantCached(acme, t, e, id, want)
	}
	wantMention(t, errors.New(sink.String()), "account=acme")
}

func TestGetOrLoadUnderAScopeThatItsKeyLacks(t *testing.T) {
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	for _, d := range dims(byTenant, user) {
		for _, listed := range []bool{false, true} {
			n := (&fleet{t: t}).node(func(c *cache.Config) {
				if listed {
					c.UnkeyedContextValues = []string{"item:" + d.Name()}
				}
			})
			e := defineOn(n, textSpec{})
			defineOn(n, textSpec{Name: "other", Scope: dims(byTenant), Vary: dims(user)})
			for _, who := range []string{"", "acme", "globex"} {
				got, err := e.GetOrLoad(d.With(t.Context(), who), 1, func(context.Context) (string, error) { return who, nil })
				noErr(t, err)
				wantEqual(t, "shared", got == "", listed || who == "")
			}
			wantEqual(t, "logged", strings.Contains(n.logs.String(), `\"item:`+d.Name()), !listed)
		}
	}
}

func TestADefaultDoesNotExcuseTheRestOfTheClaims(t *testing.T) {
	type claims struct{ user, locale string }
	locale := keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en", From: func(ctx context.Context) (string, bool) {
		c, ok := ctx.Value(accountKey{}).(claims)
		return c.locale, ok
	}})
	e := defineOn((&fleet{t: t}).node(), textSpec{Vary: dims(locale), Load: func(ctx context.Context, id int) (string, error) {
		text, _ := locale.Value(ctx)
		if id == 2 {
			text = ctx.Value(accountKey{}).(claims).user
		}
		return text, nil
	}})
	for _, user := range []string{"ann", "bob"} {
		ctx := context.WithValue(t.Context(), accountKey{}, claims{user: user})
		wantGet(ctx, t, e, 1, "en")
		wantCached(ctx, t, e, 1, true)
		wantGet(ctx, t, e, 2, user)
	}
}

func TestANameThatTwoKeysShareIsNotHonoured(t *testing.T) {
	clock, user := new(int), new(int)
	e := defineOn((&fleet{t: t}).node(unkeyed("*int")), textSpec{Load: func(ctx context.Context, _ int) (string, error) {
		ctx.Value(clock)
		return ctx.Value(user).(string), nil
	}})
	for _, name := range []string{"ann", "bob"} {
		wantGet(context.WithValue(t.Context(), user, name), t, e, 1, name)
	}
}
