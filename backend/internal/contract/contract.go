// Package contract holds the parts of the contract of [backend.Backend] that its implementations share.
package contract

import (
	"fmt"

	"github.com/lamina/lamina/backend"
)

// IsRead reports whether op reads a value.
func IsRead(op *backend.Op) bool { return op.Kind == backend.Get || op.Kind == backend.Watch }

// Reset clears the results of an earlier use of op, and gives it err, which may be nil.
func Reset(op *backend.Op, err error) {
	op.Err, op.OK, op.Watched = err, false, false
	op.Node = ""
	if IsRead(op) {
		op.Value = nil
	} else if op.Kind == backend.Remaining {
		op.TTL = 0
	}
}

// Check refuses an operation that is outside the contract, so that it cannot fail its batch.
func Check(op *backend.Op) error {
	switch {
	case op.Kind < backend.Get || op.Kind > backend.Delete:
		return fmt.Errorf("%w: unknown kind of operation %d", backend.ErrRefused, op.Kind)
	case op.TTL <= 0 && (op.Kind == backend.Set || op.Kind == backend.Add || op.Kind == backend.Extend):
		return fmt.Errorf("%w: the TTL is %v but must be positive", backend.ErrRefused, op.TTL)
	}
	return nil
}

// ByNode makes the error of a Ping from the result for each node.
func ByNode(nodes []string, errs []error) error {
	failed := backend.NodeErrors{}
	for i, err := range errs {
		if err != nil {
			failed[nodes[i]] = err
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return failed
}
