package keyreport

import (
	"encoding/json"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
)

// A Report says all that can be learned of one key. Its JSON is the tool's output.
type Report struct {
	Key string `json:"key"`
	inspect.Holding

	Kind     keyspace.Kind `json:"kind"`
	Service  string        `json:"service"`
	Entity   string        `json:"entity,omitempty"`
	Version  *int          `json:"version,omitempty"`
	Shape    string        `json:"shape,omitempty"`
	Scope    []Part        `json:"scope,omitempty"`
	ID       []Part        `json:"id,omitempty"`
	Vary     []Part        `json:"vary,omitempty"`
	Tag      []Part        `json:"tag,omitempty"`
	Overlong bool          `json:"overlong,omitempty"`

	Exists     bool   `json:"exists"`
	TTLMillis  int64  `json:"ttl_ms,omitempty"` // 0: none
	Rows       []Rows `json:"rows,omitempty"`
	CurrentKey string `json:"current_key,omitempty"` // where readers look, if not at Key

	Value      json.RawMessage `json:"value,omitempty"`
	ValueError string          `json:"value_error,omitempty"`
}

// A Part is a keyspace.Part that is safe to print.
type Part struct {
	Name     string       `json:"name,omitempty"`
	Value    display.Text `json:"value"`
	Digested bool         `json:"digested,omitempty"`
}

func newReport(key string, k keyspace.Key) *Report {
	r := &Report{
		Key: key, Kind: k.Kind, Service: k.Service, Entity: k.Entity, Shape: k.Shape, Overlong: k.Tail != "",
		Scope: parts(k.Scope...), ID: parts(k.ID...), Vary: parts(k.Vary...),
	}
	if k.Kind == keyspace.KindEntry {
		r.Version = &k.Version
	}
	if k.Kind == keyspace.KindTagGeneration {
		r.Tag = parts(k.Tag)
	}
	return r
}

func parts(list ...keyspace.Part) (out []Part) {
	for _, p := range list {
		out = append(out, Part{p.Name, display.Text(p.Value), p.Digested})
	}
	return out
}
