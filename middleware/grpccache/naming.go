package grpccache

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
)

// naming lets the status page explain and invalidate a reply by its request.
func (m *method) naming() inspect.Naming[record, *reply] {
	return inspect.Naming[record, *reply]{
		Inputs: []inspect.Input{
			{Name: "request", Form: "a " + string(m.in.Descriptor().FullName()) + " as JSON", Multiline: true, Digested: true},
			{Name: "target", Form: "for a client, its connection's canonical target", Optional: true},
		},
		Own:    []*keyspace.Dimension{requestDimension, targetDimension},
		Places: m.places,
		Show:   m.show,
	}
}

func (m *method) places(answers inspect.Answers) ([]inspect.Place[record], error) {
	req := m.in.New().Interface()
	text := cmp.Or(strings.TrimSpace(answers("request")), "{}")
	if err := (protojson.UnmarshalOptions{AllowPartial: true}).Unmarshal([]byte(text), req); err != nil {
		return nil, fmt.Errorf("the request is not a %s as JSON: %w", m.in.Descriptor().FullName(), err)
	}
	k, err := m.keyOf(req)
	target := cmp.Or(strings.TrimSpace(answers("target")), serverTarget)
	return []inspect.Place[record]{{ID: k.record, Own: []string{hex.EncodeToString(k.digest[:]), target}}}, err
}

// show writes a reply's status and messages for a person.
func (m *method) show(r *reply) string {
	parts := []string{codeOf(r.err).String()}
	for _, wire := range r.messages {
		parts = append(parts, protojson.Format(m.forComparison(wire).Interface()))
	}
	return strings.Join(parts, "\n")
}
