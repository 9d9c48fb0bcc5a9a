// Package browser drives the catalogue example's status page in headless Chromium. It is a module
// of its own, so that the browser's driver stays out of other builds.
package browser
