//go:build ignore

// This program generates package ent, less the parts that the tests do not use.
package main

import (
	"log"
	"os"

	"entgo.io/ent/entc"
	"entgo.io/ent/entc/gen"
)

func main() {
	storage, err := gen.NewStorage("sql")
	if err != nil {
		log.Fatal(err)
	}
	storage.SchemaMode &^= gen.Migrate // migrations would bring in a dozen more modules
	if err := entc.Generate("./schema", &gen.Config{Storage: storage}); err != nil {
		log.Fatal(err)
	}
	for _, dir := range []string{"enttest", "hook", "runtime"} {
		if err := os.RemoveAll(dir); err != nil {
			log.Fatal(err)
		}
	}
}
