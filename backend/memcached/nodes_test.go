package memcached

import (
	"errors"
	"slices"
	"testing"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

func TestOnlyTheKeysOfTheNodeThatPingNamesFail(t *testing.T) {
	live, dead := testserver.Memcached(t), testserver.Memcached(t)
	b := open(t, live.URL()+","+dead.Addr(), nil)
	dead.Stop()
	err := b.Ping(t.Context())
	if failed, _ := errors.AsType[backend.NodeErrors](err); len(failed) != 1 || failed[dead.Addr()] == nil {
		t.Fatalf("Ping gave %v; want an error for %s alone", err, dead.Addr())
	}
	ops := batchOf(backend.Get, 100)
	b.Do(t.Context(), ops)
	for _, op := range ops {
		if node := b.NodeOf(op.Key); !slices.Contains(b.Nodes(), node) || (op.Err != nil) != (node == dead.Addr()) {
			t.Errorf("key %s is on %s, and gave %v", op.Key, node, op.Err)
		}
	}
}
