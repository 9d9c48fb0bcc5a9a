package layer_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/layer"
)

// These tests use only what a program outside the module can, and pass unchanged on the release in
// which this package held the tiers.

type steps map[layer.Step]int

func (s steps) BackendCall(_ context.Context, step layer.Step, _ time.Time, _ time.Duration, _ error) {
	s[step]++
}

// A program reads strings through one Tiers.
type program struct {
	*layer.Tiers
	t     *testing.T
	owner layer.Owner[string]
	steps steps
}

func start(t *testing.T, b backend.Backend) *program {
	tiers, err := layer.New(layer.Config{
		Service: "shop", Backend: b, LocalBytes: 1 << 20, MaxValueBytes: 1 << 10,
		MaxStaleness: time.Second, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Wait()
	return &program{Tiers: tiers, t: t, steps: steps{}}
}

func twoPrograms(t *testing.T, test func(t *testing.T, a, b *program)) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		a, b := start(t, store.Open()), start(t, store.Open())
		t.Cleanup(func() { check(t, "Close", errors.Join(a.Close(), b.Close()), nil) })
		test(t, a, b)
	})
}

func check[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s = %v, want %v", what, got, want)
	}
}

func record(id string) string { return "shop:gen:item:" + id }

func (p *program) open(id string) (*layer.Session, []*layer.Slot) {
	s := p.Open(layer.Plan{
		Wide: []string{"shop:gen:all", "shop:gen:entity:item"}, Head: "shop:item:g", Records: 1,
		Life: time.Minute, LoadTime: time.Second, Codec: 1, Observer: p.steps,
	})
	p.t.Cleanup(s.Close)
	slot := new(layer.Slot)
	s.Add(slot, record(id), ":"+id)
	return s, []*layer.Slot{slot}
}

func (p *program) lookUp(id string, want layer.Finding) (*layer.Session, []*layer.Slot) {
	p.t.Helper()
	s, slots := p.open(id)
	s.Lookup(p.t.Context(), slots)
	check(p.t, "Finding", slots[0].Finding, want)
	return s, slots
}

func (p *program) setResult(slot *layer.Slot) {
	now := p.Now()
	slot.Fate, slot.Payload, slot.Life = layer.Stored, []byte("value"), layer.Life{Written: now, Fresh: now + time.Minute, Keep: now + time.Minute}
}

// fill loads a record that has no entry. load runs between Begin and Commit.
func (p *program) fill(id string, load func(*layer.Slot, *layer.Deps)) *layer.Slot {
	p.t.Helper()
	s, slots := p.lookUp(id, layer.Nothing)
	s.Claim(p.t.Context(), slots)
	check(p.t, "Claim", slots[0].Claim, layer.Granted)
	s.Begin(slots)
	deps := new(layer.Deps)
	p.t.Cleanup(func() { p.Drop(deps) })
	p.setResult(slots[0])
	load(slots[0], deps)
	deps.Spread(1)
	s.Commit(p.t.Context(), slots, deps)
	return slots[0]
}

func plainLoad(*layer.Slot, *layer.Deps) {}

func (p *program) keep(hash uint64, slot *layer.Slot) *layer.Item[string] {
	it := layer.NewItem(p.Tiers, &p.owner, hash, slot)
	it.Content = string(slot.Payload)
	p.Put(&it.Entry, 100)
	p.t.Cleanup(func() { p.Release(&it.Entry) })
	synctest.Wait()
	return it
}

func (p *program) invalidate(key string) {
	p.t.Helper()
	_, err := p.Invalidate(p.t.Context(), p.steps, []string{key})
	check(p.t, "Invalidate", err, nil)
}

func TestFillReadAndInvalidate(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, b *program) {
		check(t, "Fate", a.fill("1", plainLoad).Fate, layer.Stored)
		check(t, "claims", a.steps[layer.StepClaim], 1)

		s, slots := b.lookUp("1", layer.Found)
		check(t, "Repeated", slots[0].Repeated(), true)
		it := b.keep(7, slots[0])
		check(t, "Find", layer.Find(b.Tiers, &b.owner, 7), it)
		check(t, "Content", it.Content, "value")
		check(t, "another owner's Find", layer.Find(b.Tiers, new(layer.Owner[string]), 7), nil)
		check(t, "Current", b.Current(&it.Entry, b.Now()), true)
		check(t, "Recheckable", it.Recheckable(), true)
		check(t, "Verdict", s.Verdict(&it.Entry), layer.Valid)
		key, ok := s.Key(t.Context(), slots[0])
		check(t, "Key "+key, ok && strings.HasPrefix(key, "shop:item:g") && strings.HasSuffix(key, ":1"), true)

		a.invalidate(record("1"))
		check(t, "Current", b.Current(&it.Entry, b.Now()), false)
		s.Forget()
		s.Verify(t.Context(), &it.Entry)
		check(t, "Verdict", s.Verdict(&it.Entry), layer.Invalid)
		check(t, "Unreachable", s.Unreachable(), false)
		b.lookUp("1", layer.Invalidated)

		b.Remove(&it.Entry)
		synctest.Wait()
		check(t, "FindAgain", layer.FindAgain(b.Tiers, &b.owner, 7), nil)
	})
}

func TestFates(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, b *program) {
		for i, fate := range []layer.Fate{layer.Dropped, layer.Private, layer.Failed, layer.Unstored, layer.Gone} {
			id := strings.Repeat("x", i+1)
			check(t, "Fate", a.fill(id, func(slot *layer.Slot, _ *layer.Deps) { slot.Fate = fate }).Fate, fate)
			b.lookUp(id, layer.Nothing)
		}
		check(t, "Fate after Doubt", a.fill("1", func(_ *layer.Slot, d *layer.Deps) { d.Doubt() }).Fate, layer.Unverified)
		check(t, "Fate after an invalidation", a.fill("2", func(slot *layer.Slot, _ *layer.Deps) {
			a.invalidate(record("2"))
			check(t, "Overtaken", slot.Overtaken(), true)
		}).Fate, layer.Superseded)
		check(t, "Fate with a late tag", a.fill("3", func(_ *layer.Slot, d *layer.Deps) {
			b.invalidate("shop:gen:tag:red")
			a.Tag(d, "red")
		}).Fate, layer.TagsOnly)
	})
}

func TestAParentInherits(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, b *program) {
		child := a.keep(1, a.fill("child", plainLoad))
		a.fill("parent", func(_ *layer.Slot, d *layer.Deps) { a.Inherit(d, &child.Entry) })
		b.lookUp("parent", layer.Found)
		b.invalidate(record("child"))
		b.lookUp("parent", layer.Invalidated)
	})
}

func TestLeases(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, b *program) {
		holder, held := a.lookUp("1", layer.Nothing)
		holder.Claim(t.Context(), held)
		lease := holder.Begin(held)
		waiter, wanted := b.lookUp("1", layer.Nothing)
		waiter.Claim(t.Context(), wanted)
		check(t, "Claim", wanted[0].Claim, layer.Busy)

		lease.Yield(false)
		synctest.Wait()
		waiter.Poll(t.Context(), wanted)
		check(t, "Claim after Yield", wanted[0].Claim, layer.Granted)
		waiter.Abandon(t.Context(), wanted)
		check(t, "Fate after Abandon", a.fill("1", plainLoad).Fate, layer.Stored)
		waiter.Poll(t.Context(), wanted)
		check(t, "Claim after a fill", wanted[0].Claim, layer.Changed)
	})
}

func TestWrite(t *testing.T) {
	twoPrograms(t, func(t *testing.T, a, b *program) {
		old := b.keep(1, b.fill("1", plainLoad))
		s, slots := a.open("1")
		a.setResult(slots[0])
		slots[0].Payload = []byte("newer")
		check(t, "Write", s.Write(t.Context(), slots[0]), nil)
		check(t, "Current", b.Current(&old.Entry, b.Now()), false)
		_, slots = b.lookUp("1", layer.Found)
		check(t, "Payload", string(slots[0].Payload), "newer")
	})
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handle := memory.NewStore().Open()
		p := start(t, handle)
		check(t, "Shared", p.Shared(), true)
		check(t, "Health", p.Health(t.Context()), nil)
		check(t, "Drain", p.Drain(t.Context()), nil)

		handle.Close()
		check(t, "Fate", p.fill("1", plainLoad).Fate, layer.LocalOnly)
		_, err := p.Invalidate(t.Context(), p.steps, []string{record("1")})
		check(t, "Invalidate is ErrQueued", errors.Is(err, layer.ErrQueued), true)
		check(t, "Queued", p.Status().Queued, 1)
		check(t, "Close is ErrQueued", errors.Is(p.Close(), layer.ErrQueued), true)
	})
}
