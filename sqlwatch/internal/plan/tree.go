package plan

import (
	"encoding/json"
	"errors"
	"iter"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A node is one step of a PostgreSQL plan.
type node struct {
	kind     string // such as "Seq Scan"
	role     string // for its parent: "Outer", "Inner", "Member", "InitPlan", "SubPlan" or "Subquery"
	joinType string
	name     string       // of a subplan, such as "InitPlan 1 (returns $0)"
	alias    string       // of what it scans; no two nodes have the same
	relation catalog.Name // the table that it scans, if any

	// exprs are all that it computes, by EXPLAIN's labels, such as "Filter" and "Output".
	exprs map[string][]expr

	parent   *node
	children []*node
}

// An expr is an expression as a plan prints it: each operator has its own parentheses.
type expr struct {
	text   string
	tokens sqltext.Tokens
}

// labels are the fields of a node that hold no expression. Any other is taken for one, also in a later PostgreSQL.
var labels = set{
	"Node Type": true, "Parent Relationship": true, "Join Type": true, "Subplan Name": true, "Alias": true,
	"Schema": true, "Relation Name": true, "Plans": true, "Strategy": true, "Partial Mode": true, "Command": true,
	"CTE Name": true, "Function Name": true, "Table Function Name": true, "Index Name": true,
}

// readTree reads the output of EXPLAIN (FORMAT JSON).
func readTree(text string) (*node, error) {
	var plans []struct{ Plan map[string]any }
	if err := json.Unmarshal([]byte(text), &plans); err != nil {
		return nil, err
	}
	if len(plans) != 1 {
		return nil, errors.New("it has no single plan")
	}
	return readNode(plans[0].Plan, nil)
}

func readNode(fields map[string]any, parent *node) (*node, error) {
	label := func(name string) string {
		text, _ := fields[name].(string)
		return text
	}
	n := &node{
		kind: label("Node Type"), role: label("Parent Relationship"), joinType: label("Join Type"),
		name: label("Subplan Name"), alias: label("Alias"), parent: parent, exprs: make(map[string][]expr),
		relation: catalog.Name{Schema: label("Schema"), Table: label("Relation Name")},
	}
	for name, value := range fields {
		if labels[name] {
			continue
		}
		for _, text := range stringsIn(value) {
			tokens, err := sqltext.Split(text, sqltext.Postgres)
			if err != nil {
				return nil, err
			}
			n.exprs[name] = append(n.exprs[name], expr{text, tokens})
		}
	}
	children, _ := fields["Plans"].([]any)
	for _, item := range children {
		childFields, _ := item.(map[string]any)
		child, err := readNode(childFields, n)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	return n, nil
}

// stringsIn returns the strings at any depth of a JSON value.
func stringsIn(value any) (texts []string) {
	switch v := value.(type) {
	case string:
		texts = append(texts, v)
	case []any:
		for _, item := range v {
			texts = append(texts, stringsIn(item)...)
		}
	case map[string]any:
		for _, item := range v {
			texts = append(texts, stringsIn(item)...)
		}
	}
	return texts
}

// all yields n and every node beneath it, parents first.
func (n *node) all() iter.Seq[*node] {
	return func(yield func(*node) bool) { n.visit(yield) }
}

func (n *node) visit(yield func(*node) bool) bool {
	if !yield(n) {
		return false
	}
	for _, child := range n.children {
		if !child.visit(yield) {
			return false
		}
	}
	return true
}

func (n *node) scansTable() bool { return n.relation.Table != "" }

func (n *node) isSubplan() bool { return n.role == "InitPlan" || n.role == "SubPlan" }

func (n *node) isJoin() bool { return n.joinType != "" }

// knownNodes read no table that the plan does not name. A foreign or custom scan may.
var knownNodes = set{
	"Seq Scan": true, "Sample Scan": true, "Index Scan": true, "Index Only Scan": true, "Bitmap Index Scan": true,
	"Bitmap Heap Scan": true, "BitmapAnd": true, "BitmapOr": true, "Tid Scan": true, "Tid Range Scan": true,
	"Subquery Scan": true, "Function Scan": true, "Table Function Scan": true, "Values Scan": true, "CTE Scan": true,
	"WorkTable Scan": true, "Result": true, "ProjectSet": true, "Append": true, "Merge Append": true,
	"Recursive Union": true, "Nested Loop": true, "Merge Join": true, "Hash Join": true, "Hash": true,
	"Materialize": true, "Memoize": true, "Sort": true, "Incremental Sort": true, "Group": true, "Aggregate": true,
	"WindowAgg": true, "Unique": true, "SetOp": true, "LockRows": true, "Limit": true, "Gather": true,
	"Gather Merge": true,
}

// judgeNodes refuses a plan that reads what is not watched.
func (r *request) judgeNodes(root *node, tables map[catalog.Name]*table) {
	for n := range root.all() {
		r.Locks = r.Locks || n.kind == "LockRows"
		r.Volatile = r.Volatile || n.kind == "Sample Scan"
		t := tables[n.relation]
		switch {
		case !n.scansTable():
		case t == nil:
			r.refuse("", "it reads %s, which is temporary or new", n.relation.Table)
			r.temporary = true
		case n.kind == "Foreign Scan":
			r.refuse("", "it reads %s, which is a foreign table", n.relation.Table)
		case t.Table == nil:
			r.refuseUnwatched(t.name.Schema + "." + t.name.Table)
		}
		if !knownNodes[n.kind] {
			r.refuse("", "its plan has a %s, which may read anything", n.kind)
		}
	}
}
