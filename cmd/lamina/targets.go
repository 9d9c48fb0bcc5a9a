package main

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/cmd/lamina/internal/keyname"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// A target is one thing to invalidate, with every name that its generation may have. Deleting a
// name too many is harmless.
type target struct {
	label string // safe to print, and without a hidden id, or a scope's value, which may be Secret
	keys  []string
}

func (o *invalidateOptions) allTargets([]string) ([]target, error) {
	return []target{{"all", []string{grammar.Service(o.service).All()}}}, nil
}

func (o *invalidateOptions) entityTargets(args []string) ([]target, error) {
	entity, err := entityName(args[0])
	return []target{{"entity " + entity, []string{grammar.Service(o.service).Entity(entity)}}}, err
}

func entityName(arg string) (string, error) {
	name := strings.TrimSpace(arg)
	if err := grammar.CheckEntity(name); err != nil {
		return "", fmt.Errorf("the entity's name %w", err)
	}
	return name, nil
}

func (o *invalidateOptions) scopeTargets(args []string) ([]target, error) {
	forms, err := o.scopeForms(args[0])
	if err != nil {
		return nil, err
	}
	t := target{label: "scope " + forms[0].Name}
	for _, form := range forms {
		t.keys = append(t.keys, keyname.Scope(o.service, form))
	}
	return []target{t}, nil
}

func (o *invalidateOptions) tagTargets(args []string) (targets []target, err error) {
	for _, arg := range args {
		tag, err := o.part(arg)
		if err != nil {
			return nil, fmt.Errorf("tag %q: %w", arg, err)
		}
		if tag.Value == "" {
			return nil, errors.New("a tag is empty")
		}
		targets = append(targets, target{"tag " + display.Text(arg).String(), []string{keyname.Tag(o.service, tag)}})
	}
	return targets, nil
}

func (o *invalidateOptions) recordTargets(args []string) (targets []target, err error) {
	entity, err := entityName(args[0])
	if err != nil {
		return nil, err
	}
	scopes, err := o.scopeCombinations()
	if err != nil {
		return nil, err
	}
	digester, err := o.idKey.digester()
	if err != nil {
		return nil, err
	}
	for i, arg := range args[1:] {
		shown := display.Text(arg).String()
		if digester != nil {
			shown = fmt.Sprintf("(hidden id %d)", i+1)
		}
		ids, err := o.idForms(arg)
		if err != nil {
			return nil, fmt.Errorf("record %s %s: %w", entity, shown, err)
		}
		t := target{label: "record " + entity + " " + shown}
		for _, id := range ids {
			if digester != nil {
				id = keyname.HiddenID(digester, entity, id)
			}
			for _, scope := range scopes {
				t.keys = append(t.keys, keyname.Record(keyspace.Key{Service: o.service, Entity: entity, Scope: scope, ID: id}))
			}
		}
		targets = append(targets, t)
	}
	return targets, nil
}

var uuidPattern = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// idForms returns what arg may mean. Unescaped text with a comma is a string or a struct's fields.
// A UUID is a string, or a type that marshals it in lower case, or a [16]byte, which is written in hex.
func (o *invalidateOptions) idForms(arg string) ([][]keyspace.Part, error) {
	if !o.escaped && uuidPattern.MatchString(arg) {
		lower := strings.ToLower(arg)
		return [][]keyspace.Part{{{Value: arg}}, {{Value: lower}}, {{Value: strings.ReplaceAll(lower, "-", "")}}}, nil
	}
	var fields []keyspace.Part
	for text := range strings.SplitSeq(arg, grammar.FieldMark) {
		field, err := o.part(text)
		if err != nil {
			return nil, err
		}
		if field.Digested && text != arg {
			return nil, errors.New("a digest stands for a whole id, not for a field")
		}
		fields = append(fields, field)
	}
	if o.escaped || len(fields) == 1 {
		return [][]keyspace.Part{fields}, nil
	}
	return [][]keyspace.Part{fields, {{Value: arg}}}, nil
}

// scopeCombinations returns the --scope flags in a key's order, in each mix of their forms.
func (o *invalidateOptions) scopeCombinations() ([][]keyspace.Part, error) {
	if len(o.scopes) > grammar.MaxDimensions {
		return nil, fmt.Errorf("--scope is given %d times; an entity has at most %d scopes",
			len(o.scopes), grammar.MaxDimensions)
	}
	var scopes [][]keyspace.Part
	for _, arg := range o.scopes {
		forms, err := o.scopeForms(arg)
		if err != nil {
			return nil, err
		}
		scopes = append(scopes, forms)
	}
	slices.SortFunc(scopes, func(a, b []keyspace.Part) int { return strings.Compare(a[0].Name, b[0].Name) })
	combinations := [][]keyspace.Part{nil}
	for i, forms := range scopes {
		if i > 0 && scopes[i-1][0].Name == forms[0].Name {
			return nil, fmt.Errorf("--scope %s is given twice; a record has one value for each scope", forms[0].Name)
		}
		var longer [][]keyspace.Part
		for _, start := range combinations {
			for _, form := range forms {
				longer = append(longer, append(slices.Clip(start), form))
			}
		}
		combinations = longer
	}
	return combinations, nil
}

// scopeForms reads NAME=VALUE, and returns it as a plain dimension writes it and as a Secret one
// does. Its errors do not quote the value.
func (o *invalidateOptions) scopeForms(arg string) ([]keyspace.Part, error) {
	name, text, ok := strings.Cut(arg, "=")
	if !ok {
		return nil, errors.New("a scope is written NAME=VALUE, such as tenant=42")
	}
	name = strings.TrimSpace(name)
	if err := grammar.CheckName(name); err != nil {
		return nil, fmt.Errorf("a scope's name %w", err)
	}
	plain, err := o.part(text)
	plain.Name = name
	switch {
	case err != nil:
		return nil, fmt.Errorf("scope %s: %w", name, err)
	case plain.Value == "":
		return nil, fmt.Errorf("scope %s has an empty value", name)
	case plain.Digested:
		return []keyspace.Part{plain}, nil
	}
	digest := strings.TrimPrefix(string(grammar.AppendPart(nil, plain.Value, true)), grammar.DigestMark)
	return []keyspace.Part{plain, {Name: name, Value: digest, Digested: true}}, nil
}

var digestPattern = regexp.MustCompile(fmt.Sprintf("^[0-9a-fA-F]{%d}$", grammar.DigestLen))

// part reads an id's field, a tag or a scope's value.
func (o *invalidateOptions) part(text string) (keyspace.Part, error) {
	if !o.escaped {
		return keyspace.Part{Value: text}, nil
	}
	if digest, ok := strings.CutPrefix(text, grammar.DigestMark); ok {
		if !digestPattern.MatchString(digest) {
			return keyspace.Part{}, fmt.Errorf("under --escaped, # starts a digest of %d hex digits", grammar.DigestLen)
		}
		return keyspace.Part{Value: strings.ToLower(digest), Digested: true}, nil
	}
	value, err := url.PathUnescape(text)
	if err != nil {
		return keyspace.Part{}, errors.New("under --escaped, % is followed by two hex digits")
	}
	return keyspace.Part{Value: value}, nil
}
