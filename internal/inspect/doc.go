// Package inspect lets an operator name a record in text, and says what the tiers hold for it and
// whether a reader would take that. The status page and the tool share it. Apart from the
// invalidations that an operator asks for, it writes nothing, loads nothing and counts nothing.
//
//	catalog.go  a cache's entities; table.go is one of them, and naming.go how its records are typed
//	record.go   a record that was read, and its name
//	explain.go  both tiers' entries for a record; stored.go reads the backend's, and holding.go is the verdict
//	blame.go    which generation an entry was lost to; updates.go says which columns are behind that
//	text.go     users' text, made fit to show; sql.go does that for a statement
package inspect
