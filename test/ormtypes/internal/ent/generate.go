// Package ent is what ent generates from package schema.
package ent

//go:generate go run -mod=mod entc.go
//go:generate go mod tidy
