package cachetest

import "github.com/lamina/lamina/cache"

// CompareManifest is CheckManifest without a file.
var CompareManifest = compareManifest

// Manifest returns the text that CheckManifest would write.
func Manifest(c *cache.Cache) string { return describe(c).String() }
