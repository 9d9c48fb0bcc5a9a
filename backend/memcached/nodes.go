package memcached

import "github.com/lamina/lamina/backend"

var _ backend.Sharded = (*Backend)(nil)

// Nodes implements [backend.Sharded]. A node's name is its server's address.
func (b *Backend) Nodes() []string {
	names := make([]string, len(b.servers))
	for i, s := range b.servers {
		names[i] = s.addr
	}
	return names
}

// NodeOf implements [backend.Sharded].
func (b *Backend) NodeOf(key string) string { return b.serverOf(key).addr }
