// Package faults holds the tests of a whole cache under faults. It has no code of its own.
//
// There are three kinds, all through the public API. Simulated tests wrap the memory backend and
// run under testing/synctest, where time is exact. Server tests disturb real servers. The fault
// test runs a seeded workload on several instances while it disturbs their servers, and a checker
// looks for broken promises in the recorded history.
//
//	go test ./test/faults -run TestFaults -seed 7
//	go test ./test/faults -run TestFaultsSimulated -seeds 100
//	go test ./test/faults -run TestSoak -timeout 20m -v -soak 10m
//
// A seed fixes the choices of the workload and the order of the faults, but not the scheduling.
package faults
