package statuspage

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// explain is the form that names a record, and once the form is filled in, what the tiers hold for that record.
type explain struct {
	Entities []string `json:"entities"`
	Entity   string   `json:"entity,omitempty"`
	Mode     string   `json:"mode,omitempty"`
	HeldBy   string   `json:"held_by,omitempty"`
	Inputs   []input  `json:"inputs,omitempty"`

	Record  inspect.Name `json:"record,omitzero"` // that the answers led to
	Route   string       `json:"route,omitempty"`
	Notes   []string     `json:"notes,omitempty"`
	Entries []entry      `json:"entries,omitempty"`
}

type input struct {
	inspect.Input
	Value string `json:"value,omitempty"` // as it was typed, unless it is secret
}

// Label returns the input's name for a person.
func (in input) Label() string { return strings.TrimPrefix(in.Name, inspect.DimensionInput) }

// Wide reports whether the input needs the whole width of the form.
func (in input) Wide() bool { return in.Multiline || in.Name == "url" }

type entry struct {
	inspect.Explanation
	// LastLoad says why the result of its last load on this instance is in no tier.
	LastLoad *lastLoad `json:"last_load,omitempty"`
	// Usually is the commonest cause for its route, or else its entity, if no tier has this entry.
	Usually *cause `json:"usually,omitempty"`
}

type lastLoad struct {
	At time.Time `json:"at"`
	cause
}

// maxLinkBytes is the longest query that the page links to. Servers and proxies refuse some that are longer.
const maxLinkBytes = 2000

// linkTo returns the query that explains what a form names. If that would hold a secret, or be too long,
// it returns the query of an empty form, and false.
func linkTo(entity string, inputs []inspect.Input, form url.Values) (_ url.Values, whole bool) {
	empty := url.Values{"view": {"explain"}, "entity": {entity}}
	filled := url.Values{"view": {"explain"}, "entity": {entity}}
	for _, in := range inputs {
		if in.Secret && form.Get(in.Name) != "" {
			return empty, false
		}
		if form.Has(in.Name) {
			filled.Set(in.Name, form.Get(in.Name))
		}
	}
	if len(filled.Encode()) > maxLinkBytes {
		return empty, false
	}
	return filled, true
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
	inputs := e.Inputs()
	link, whole := linkTo(x.Entity, inputs, r.Form)
	if whole && r.Method == http.MethodPost && !out.json {
		out.redirect(link) // so that the answer can be reloaded and shared
		return
	}
	for _, in := range inputs {
		shown := input{Input: in}
		if !in.Secret {
			shown.Value = r.Form.Get(in.Name)
		}
		x.Inputs = append(x.Inputs, shown)
	}

	var found inspect.Report
	named := !slices.ContainsFunc(inputs, func(in inspect.Input) bool { return !in.Optional && !r.Form.Has(in.Name) })
	typed := slices.ContainsFunc(inputs, func(in inspect.Input) bool { return r.Form.Has(in.Name) })
	hot := h.hot.record(x.Entity, r.Form.Get("hot"))
	switch {
	case hot != nil:
		link.Set("hot", r.Form.Get("hot"))
		found, err = hot.Explain(r.Context(), h.opts.ShowValues)
	case r.Form.Has("hot") && !named:
		err = errors.New("that key is no longer among the hottest on this instance; name its record below")
	case typed || len(inputs) == 0:
		found, err = e.Explain(r.Context(), r.Form.Get, h.opts.ShowValues)
	}
	out.page.query = link
	if err != nil {
		out.fail(statusOf(err), err)
		return
	}
	x.describe(found, h.span(false))
	out.send(http.StatusOK)
}

// describe adds what was found, and what the entity's mode and counts say about it.
func (x *explain) describe(found inspect.Report, s span) {
	now := s.now().Entities[x.Entity]
	if now == nil {
		return
	}
	x.Mode = now.Mode
	x.HeldBy = now.HeldBy
	x.Record = found.Record
	x.Notes = found.Notes
	x.Route = found.Route
	for _, explanation := range found.Entries {
		e := entry{Explanation: explanation}
		note := e.Unstored
		switch {
		case note.Reason != 0:
			e.LastLoad = &lastLoad{e.UnstoredAt, s.cause(x.Entity, note.Reason, []metrics.Note{note})}
		case e.Local.Entry == nil && e.Remote.Entry == nil:
			e.Usually = s.commonest(x.Entity, x.Route)
		}
		x.Entries = append(x.Entries, e)
	}
}

// commonest returns the commonest cause for a route, or with "" for a whole entity, or nil.
func (s span) commonest(entity, route string) *cause {
	if route == "" {
		return s.traffic(entity).Top()
	}
	for _, r := range s.routes(entity, s.now().Entities[entity].Meter) {
		if r.Name == route {
			return r.Top()
		}
	}
	return nil
}
