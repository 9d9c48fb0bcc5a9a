//go:build race

package cache_test

// raceDivisor shrinks the largest cases, which the race detector makes too slow.
const raceDivisor = 20
