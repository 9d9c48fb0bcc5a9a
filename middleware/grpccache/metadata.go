package grpccache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/keyspace"
)

const (
	// StatusKey is the trailer entry in which a server says how it answered a cached method: "hit",
	// "miss", "stale" or "bypass". A call that shared the result of another is a hit.
	//
	// A caller asks for a bypass by sending "bypass" under this key. Its own client interceptor
	// always obeys, and a server does under [Method.AllowBypass].
	StatusKey = "lamina-cache"

	// ClientStatusKey is the trailer entry in which the client interceptor says the same of itself.
	ClientStatusKey = "lamina-client-cache"
)

const (
	statusHit    = "hit"
	statusMiss   = "miss"
	statusStale  = "stale"
	statusBypass = "bypass"
)

func statusOf(source engine.Source) string {
	switch source {
	case engine.Local, engine.Remote, engine.Joined:
		return statusHit
	case engine.Stale:
		return statusStale
	case engine.Bypassed:
		return statusBypass
	default:
		return statusMiss
	}
}

// withStatus returns a copy of trailer with a status entry.
func withStatus(trailer metadata.MD, key, status string) metadata.MD {
	md := trailer.Copy()
	md[key] = []string{status}
	return md
}

// A metadataSource gives the values of one key, incoming or outgoing.
type metadataSource func(ctx context.Context, key string) []string

func (from metadataSource) asksBypass(ctx context.Context) bool {
	return slices.ContainsFunc(from(ctx, StatusKey), func(v string) bool {
		return strings.EqualFold(strings.TrimSpace(v), statusBypass)
	})
}

// shareable returns a copy of md without the entries that belong to one call.
func (m *method) shareable(md metadata.MD) metadata.MD {
	shared := make(metadata.MD, len(md))
	for key, values := range md {
		key = strings.ToLower(key)
		switch key {
		case StatusKey, ClientStatusKey, "authorization", "set-cookie":
		default:
			if !slices.Contains(m.omitted, key) {
				shared.Append(key, values...)
			}
		}
	}
	return shared
}

func metadataKey(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func checkMetadataKey(key string) error {
	// The colon admits ":authority".
	name := strings.TrimPrefix(key, ":")
	if name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return fmt.Errorf("%q is not a metadata key, which holds ASCII letters, digits, '-', '_' and '.'", key)
	}
	return nil
}

// A Binding sets a dimension from a call's metadata. Put it in [Options.Bind].
//
// A call that repeats the key with different values has none, and bypasses the cache.
type Binding struct {
	dimension *keyspace.Dimension
	key       string
	outgoing  bool
}

// BindIncoming sets d from the metadata that a server receives, and leaves the context as it is for
// a call without the value. The caller chooses the value, so it never replaces one that code has
// set, as authentication does, unless d has a Default.
func BindIncoming(d *keyspace.Dimension, key string) Binding {
	return Binding{dimension: d, key: metadataKey(key)}
}

// BindOutgoing sets d from the metadata that a client sends. For a call without the value it hides
// the one in the context: the server never sees that, so a reply must not be stored under it.
//
// A loader that makes such a call needs d in its own key, or must set d with [keyspace.Dimension.With]
// as well as in the metadata. Otherwise its result is not stored.
func BindOutgoing(d *keyspace.Dimension, key string) Binding {
	return Binding{dimension: d, key: metadataKey(key), outgoing: true}
}

// bindings are all incoming or all outgoing.
type bindings []Binding

func (bs *bindings) add(b Binding) error {
	if b.dimension == nil {
		return errors.New("it has no dimension; give one to BindIncoming or BindOutgoing")
	}
	if bs.has(b.dimension) {
		return fmt.Errorf("dimension %q is bound already, and only one value could be in the key", b.dimension.Name())
	}
	*bs = append(*bs, b)
	return checkMetadataKey(b.key)
}

func (bs bindings) has(d *keyspace.Dimension) bool {
	return slices.ContainsFunc(bs, func(b Binding) bool { return b.dimension == d })
}

// apply sets the dimensions. With an error the context is good for the call, but not for a key.
func (bs bindings) apply(ctx context.Context, from metadataSource) (_ context.Context, err error) {
	bound := ctx
	for _, b := range bs {
		d := ambient.Unwrap(b.dimension)
		values := slices.Compact(from(ctx, b.key))
		var value string
		if len(values) == 1 {
			value = values[0]
		}
		if b.outgoing {
			bound = ambient.Select(bound, d, value)
		} else if value != "" || len(values) > 1 {
			bound = ambient.Bind(bound, d, value, b.key)
		}
		if len(values) > 1 && (b.outgoing || ambient.From(bound).BoundFrom(d) != "") {
			err = fmt.Errorf("metadata %q has several values, and dimension %q takes one", b.key, d.Name)
		}
	}
	return bound, err
}
