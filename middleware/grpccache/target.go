package grpccache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
)

const credentialsRemedy = "put an Identity dimension in Scope or Vary, " +
	"or set Method.IgnoreCredentials if the reply is the same whoever calls"

var errCallCredentials = errors.New("the call has grpc.PerRPCCredentials, which no key can hold; " + credentialsRemedy)

// target returns where a client's call goes, and all that the server will see of it besides the request and the
// dimensions. What the canonical target leaves out follows as a digest, since it may hold secrets.
func (c *clientCall) target(ctx context.Context) (string, error) {
	target := c.cc.CanonicalTarget()
	conn := connectionOf(c.cc)
	var rest []byte
	if given := c.cc.Target(); !strings.HasSuffix(target, given) { // it has a user, a query or a relative path
		rest = fmt.Appendf(rest, "target %q\n", given)
		var credentials fieldkey.Credentials
		address, query, _ := strings.Cut(given, "?")
		credentials.AddQuery(query)
		if strings.Contains(address, "@") {
			credentials.AddPassword()
		}
		if credentials.NeedKey(c.secrets) {
			rest = c.secrets.Append(rest[:0], rest)
		}
	}
	if conn.authority != "" {
		rest = fmt.Appendf(rest, "authority %q\n", conn.authority)
	}
	skipCredentials := c.identified || c.method.opts.IgnoreCredentials
	if conn.credentials != "" && !skipCredentials {
		rest = fmt.Appendf(rest, "connection %s\n", conn.id)
		c.table.Warn(conn.credentials, credentialsRemedy)
	}
	for _, opt := range c.opts {
		switch o := opt.(type) {
		case grpc.AuthorityOverrideCallOption:
			rest = fmt.Appendf(rest, "authority %q\n", o.Authority)
		case grpc.PerRPCCredsCallOption:
			if o.Creds != nil && !skipCredentials {
				return "", errCallCredentials
			}
		}
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	for _, b := range c.sent {
		// A value outside Allowed counts as the Default here, but the server sees it as it is.
		d := ambient.Unwrap(b.dimension)
		values := md[b.key]
		if len(values) > 0 && values[0] != d.Default() && d.Settle(values[0]).Text == d.Default() {
			rest = fmt.Appendf(rest, "dimension %s %q\n", d.Name, values[0])
		}
	}
	return withDigest(target, c.sentFields.Append(rest, md, skipCredentials)), nil
}

// incomingKey is the name by which Config.UnkeyedContextValues lists the incoming metadata.
const incomingKey = "google.golang.org/grpc/metadata.mdIncomingKey"

// target returns what stands for a server in a key. Where a read of the metadata would not keep a reply
// from being stored, it holds the metadata. An identity stands for the credentials, but for nothing else:
// one user may ask for several tenants.
func (c *serverCall) target(ctx context.Context) string {
	excused := c.identityFromMetadata || c.table.Lists(incomingKey)
	if !excused && !fieldkey.Identified(ctx, c.serverDims) {
		return serverTarget
	}
	md, _ := metadata.FromIncomingContext(ctx)
	if !excused {
		// A plain call keeps the plain target, under which the status page looks for its reply.
		delete(md, ":authority")
		delete(md, "content-type")
		delete(md, StatusKey)
		for _, d := range c.serverDims {
			delete(md, ambient.From(ctx).BoundFrom(d))
		}
	}
	return withDigest(serverTarget, c.receivedFields.Append(nil, md, !excused))
}

// credentialsPart returns the part of the incoming metadata that an identity keeps out of the key.
func (m *method) credentialsPart() *ambient.Part {
	return &ambient.Part{Name: "credentials", Of: m.credentialsIn}
}

// credentialsIn returns the credentials in the context's value under incomingKey, or nil if there are none.
func (m *method) credentialsIn(value any) any {
	md, ok := value.(metadata.MD)
	if !ok {
		return value // grpc-go does not promise the type, and all of it is as safe as a part
	}
	if credentials := m.receivedFields.Credentials(md); credentials != nil {
		return credentials
	}
	return nil
}

func withDigest(target string, rest []byte) string {
	if rest == nil {
		return target
	}
	sum := sha256.Sum256(rest)
	return fmt.Sprintf("%s+%x", target, sum[:16])
}

// readsMetadata reports whether the From function of d looks at the incoming metadata.
func readsMetadata(d *keyspace.Dimension) (reads bool) {
	defer func() { _ = recover() }() // From may insist on a value of its own
	d.Value(probe{metadata.NewIncomingContext(context.Background(), metadata.MD{}), &reads})
	return reads
}

// A probe is a context that notes whether any of its values is asked for.
type probe struct {
	context.Context
	read *bool
}

func (p probe) Value(key any) any {
	value := p.Context.Value(key)
	*p.read = *p.read || value != nil
	return value
}
