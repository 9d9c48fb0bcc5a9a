// Package frameworks tests the cache inside gin, echo and fiber, and under a dataloader.
// It is a module of its own, to keep those out of lamina's dependencies.
//
//	go test -run TestReadsNeverCross -reads 1000000 -v
package frameworks
