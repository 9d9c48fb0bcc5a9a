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
)

const credentialsRemedy = "put an Identity dimension in Scope or Vary, " +
	"or set Method.IgnoreCredentials if the reply is the same whoever calls"

var errCallCredentials = errors.New("the call has grpc.PerRPCCredentials, which no key can hold; " + credentialsRemedy)

// target returns where a client's call goes, and all that the server will see of it besides the request and the
// dimensions. What the canonical target leaves out follows as a digest, since it may hold secrets.
func (c *clientCall) target(ctx context.Context) (string, error) {
	target, conn := c.cc.CanonicalTarget(), connectionOf(c.cc)
	var rest []byte
	if given := c.cc.Target(); !strings.HasSuffix(target, given) { // it has a user, a query or a relative path
		rest = fmt.Appendf(rest, "target %q\n", given)
	}
	if conn.authority != "" {
		rest = fmt.Appendf(rest, "authority %q\n", conn.authority)
	}
	if conn.credentials != "" && !c.fields.SkipCredentials {
		rest = fmt.Appendf(rest, "connection %s\n", conn.id)
		c.connectionLog.Do(func() {
			c.fields.Log.Info("cache: a connection shares no replies with others, or with other instances",
				"has", conn.credentials, "remedy", credentialsRemedy)
		})
	}
	for _, opt := range c.opts {
		switch o := opt.(type) {
		case grpc.AuthorityOverrideCallOption:
			rest = fmt.Appendf(rest, "authority %q\n", o.Authority)
		case grpc.PerRPCCredsCallOption:
			if o.Creds != nil && !c.fields.SkipCredentials {
				return "", errCallCredentials
			}
		}
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	for _, b := range c.sent {
		// A value outside Allowed counts as the Default here, but the server sees it as it is.
		d, values := ambient.Unwrap(b.dimension), md[b.key]
		if len(values) > 0 && values[0] != d.Default() && d.Settle(values[0]).Text == d.Default() {
			rest = fmt.Appendf(rest, "dimension %s %q\n", d.Name, values[0])
		}
	}
	rest = c.fields.Append(rest, md)
	if rest == nil {
		return target, nil
	}
	sum := sha256.Sum256(rest)
	return fmt.Sprintf("%s+%x", target, sum[:16]), nil
}
