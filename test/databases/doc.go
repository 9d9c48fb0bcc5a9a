// Package databases tests and measures package sqlwatch against real PostgreSQL and SQLite.
// It is a module of its own, to keep their drivers out of lamina's dependencies.
package databases
