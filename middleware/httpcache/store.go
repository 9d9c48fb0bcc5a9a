package httpcache

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A store is what a Middleware and a Transport have in common: options, and a table of responses.
type store struct {
	opts     Options
	outbound bool // it belongs to a Transport
	table    *engine.Table[page, *response]
	variant  *keyspace.Dimension // tells apart the entries of one page

	// trusted says that a response cannot reach the wrong user: it is the same for all, or the key says who asks.
	trusted bool

	dimensions           []*ambient.Dimension // those of Scope and Vary
	credentials, unkeyed fieldname.List
	secrets              instance.Secrets

	inFlight   budget
	unfillable local.RecentKeys // pages whose whole response was fetched after a partial one, and could not be stored
}

type (
	load        = engine.Load[*response]
	readRequest = engine.Request[page, *response]
	readResult  = engine.Result[*response]
)

// define checks the options, and adds the table to c.
func (s *store) define(c *cache.Cache) error {
	if c == nil {
		return errors.New("the Cache is nil")
	}
	o := &s.opts
	core := instance.Of(c)
	if err := o.validate(core.LocalBytes); err != nil {
		return err
	}
	if err := s.readHeaderLists(); err != nil {
		return err
	}
	s.inFlight.limit = o.MaxBytesInFlight
	s.unfillable = local.NewRecentKeys(unfillablePages)
	s.variant = ambient.AsOwn(keyspace.NewDimension("http.variant", &keyspace.DimensionOptions{Default: "0"}), 1)
	s.dimensions = ambient.UnwrapAll(slices.Concat(o.Scope, o.Vary))
	s.trusted = o.Public || ambient.HasIdentity(s.dimensions)
	plan, err := codec.For[stored](codec.Msgpack{})
	if err != nil {
		return err
	}
	def := engine.Definition[page, *response]{
		Policy: instance.Policy{
			Keyed: func(name string) bool { return !s.outbound && ambient.IsRouteKey(name) },
			Kind:  "http", Name: o.Name, Version: o.Version, VersionNote: o.VersionNote, Codec: codec.Msgpack{}.Name(),
			Scope: o.Scope, Vary: append(o.Vary, s.variant), TTL: o.TTL,
			StaleWhileRevalidate: o.StaleWhileRevalidate, StaleIfError: o.StaleIfError,
			LoadTimeout: o.LoadTimeout, MaxConcurrentLoads: o.MaxConcurrentLoads,
			StoreOnSecondUse: o.StoreOnSecondUse, MaxNewKeysPerSecond: o.MaxNewKeysPerSecond,
			AlwaysCheck: o.AlwaysCheck, Shared: true,
		},
		Coder: coder{s, plan},
	}
	if !o.NoVerify {
		def.Diff, def.CanCompare = diff, canCompare
	}
	s.table, err = engine.Define(core, def)
	if err != nil {
		return err
	}
	s.secrets = s.table.NewSecrets()
	s.table.SetNaming(s.naming())
	return nil
}

func (s *store) readHeaderLists() (err error) {
	s.credentials, err = fieldname.NewList(s.opts.CredentialHeaders)
	if err != nil {
		return fmt.Errorf("field CredentialHeaders: %w", err)
	}
	s.unkeyed, err = fieldname.NewList(s.opts.UnkeyedHeaders)
	if err != nil {
		return fmt.Errorf("field UnkeyedHeaders: %w", err)
	}
	if s.unkeyed.HasExactly("Authorization") || s.unkeyed.HasExactly("Cookie") {
		return errors.New("field UnkeyedHeaders may not hold Authorization or Cookie; see Public and IgnoreCookies")
	}
	return nil
}

// wrap puts the store's kind and name before err.
func (s *store) wrap(err error) error {
	kind := "middleware"
	if s.outbound {
		kind = "transport"
	}
	return fmt.Errorf("httpcache: %s %q: %w", kind, s.opts.Name, err)
}

func (s *store) invalidate(ctx context.Context, urls []string) error {
	var pages []page
	var bad error
	for i, text := range urls {
		u, ok := parseAbsolute(text)
		if !ok {
			bad = s.wrap(fmt.Errorf("Invalidate: urls[%d] is not an absolute URL, such as https://example.com/items", i))
			continue
		}
		pages = s.appendPurged(pages, u.Host, u)
	}
	return instance.WithFailure(s.table.Invalidate(ctx, pages...), bad)
}

// parseAbsolute reads an http or https URL as a person writes it.
func parseAbsolute(text string) (u *url.URL, ok bool) {
	u, err := url.Parse(strings.TrimSpace(text))
	return u, err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}
