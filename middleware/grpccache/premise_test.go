package grpccache

import (
	"context"
	"fmt"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/internal/ambient"
)

// A keySpy notes the key that it was last asked for.
type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return s.Context.Value(key)
}

// Entries in the backend hold this name and digest.
func TestStoredCredentialsPremise(t *testing.T) {
	md := metadata.Pairs("authorization", "Bearer 1", "x-request-id", "1", "x-tenant", "acme")
	ctx := &keySpy{Context: metadata.NewIncomingContext(t.Context(), md)}
	metadata.FromIncomingContext(ctx)
	keys := ambient.Keys{Listed: func(string) bool { return false }}
	k := keys.MeetPart(ctx.key, new(method).credentialsPart())
	p, err := k.Found(ctx, nil, k.Select(ctx.Value(ctx.key)))
	const want = "google.golang.org/grpc/metadata.mdIncomingKey(credentials) 085251d8f0fd71e9b459d7776e67e4a2"
	if got := fmt.Sprintf("%s %x", k.Name, p.Digest); got != want || err != nil || !p.Secret {
		t.Errorf("got %s, secret %t, %v; want %s", got, p.Secret, err, want)
	}
}
