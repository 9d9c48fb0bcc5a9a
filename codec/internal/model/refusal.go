package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A refusal says why a type or a field cannot be stored.
type refusal struct {
	inside          string // the path from there to the field at fault, if that is another one
	problem, remedy string
	// general adds the remedies that serve for any field, such as leaving it out.
	general bool
}

func (b *builder) refuse(problem, remedy string) *refusal {
	return &refusal{problem: problem, remedy: remedy, general: b.Format != Query}
}

// A place is where a node was first reached, on a shortest way from the value.
type place struct {
	node  *Node
	path  string
	owner *place // the struct in whose field it is; for a listed type, a place with no node
	// several says that other ways lead to the node too, so that no one path names all its uses.
	several bool
}

// A survey walks the graph breadth first, so that the paths in a message are short.
type survey struct {
	structs map[*Node]*place
	queue   []*place
	refused []*place
}

// reach passes through pointers, slices and maps, up to a struct or a refusal.
func (s *survey) reach(n *Node, path string, owner *place, passed []*Node) {
	switch {
	case n == nil || slices.Contains(passed, n):
	case n.Kind != Struct && n.refusal != nil:
		s.refused = append(s.refused, &place{node: n, path: path, owner: owner})
	case n.Kind == Pointer:
		s.reach(n.Elem, path, owner, append(passed, n))
	case n.Kind != Struct:
		s.reach(n.Key, path+"[key]", owner, append(passed, n))
		s.reach(n.Elem, path+"[]", owner, append(passed, n))
	case s.structs[n] != nil:
		s.structs[n].several = true
	default:
		p := &place{node: n, path: path, owner: owner}
		s.structs[n] = p
		s.queue = append(s.queue, p)
		if n.refusal != nil {
			s.refused = append(s.refused, p)
		}
	}
}

// refusals returns an error that lists every field at fault, or nil. Fields with one problem share a line.
func (b *builder) refusals(root *Node) error {
	s := survey{structs: map[*Node]*place{}}
	s.reach(root, "", nil, nil)
	if b.members != nil {
		for _, m := range b.members.listed {
			s.reach(m.Node, m.path(), &place{several: true}, nil)
		}
	}
	for ; len(s.queue) > 0; s.queue = s.queue[1:] {
		p := s.queue[0]
		for _, f := range p.node.Fields {
			s.reach(f.Node, join(p.path, f.Name), p, nil)
		}
	}
	var lines []string
	for len(s.refused) > 0 {
		problem := s.refused[0].node.refusal.problem
		alike := func(p *place) bool { return p.node.refusal.problem == problem }
		lines = append(lines, b.explain(slices.DeleteFunc(slices.Clone(s.refused), func(p *place) bool { return !alike(p) })))
		s.refused = slices.DeleteFunc(s.refused, alike)
	}
	switch len(lines) {
	case 0:
		return nil
	case 1:
		return errors.New(lines[0])
	default:
		return fmt.Errorf("it has %d problems:\n- %s", len(lines), strings.Join(lines, "\n- "))
	}
}

// explain describes one problem, which each of the places has.
func (b *builder) explain(places []*place) string {
	first := places[0]
	why := places[0].node.refusal
	text := first.subject() + " " + why.problem
	if len(places) > 1 {
		var others []string
		for _, p := range places[1:] {
			others = append(others, strings.TrimPrefix(p.subject(), "field "))
		}
		text += " (likewise " + strings.Join(others, ", ") + ")"
	}
	text += "; " + why.remedy
	for p := first; p != nil && p.node != nil; p = p.owner {
		if hint := passedOver(p.node.Type); hint != "" {
			text += hint
			break
		}
	}
	if why.general {
		text += b.generalRemedies(places)
	}
	return text
}

func (p *place) subject() string {
	path := p.path
	if inside := p.node.refusal.inside; inside != "" {
		path = join(path, inside)
	}
	if path == "" {
		return "the value"
	}
	return "field " + path
}

// generalRemedies lists what can be done about any field, also by someone who cannot change its type.
func (b *builder) generalRemedies(places []*place) (text string) {
	var paths []string
	for _, p := range places {
		if path := fmt.Sprintf("%q", p.leaveOutPath()); p.isField() && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	if len(paths) > 0 {
		text = fmt.Sprintf("; or leave the field out with the tag `%s:\"-\"`", b.Tag)
		if b.Format == Msgpack {
			text += " or with codec.Msgpack{LeaveOut: &codec.Paths{" + strings.Join(paths, ", ") + "}}"
		}
	}
	if b.Format == Custom {
		text += "; or make the codec a codec.Keeper, if it keeps the type"
	}
	return text + "; or set Spec.LocalOnly, which takes any type"
}

func (p *place) isField() bool { return p.owner != nil && p.owner.node != nil }

// leaveOutPath returns the entry of Rules.LeaveOut that covers every use of the field at p.
func (p *place) leaveOutPath() string {
	path := strings.TrimRight(strings.ReplaceAll(p.path, "[key]", "[]"), "[]")
	for owner := p.owner; owner != nil; owner = owner.owner {
		if owner.several {
			return anyDepth + path[strings.LastIndex(path, ".")+1:]
		}
	}
	return path
}
