package grpccache

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A method is a cached method. Servers and clients share its table, so that one invalidation reaches both.
type method struct {
	name     string
	opts     Method // with its defaults filled in
	in, out  protoreflect.MessageType
	streams  bool
	holdsAny bool // the request's type can contain an Any
	ignored  []fieldPath
	omitted  []string
	table    *engine.Table[record, *reply]

	// The dimensions that may say who is calling, on each side; nil if an identity comes from the metadata there.
	serverDims, clientDims []*ambient.Dimension

	sent           bindings          // the outgoing bindings of its dimensions
	sentFields     fieldkey.Selector // the rest of the outgoing metadata that is in a client's key
	receivedFields fieldkey.Selector // the incoming metadata that is in a server's key, if any is
	secrets        instance.Secrets
	credentials    *ambient.Part // those of the incoming metadata, which a key with an identity lacks

	// identityFromMetadata says that an identity's From reads the incoming metadata. That excuses every
	// other read of it, so the cache no longer sees what else a handler uses.
	identityFromMetadata bool
}

type (
	load    = engine.Load[*reply]
	request = engine.Request[record, *reply]
)

func newMethod(core *instance.Core, name string, opts Method, incoming, outgoing bindings) (*method, error) {
	desc, err := describe(name)
	if err != nil {
		return nil, err
	}
	if err := opts.check(); err != nil {
		return nil, err
	}
	m := &method{
		name: name, opts: opts, streams: desc.IsStreamingServer(), in: typeOf(desc.Input()), out: typeOf(desc.Output()),
	}
	m.holdsAny = mayHoldAny(desc.Input(), make(map[protoreflect.FullName]bool))
	m.opts.MaxResponseBytes = cmp.Or(opts.MaxResponseBytes, defaultMaxResponseBytes)
	m.opts.LoadTimeout = cmp.Or(opts.LoadTimeout, defaultLoadTimeout)
	if m.streams {
		if opts.OutliveCaller {
			return nil, errors.New("field OutliveCaller is for unary methods: a stream cannot go on without its caller")
		}
		m.opts.LoadTimeout = cmp.Or(opts.LoadTimeout, defaultStreamWait)
	}
	for _, text := range opts.IgnoreFields {
		path, err := parsePath(desc.Input(), text)
		if err != nil {
			return nil, fmt.Errorf("field IgnoreFields: %w", err)
		}
		m.ignored = append(m.ignored, path)
	}
	for _, text := range opts.OmitMetadata {
		key := metadataKey(text)
		if err := checkMetadataKey(key); err != nil {
			return nil, fmt.Errorf("field OmitMetadata: %w", err)
		}
		m.omitted = append(m.omitted, key)
	}
	unkeyed, err := fieldname.NewList(opts.UnkeyedMetadata)
	if err != nil {
		return nil, fmt.Errorf("field UnkeyedMetadata: %w", err)
	}
	m.sentFields.Unkeyed, m.receivedFields.Unkeyed = unkeyed, unkeyed
	// The table is not told NotFoundTTL: a status has a message and details, so it is stored as a reply.
	def := engine.Definition[record, *reply]{
		Coder: coder{m},
		Policy: instance.Policy{
			Kind: "grpc", Name: entityName(desc.FullName()), OtherName: name, Codec: "grpc", Shared: true,
			Version: opts.Version, VersionNote: opts.VersionNote,
			Scope: slices.Clone(opts.Scope), Vary: append(slices.Clone(opts.Vary), requestDimension, targetDimension),
			TTL: opts.TTL, StaleWhileRevalidate: opts.StaleWhileRevalidate, StaleIfError: opts.StaleIfError,
			LoadTimeout: m.opts.LoadTimeout, MaxConcurrentLoads: opts.MaxConcurrentLoads,
			StoreOnSecondUse: opts.StoreOnSecondUse, MaxNewKeysPerSecond: opts.MaxNewKeysPerSecond,
			AlwaysCheck: opts.AlwaysCheck,
		},
	}
	if !opts.NoVerify {
		def.Diff = m.diff
	}
	m.table, err = engine.Define(core, def)
	if err != nil {
		return nil, err
	}
	m.table.SetNaming(m.naming())
	m.planKeys(incoming, outgoing)
	return m, nil
}

// planKeys settles what a key holds of a call's metadata, and whether it can say who is calling.
func (m *method) planKeys(incoming, outgoing bindings) {
	dims := slices.Concat(m.opts.Scope, m.opts.Vary)
	for _, b := range outgoing {
		if slices.Contains(dims, b.dimension) {
			m.sent = append(m.sent, b)
			m.sentFields.Bound = append(m.sentFields.Bound, b.key)
		}
	}
	m.secrets = m.table.NewSecrets()
	for _, fields := range []*fieldkey.Selector{&m.sentFields, &m.receivedFields} {
		fields.Option = "Method.UnkeyedMetadata"
		fields.Warn = m.table.Warn
		fields.Secrets = m.secrets
	}
	m.credentials = m.credentialsPart()
	m.serverDims, m.clientDims = ambient.UnwrapAll(dims), ambient.UnwrapAll(dims)
	for _, d := range dims {
		if !ambient.Unwrap(d).Identity {
			continue
		}
		fromMetadata := readsMetadata(d)
		m.identityFromMetadata = m.identityFromMetadata || fromMetadata
		// A caller who only claims an identity would have the same key as one who has proved it.
		if fromMetadata || incoming.has(d) {
			m.serverDims = nil
		}
		if fromMetadata || outgoing.has(d) {
			m.clientDims = nil
		}
	}
}

// check covers what the engine does not.
func (m *Method) check() error {
	const limit = grammar.MaxDimensions - ownDimensions
	dims := slices.Concat(m.Scope, m.Vary)
	switch {
	case m.TTL == 0:
		return errors.New("field TTL is required")
	case m.MaxResponseBytes < 0:
		return fmt.Errorf("field MaxResponseBytes is %d; it may not be negative", m.MaxResponseBytes)
	case !m.Public && !ambient.HasIdentity(ambient.UnwrapAll(dims)):
		return errors.New("one caller's reply would reach another; " +
			"put an Identity dimension in Scope or Vary, or set Public if the reply is the same whoever asks")
	case len(dims) > limit:
		return fmt.Errorf("fields Scope and Vary hold %d dimensions; the limit is %d", len(dims), limit)
	}
	return instance.CheckDuration("NotFoundTTL", m.NotFoundTTL)
}

// describe finds a method that can be cached.
func describe(name string) (protoreflect.MethodDescriptor, error) {
	serviceName, methodName, ok := strings.Cut(name[1:], "/")
	if !ok {
		return nil, errors.New(`a name has the form "/package.Service/Method"; use the generated FullMethodName constant`)
	}
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(serviceName))
	service, ok := found.(protoreflect.ServiceDescriptor)
	if !ok {
		return nil, fmt.Errorf(
			"service %q is not in the protobuf registry; check the name, and import its generated package", serviceName)
	}
	desc := service.Methods().ByName(protoreflect.Name(methodName))
	switch {
	case desc == nil:
		return nil, fmt.Errorf("it is not in the protobuf registry: service %s has no method %q", serviceName, methodName)
	case desc.IsStreamingClient():
		return nil, errors.New("it streams from the client, so it has no one request to make a key of; leave it out")
	default:
		return desc, nil
	}
}

// typeOf returns the generated type of a message, or a dynamic one if only its file is registered.
func typeOf(desc protoreflect.MessageDescriptor) protoreflect.MessageType {
	if t, err := protoregistry.GlobalTypes.FindMessageByName(desc.FullName()); err == nil {
		return t
	}
	return dynamicpb.NewMessageType(desc)
}

// entityName returns a method's name in keys and metrics. A long one keeps its end, which says most.
func entityName(name protoreflect.FullName) string {
	if len(name) <= grammar.MaxPart {
		return string(name)
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("-%x", sum[:6])
	return string(name[len(name)-grammar.MaxPart+len(suffix):]) + suffix
}
