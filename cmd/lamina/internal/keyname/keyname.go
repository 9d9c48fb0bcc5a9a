// Package keyname tells lamina's keys from others, and names the generations behind a key whose
// entity and dimensions the tool knows only as text.
package keyname

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// shapeLen is the length of every shape that the library writes.
const shapeLen = 8

// Recognize parses a key met in a scan, and returns the zero Key for another program's. It is
// stricter than the grammar, by which "shop:api:v1-beta:groups:7" is an entry.
func Recognize(name string) keyspace.Key {
	k, err := keyspace.Parse(name)
	if err != nil || k.Kind == keyspace.KindEntry && len(k.Shape) != shapeLen {
		return keyspace.Key{}
	}
	return k
}

// Part writes p as it stands in a key, with its name if it has one.
func Part(p keyspace.Part) string {
	text := grammar.DigestMark + p.Value
	if !p.Digested {
		text = string(grammar.AppendPart(nil, p.Value, false))
	}
	if p.Name != "" {
		return p.Name + "=" + text
	}
	return text
}

// ID writes an id's fields as they stand in a key.
func ID(fields []keyspace.Part) string {
	if len(fields) == 1 {
		return Part(fields[0])
	}
	id := joinFields(fields)
	if len(id) <= grammar.MaxPart {
		return string(id)
	}
	sum := sha256.Sum256(id)
	return grammar.DigestMark + hex.EncodeToString(sum[:grammar.DigestLen/2])
}

// HiddenID returns the digest that stands for an id of an entity that hides its ids. An id that is
// a digest already is returned as it is.
func HiddenID(d *seal.Digester, entity string, fields []keyspace.Part) []keyspace.Part {
	if fields[0].Digested {
		return fields
	}
	return []keyspace.Part{{Value: string(d.Append(nil, entity, joinFields(fields))), Digested: true}}
}

// joinFields writes an id in full, however long it is.
func joinFields(fields []keyspace.Part) (id []byte) {
	for i, f := range fields {
		if i > 0 {
			id = append(id, grammar.FieldMark...)
		}
		id = grammar.AppendEscaped(id, f.Value)
	}
	return id
}

// Scope names the generation of one value of a scope.
func Scope(service string, scope keyspace.Part) string {
	return grammar.Service(service).Generations() + "scope:" + Part(scope)
}

// Tag names the generation of a tag.
func Tag(service string, tag keyspace.Part) string {
	return grammar.Service(service).Generations() + "tag:" + Part(tag)
}

// Wide names the generations that an entry's g segment digests, in order.
func Wide(k keyspace.Key) []string {
	service := grammar.Service(k.Service)
	names := append(make([]string, 0, 2+len(k.Scope)), service.All(), service.Entity(k.Entity))
	for _, scope := range k.Scope {
		names = append(names, Scope(k.Service, scope))
	}
	return names
}

// Record names the generation of the record that k's service, entity, scopes and id select.
func Record(k keyspace.Key) string {
	segments := []string{grammar.Service(k.Service).Generations() + "record", k.Entity}
	for _, scope := range k.Scope {
		segments = append(segments, Part(scope))
	}
	return string(grammar.Clamp([]byte(strings.Join(append(segments, ID(k.ID)), ":")), 0))
}
