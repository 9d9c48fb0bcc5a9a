package remote

import (
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/backend"
)

// identityTTL is how long the backend keeps its identity after it was last asked for.
const identityTTL = 7 * 24 * time.Hour

// Identity returns a text by which two instances can tell whether they share a backend. If the backend has none,
// it takes the proposal. So does a cache without a backend, which shares nothing.
func (l *Link) Identity(ctx context.Context, proposal string) (string, error) {
	if l.cfg.Backend == nil {
		return proposal, nil
	}
	key := string(l.cfg.Service) + ":lease:backend0"
	ops := []backend.Op{
		{Kind: backend.Add, Key: key, Value: []byte(proposal), TTL: identityTTL},
		{Kind: backend.Extend, Key: key, TTL: identityTTL},
		{Kind: backend.Get, Key: key},
	}
	if err := l.call(ctx, ops, l.cfg.Timeout); err != nil {
		return "", err
	}
	if !ops[2].OK {
		return "", errors.Join(errors.New("the backend does not keep its identity"), ops[0].Err, ops[2].Err)
	}
	return string(ops[2].Value), nil
}
