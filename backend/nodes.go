package backend

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// A Sharded is a Backend that spreads its keys over nodes, which fail separately. While one node
// is down, a cache goes on using the others. Without this interface, a backend is one node.
type Sharded interface {
	Backend

	// Nodes names the nodes that hold keys now. It does no I/O, and is empty until they are known.
	Nodes() []string

	// NodeOf names the node that holds key. It does no I/O.
	NodeOf(key string) string
}

// NodeErrors is what a [Sharded] backend's Ping returns when it can tell which nodes failed. It
// maps their names to the causes. For all the other nodes, the Ping counts as having returned nil.
type NodeErrors map[string]error

// Error implements error.
func (e NodeErrors) Error() string {
	if err := errors.Join(e.Unwrap()...); err != nil {
		return err.Error()
	}
	return "backend: no node failed"
}

// Unwrap returns the causes, in the order of the nodes' names.
func (e NodeErrors) Unwrap() []error {
	causes := make([]error, 0, len(e))
	for _, node := range slices.Sorted(maps.Keys(e)) {
		causes = append(causes, e[node])
	}
	return causes
}

// A Replicated is a Backend whose nodes can lose writes that they have acknowledged, by failing
// over to a replica or by starting from a snapshot. A cache uses it to notice that, and to send
// its deletes again.
//
// If an operation runs on another node than NodeOf gave, as while keys move, Do sets its Node.
type Replicated interface {
	Sharded

	// Epoch is a number that grows whenever a key may be about to reach another server process:
	// before a new connection carries an operation, and before NodeOf changes an answer. It does no I/O.
	Epoch() uint64

	// Primary asks the server that now stands for a node about itself. A server that answers but
	// will not say who it is gives an Anonymous result, and no error.
	Primary(ctx context.Context, node string) (Primary, error)
}

// A Primary describes the server that takes a node's writes.
//
// A stream is the sequence of writes that a primary passes to its replicas, and an offset is a
// position in it. A promoted replica starts a new stream, at the offset that it had reached.
type Primary struct {
	// Process differs for each start of each server.
	Process string

	// Anonymous says that the server gave no account of itself. Process then differs for each
	// connection, and the other fields are zero.
	Anonymous bool

	// Restored says that the process may have read its data from a disk or from another server.
	Restored bool

	// Stream names the server's stream, and Offset is its end.
	Stream string
	Offset int64

	// Parent names the stream that the process followed as a replica, and ParentOffset is how far
	// it got. Parent is empty unless the process was promoted.
	Parent       string
	ParentOffset int64

	// Followed says that a replica may exist: one is connected, or was not long ago.
	Followed bool

	// Replicas is the number of connected replicas. Each has confirmed the stream up to Confirmed.
	Replicas  int
	Confirmed int64

	// Fullness is the share of its memory limit that the server uses. It is 0 if the server has no
	// limit, or never evicts a key.
	Fullness float64
}
