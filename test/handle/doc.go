// Package handle tests a watcher's database handle, and the cache of its results, with real drivers and databases.
package handle
