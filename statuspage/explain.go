package statuspage

import (
	"net/http"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
)

// explain is the form that names a record, and once the form is filled in, what the tiers hold for that record.
type explain struct {
	Entities []string              `json:"entities"`
	Entity   string                `json:"entity,omitempty"`
	Inputs   []input               `json:"inputs,omitempty"`
	Entries  []inspect.Explanation `json:"entries,omitempty"`
}

type input struct {
	inspect.Input
	Value string `json:"value,omitempty"` // as it was typed, unless it is secret
}

// Label returns the input's name for a person.
func (in input) Label() string { return strings.TrimPrefix(in.Name, inspect.DimensionInput) }

// Wide reports whether the input needs the whole width of the form.
func (in input) Wide() bool { return in.Multiline || in.Name == "url" }

// Method returns how the form is sent. A secret must stay out of URLs, which are logged.
func (x *explain) Method() string {
	if slices.ContainsFunc(x.Inputs, func(in input) bool { return in.Secret }) {
		return "post"
	}
	return "get"
}

func (h *handler) serveExplanation(out *response, r *http.Request) {
	x := &explain{Entity: entityOf(r.Form), Entities: h.catalog.Names()}
	out.page.Explain = x
	if x.Entity == "" {
		out.send(http.StatusOK)
		return
	}
	e, err := h.catalog.Entity(x.Entity)
	if err != nil {
		x.Entity = ""
		out.fail(statusOf(err), err)
		return
	}
	filled := len(e.Inputs()) == 0
	for _, in := range e.Inputs() {
		shown := input{Input: in}
		if !in.Secret {
			shown.Value = r.Form.Get(in.Name)
		}
		x.Inputs = append(x.Inputs, shown)
		filled = filled || r.Form.Has(in.Name)
	}
	if filled {
		x.Entries, err = e.Explain(r.Context(), r.Form.Get, h.opts.ShowValues)
	}
	if err != nil {
		out.fail(statusOf(err), err)
		return
	}
	out.send(http.StatusOK)
}
