package inspect

import (
	"encoding/json"
	"time"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/keyspace"
)

// A Status is the verdict on a key.
type Status string

// The verdicts.
const (
	Valid       Status = "valid"
	Expired     Status = "expired"
	Invalidated Status = "invalidated"
	Absent      Status = "absent"
	Damaged     Status = "damaged"
	Encrypted   Status = "encrypted" // nothing outside the envelope shows it to be invalid
	Unknown     Status = "unknown"   // a generation's name is lost in the key's digested tail
)

// A Report says all that can be learned of one key. Its JSON is the tool's output.
type Report struct {
	Key     string   `json:"key"`
	Status  Status   `json:"status"`
	Reasons []string `json:"reasons"`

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

	Exists     bool  `json:"exists"`
	TTLMillis  int64 `json:"ttl_ms,omitempty"` // 0: none
	ValueBytes int   `json:"bytes"`
	Encrypted  bool  `json:"encrypted,omitempty"` // then there is no Entry

	Entry       *Entry       `json:"entry,omitempty"`
	Generations []Generation `json:"generations,omitempty"`
	Rows        []Rows       `json:"rows,omitempty"`
	CurrentKey  string       `json:"current_key,omitempty"` // where readers look, if not at Key

	Value      json.RawMessage `json:"value,omitempty"`
	ValueError string          `json:"value_error,omitempty"`
}

// A Part is a keyspace.Part that is safe to print.
type Part struct {
	Name     string       `json:"name,omitempty"`
	Value    display.Text `json:"value"`
	Digested bool         `json:"digested,omitempty"`
}

// An Entry is what an envelope says.
type Entry struct {
	Written      time.Time `json:"written"`
	FreshUntil   time.Time `json:"fresh_until"`
	KeptUntil    time.Time `json:"kept_until"`
	Codec        string    `json:"codec"`
	PayloadBytes int       `json:"payload_bytes"` // before compression
	NotFound     bool      `json:"not_found,omitempty"`
	AlwaysCheck  bool      `json:"always_check,omitempty"`
}

// A State says how a generation compares with what an entry depends on.
type State string

// The states.
const (
	Unchanged State = "unchanged"
	Changed   State = "changed"
	Missing   State = "missing"
	Foreign   State = "foreign" // it holds what lamina could not have written
	Present   State = "present" // there is nothing to compare it with
)

// A Generation is one that a key depends on. Values are strings in JSON, whose readers often round
// numbers this large.
type Generation struct {
	Key      display.Text `json:"key"`
	State    State        `json:"state"`
	Value    uint64       `json:"value,string,omitempty"`
	Captured uint64       `json:"captured,string,omitempty"` // an entry holds only a digest of the wide ones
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

// find adds a reason. The first one sets the status.
func (r *Report) find(status Status, reason string) {
	if r.Status == "" {
		r.Status = status
	}
	r.Reasons = append(r.Reasons, reason)
}
