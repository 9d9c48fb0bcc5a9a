// Package differential compares what is cached through a watcher's handle with what the database says, for
// generated schemas, queries and writes.
//
//	go test .                                   # the short form
//	go test -run Postgres -reads 1000000 .      # the long form
//	go test -run Postgres -seed 7 -v .          # from another seed, such as that of a failure
//	go test -run Weakened -weaken . -v .        # shows that the test fails without each rule of the analysis
package differential
