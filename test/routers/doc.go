// Package routers tests the HTTP middleware in other people's routers and beside a gzip wrapper.
// It is a module of its own, to keep those out of lamina's dependencies.
package routers
