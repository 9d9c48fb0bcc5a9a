package keyspace_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/lamina/lamina/keyspace"
)

type appKey struct{}

func TestValue(t *testing.T) {
	from := func(ctx context.Context) (string, bool) {
		text, ok := ctx.Value(appKey{}).(string)
		return text, ok
	}
	type options = keyspace.DimensionOptions
	for name, c := range map[string]struct {
		opts options
		app  string   // the application's own value
		with []string // set in turn
		want string   // "": missing
	}{
		"required":               {},
		"exact bytes":            {with: []string{" A\x00"}, want: " A\x00"},
		"innermost":              {with: []string{"a", "b"}, want: "b"},
		"empty hides":            {with: []string{"a", ""}},
		"default":                {opts: options{Default: "en"}, want: "en"},
		"default for empty":      {opts: options{Default: "en"}, with: []string{""}, want: "en"},
		"default normalized":     {opts: options{Default: "EN", Normalize: strings.ToLower}, want: "en"},
		"normalized to nothing":  {opts: options{Normalize: strings.TrimSpace}, with: []string{" "}},
		"allowed, normalized":    {opts: options{Allowed: []string{"DE"}, Normalize: strings.ToLower}, with: []string{"De"}, want: "de"},
		"not allowed":            {opts: options{Allowed: []string{"de"}}, with: []string{"fr"}},
		"not allowed, defaulted": {opts: options{Allowed: []string{"de"}, Default: "en"}, with: []string{"fr"}, want: "en"},
		"from":                   {opts: options{From: from, Normalize: strings.ToLower}, app: "X", want: "x"},
		"from, absent":           {opts: options{From: from}},
		"with outranks from":     {opts: options{From: from}, app: "x", with: []string{"y"}, want: "y"},
	} {
		d, ctx := keyspace.NewDimension("d", &c.opts), t.Context()
		for _, text := range c.with {
			ctx = tenant.With(d.With(ctx, text), "between")
		}
		if c.app != "" {
			ctx = context.WithValue(ctx, appKey{}, c.app)
		}
		if got, ok := d.Value(ctx); got != c.want || ok != (c.want != "") {
			t.Errorf("%s: got %q, %t; want %q", name, got, ok, c.want)
		}
	}
}

func TestDimensionsOfOneNameAreSeparate(t *testing.T) {
	if got, ok := keyspace.NewDimension("tenant", nil).Value(tenant.With(t.Context(), "42")); ok {
		t.Errorf("got %q from another dimension", got)
	}
}

func TestAMissingValueIsBlamedOnItsSource(t *testing.T) {
	nobody := func(context.Context) (string, bool) { return "", false }
	for want, opts := range map[string]*keyspace.DimensionOptions{"with With": nil, "its From found no": {From: nobody}} {
		b, err := keyspace.NewBuilder[int](schema(nil, dims(keyspace.NewDimension("user", opts))))
		if err != nil {
			t.Fatal(err)
		}
		if _, err = b.Append(t.Context(), nil, "1", 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestValuesStayOutOfErrorsAndPrintedContexts(t *testing.T) {
	plan := keyspace.NewDimension("plan", &keyspace.DimensionOptions{Allowed: []string{"free"}, Secret: true})
	b, err := keyspace.NewBuilder[int](schema(nil, dims(plan)))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(plan.With(token.With(t.Context(), "hunter2"), "hunter2"))
	defer cancel()
	_, err = b.Append(ctx, nil, "1", 1)
	if !errors.Is(err, keyspace.ErrMissingDimension) {
		t.Errorf("got %v, want ErrMissingDimension", err)
	}
	if text := fmt.Sprintf("%v %+v", err, ctx); strings.Contains(text, "hunter2") {
		t.Errorf("the secret is in %q", text)
	}
}
