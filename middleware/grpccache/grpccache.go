package grpccache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
)

// Interceptors cache the methods of one [Options]. They are safe for concurrent use, and may serve
// any number of servers and connections.
type Interceptors struct {
	methods            map[string]*method // by full name
	incoming, outgoing bindings
}

// New defines the methods on c. It refuses a method that is neither Public nor has an Identity
// dimension, one that is not in the protobuf registry, and one that streams from the client.
func New(c *cache.Cache, opts Options) (*Interceptors, error) {
	if c == nil {
		return nil, errors.New("grpccache: the cache is nil")
	}
	i := &Interceptors{methods: make(map[string]*method, len(opts.Methods))}
	for n, b := range opts.Bind {
		side := &i.incoming
		if b.outgoing {
			side = &i.outgoing
		}
		if err := side.add(b); err != nil {
			return nil, fmt.Errorf("grpccache: field Bind[%d]: %w", n, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Methods)) {
		m, err := newMethod(instance.Of(c), fullName(name), opts.Methods[name], i.incoming, i.outgoing)
		if err != nil {
			for _, defined := range i.methods {
				defined.table.Undefine()
			}
			return nil, fmt.Errorf("grpccache: method %q: %w", name, err)
		}
		i.methods[m.name] = m
	}
	return i, nil
}

// fullName returns a method's name as gRPC gives it to an interceptor.
func fullName(name string) string {
	return "/" + strings.TrimPrefix(strings.TrimSpace(name), "/")
}

// Invalidate drops the replies to the requests, in all their variants and versions, for servers
// and every client target, and everything built from them. It needs only the method's scopes from
// ctx, and goes ahead if ctx is cancelled. A bad request is an error, and the others still go.
//
// Tags and scopes are invalidated through the [cache.Cache].
func (i *Interceptors) Invalidate(ctx context.Context, method string, requests ...proto.Message) error {
	m, err := i.find(method)
	if err != nil {
		return err
	}
	var errs []error
	records := make([]record, 0, len(requests))
	for n, req := range requests {
		if k, err := m.keyOf(req); err != nil {
			errs = append(errs, fmt.Errorf("grpccache: method %q: requests[%d]: %w", method, n, err))
		} else {
			records = append(records, k.record)
		}
	}
	return instance.WithFailure(m.table.Invalidate(ctx, records...), errors.Join(errs...))
}

// InvalidateAll drops all the method's replies, in every scope, and everything built from them.
func (i *Interceptors) InvalidateAll(ctx context.Context, method string) error {
	m, err := i.find(method)
	if err != nil {
		return err
	}
	return m.table.InvalidateAll(ctx)
}

func (i *Interceptors) find(name string) (*method, error) {
	m := i.methods[fullName(name)]
	if m == nil {
		return nil, fmt.Errorf("grpccache: method %q is not in Options.Methods, which has %q",
			name, slices.Sorted(maps.Keys(i.methods)))
	}
	return m, nil
}
