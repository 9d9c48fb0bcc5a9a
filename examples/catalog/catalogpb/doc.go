// Package catalogpb is the catalogue's gRPC API, generated from catalog.proto by "make generate".
package catalogpb

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.76.0 generate
