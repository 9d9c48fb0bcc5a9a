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

// byNode makes the error of a Ping from the result for each server.
func (b *Backend) byNode(errs []error) error {
	failed := backend.NodeErrors{}
	for i, err := range errs {
		if err != nil {
			failed[b.servers[i].addr] = err
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return failed
}
