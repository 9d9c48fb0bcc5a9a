//go:build !race

package cache_test

const raceDivisor = 1
