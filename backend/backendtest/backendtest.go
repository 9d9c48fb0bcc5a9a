// Package backendtest checks an implementation of [backend.Backend] against its contract.
//
// Call [Run] from a test, or [Check] from anywhere. The checks write keys that start with
// "backendtest:" and delete them afterwards. They allow for a store that counts whole seconds or
// cannot tell a key's remaining time. A [backend.Pusher] has its announcements checked too.
//
// Round trips are not counted: they decide a backend's speed, not whether it is correct.
package backendtest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/lamina/lamina/backend"
)

// Options describe the store, and let the checks disturb it.
// A check that needs a function that is nil is skipped.
type Options struct {
	// Stall keeps the server's replies from arriving, on old and new connections, until resume is called.
	Stall func() (resume func())

	// Disconnect closes every connection to the server, from outside the backend.
	Disconnect func()

	// Flush empties the store.
	Flush func()

	// PutWrongType stores something other than bytes, such as a list, under key.
	PutWrongType func(key string)

	// OpenUnauthorized opens a backend whose credentials the server rejects.
	OpenUnauthorized func() (backend.Backend, error)

	// CannotPush says that the backend is a Pusher but this server does not announce changes.
	// Otherwise a Pusher must watch every key that it finds.
	CannotPush bool
}

// Run runs each check as a subtest. Each call of open returns a new backend on the same store.
// opts may be nil.
func Run(t *testing.T, open func() (backend.Backend, error), opts *Options) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			skipped, err := c.run(open, opts)
			if err != nil {
				t.Fatal(err)
			}
			if skipped != "" {
				t.Skip(skipped)
			}
		})
	}
}

// Check is [Run] without a test. It returns the joined failures, each named for its check.
func Check(open func() (backend.Backend, error), opts *Options) error {
	var failures []error
	for _, c := range checks {
		if _, err := c.run(open, opts); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
		}
	}
	return errors.Join(failures...)
}

type check struct {
	name string
	body func(*trial)
}

var checks = slices.Concat(opChecks, expiryChecks, faultChecks, pushChecks)
