// Package schema describes the entities from which package ent is generated.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/edge"
	"entgo.io/ent/schema/field"
)

// A Category has a JSON column, a sensitive field, and edges to its parent and children.
type Category struct{ ent.Schema }

// Fields implements ent.Interface.
func (Category) Fields() []ent.Field {
	return []ent.Field{field.String("name"), field.String("token").Sensitive(), field.JSON("attrs", map[string]any{})}
}

// Edges implements ent.Interface.
func (Category) Edges() []ent.Edge {
	return []ent.Edge{edge.To("children", Category.Type).From("parent").Unique()}
}
