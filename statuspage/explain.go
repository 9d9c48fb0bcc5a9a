package statuspage

import (
	"net/http"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/engine"
)

// explain is the form that names a record, and once the form is filled in, what the tiers hold for that record.
type explain struct {
	Entities []string `json:"entities"`
	Entity   string   `json:"entity,omitempty"`
	Inputs   []input  `json:"inputs,omitempty"`
	Entries  []entry  `json:"entries,omitempty"`
}

type input struct {
	Name      string `json:"name"`
	Label     string `json:"-"`
	Form      string `json:"form"`
	Optional  bool   `json:"optional,omitempty"`
	Multiline bool   `json:"-"`
	Secret    bool   `json:"secret,omitempty"`
	Value     string `json:"value,omitempty"` // as it was typed, unless it is secret
}

// Wide reports whether the input needs the whole width of the form.
func (in input) Wide() bool { return in.Multiline || in.Name == "url" }

// Method returns how the form is sent. A secret must stay out of URLs, which are logged.
func (x *explain) Method() string {
	if slices.ContainsFunc(x.Inputs, func(in input) bool { return in.Secret }) {
		return "post"
	}
	return "get"
}

type entry struct {
	Label  string  `json:"label,omitempty"`
	Key    string  `json:"key,omitempty"`
	Local  holding `json:"l1"`
	Remote holding `json:"l2"`
}

// A holding is what one tier has under an entry's key.
type holding struct {
	Status    engine.HoldingStatus `json:"status"`
	Reason    string               `json:"reason,omitempty"`
	NotFound  bool                 `json:"not_found,omitempty"`
	Age       float64              `json:"age_seconds,omitempty"`
	ExpiresIn float64              `json:"expires_in_seconds,omitempty"`
	Bytes     int64                `json:"bytes,omitempty"`
	DependsOn []dependency         `json:"depends_on,omitempty"`
	Value     string               `json:"value,omitempty"`
}

// A dependency is a generation that an entry depends on.
type dependency struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Key     string `json:"key,omitempty"`
	Changed bool   `json:"changed"`
}

// maxValueBytes is how much of a value is shown.
const maxValueBytes = 64 << 10

func (h *handler) serveExplanation(out *response, r *http.Request) {
	x := &explain{Entity: entityOf(r.Form), Entities: []string{}}
	out.page.Explain = x
	for _, d := range h.core.Describe() {
		x.Entities = append(x.Entities, d.Name)
	}
	if x.Entity == "" {
		out.send(http.StatusOK)
		return
	}
	inputs, err := h.core.Inputs(x.Entity)
	if err != nil {
		x.Entity = ""
		out.fail(statusOf(err), err)
		return
	}
	filled := len(inputs) == 0
	for _, in := range inputs {
		shown := input{in.Name, strings.TrimPrefix(in.Name, engine.DimensionInput), in.Form, in.Optional, in.Multiline, in.Secret, ""}
		if !in.Secret {
			shown.Value = r.Form.Get(in.Name)
		}
		x.Inputs, filled = append(x.Inputs, shown), filled || r.Form.Has(in.Name)
	}
	if filled {
		found, err := h.core.Explain(r.Context(), x.Entity, r.Form.Get, h.opts.ShowValues)
		if err != nil {
			out.fail(statusOf(err), err)
			return
		}
		for _, e := range found {
			x.Entries = append(x.Entries, entry{e.Label, e.Key, holdingOf(&e.Local), holdingOf(&e.Remote)})
		}
	}
	out.send(http.StatusOK)
}

func holdingOf(h *engine.Holding) holding {
	shown := holding{
		Status: h.Status, Reason: h.Reason, NotFound: h.NotFound, Bytes: int64(h.Bytes),
		Age: h.Age.Seconds(), ExpiresIn: h.ExpiresIn.Seconds(), Value: h.Value,
	}
	if len(h.Value) > maxValueBytes {
		shown.Value = h.Value[:maxValueBytes] + "\n(the rest is not shown)"
	}
	for _, s := range h.RestsOn {
		kind, name := describeGeneration(s.Key)
		shown.DependsOn = append(shown.DependsOn, dependency{kind, name, s.Key, s.Changed})
	}
	return shown
}
