// Package libraries holds the tests that need other people's libraries: uuid, decimal, rapid and the OpenTelemetry SDK.
// It is a module of its own, to keep those out of lamina's dependencies.
package libraries
