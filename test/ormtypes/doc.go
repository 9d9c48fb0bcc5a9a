// Package ormtypes takes the value types of real libraries through every tier of a cache.
// It is a module of its own, to keep those libraries out of lamina's dependencies.
package ormtypes
