package differential

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var weaken = flag.String("weaken", "", "rebuild and run the test without each rule whose name matches this pattern")

// A weakening takes one rule out of the analysis, by replacing a piece of one of its files. To save time,
// the test then runs only the shapes whose text holds shapes.
type weakening struct{ rule, shapes, file, old, new string }

var weakenings = []weakening{
	{"TableTag", "", "capture.go", `c.pending = append(c.pending, st.table.Tag())`, ``},
	{"JoinLimit", "x.k = 1", "capture.go", `len(texts) > maxJoinRows`, `false`},
	{"AnswerGenerations", "x.k = ?k AND y.v > 3", "answers.go", `tag...), generation)`, `tag...), 1)`},
	{"Nulls", "OR k IS NULL", "conditions.go", `matches[i].null || m.null`, `false`},
	{"EveryAlternative", "OR v = 3", "conditions.go", "if len(choices) == 0 {\n\t\t\treturn nil",
		"if len(choices) == 0 && len(union.matches) > 0 {\ncontinue\n} else if len(choices) == 0 {\nreturn nil"},
	{"Casts", "citext", "conditions.go", `cast == "" || c.column().holds(cast)`, `cast != "numeric"`},
	{"Collations", "COLLATE", "conditions.go", `kind == catalog.Text && q.looseText`, `false`},
	{"LowerCase", "lower", "values.go", `strings.ToLower(texts[0])`, `texts[0]`},
	{"ImpliedSource", "count(*) n FROM {a}", "joins.go", `join, needsEachInput)`, `join, keepsSource)`},
	{"ImpliedSide", "y.p = 3", "joins.go", `toSide != fromSide && slices.Contains(droppedSides[join.joinType], toSide)`,
		`toSide != fromSide && toSide != ""`},
	{"ImpliedValue", "y.owner IN (1, 2)", "joins.go", `toOK && same {`, `toOK && (same || !same) {`},
	{"LeftJoin", "x LEFT JOIN {b}", "joins.go", `fromSide != toSide && slices.Contains(droppedSides[join.joinType], toSide)`,
		`fromSide != toSide && toSide != "" && (slices.Contains(droppedSides[join.joinType], toSide) || join.joinType == "Left" || join.joinType == "Right")`},
	{"AntiJoin", "x WHERE NOT EXISTS", "joins.go", `"Anti": {"Inner"}`, `"Anti": {"Inner", "Outer"}`},
	{"FullJoin", "FULL JOIN", "joins.go", `"Left": {"Inner"},`, `"Left": {"Inner"}, "Full": {"Inner", "Outer"},`},
	{"Limit", "LIMIT 4", "joins.go", `case "Hash",`, `case "Hash", "Limit",`},
	{"Window", "rank()", "joins.go", `case "Hash",`, `case "Hash", "WindowAgg",`},
	{"DistinctOn", "DISTINCT ON", "joins.go", `case "Hash",`, `case "Hash", "Unique",`},
	{"Union", "k = 2) x\n\t\tJOIN", "joins.go", `join, keepsSource)`, `join, func(*node) bool { return true })`},
	{"SharedSubplan", "y.id = x.q) > 3", "joins.go", ` && !from.scan.isInUnion()`, ``},
	{"SameOwner", "x.q WHERE x.owner", "joins.go", `slices.Contains(child.scan.table.SameOwner, k.Name)`, `true`},
	{"EnforcedKey", "JOIN {q} y ON y.id = x.q", "joins.go", `return k.Enforced`, `return true`},
	{"Ring", "x.id = y.p", "steps.go", ` && !ring`, ` && (!ring || ring)`},
	{"RowSecurity", "{a}_view x JOIN", "steps.go", `!s.table.RowSecurity && `, ``},
	{"RenamedColumns", "(k, owner, p, q, id)", "scans.go", ` || renamesColumns(n.alias, written)`, ``},
	{"PartitionsAlike", "{a}_low", "scans.go", `!sameStem || !maps.EqualFunc(`, `!sameStem || false && !maps.EqualFunc(`},
	{"ScanOutput", "id, seen", "scans.go", `!n.isSubplan() && n.parent != nil && namesItsInput[n.parent.kind]`, `true`},
	{"HiddenColumns", "seen NOT IN", "scans.go", `s.opaque || q.defs.hides`, `s.opaque`},
	{"HiddenCalls", "_sum()", "functions.go", ` || d.hides && !def.Sets`, ``},
	{"Functions", "_sum()", "functions.go", `def.Volatility == "i":`, `def.Volatility != "v":`},
	{"Pruning", "FROM {a} WHERE id = ?id", "prepare.sql", `('enable_partition_pruning', 'off')`, `('enable_partition_pruning', 'on')`},
	{"Busy", "seen", "prepare.go", `r.refuseBusy(s.table.Label, column)`, ``},
	{"SystemColumns", "xmin", "prepare.go", `range systemColumns`, `range systemColumns[:0]`},
	{"SubqueryResults", "WHERE v <> ?id", "conditions.go", `q.results["$"+t.Text]; t.Kind != sqltext.Param || isResult {`,
		"q.results[\"$\"+t.Text]; t.Kind == sqltext.Param && isResult && len(q.paramTypes) > 0 {\n" +
			"return 0, true\n} else if t.Kind != sqltext.Param {"},
	{"Unwatched", "unwatched", "tree.go", `r.refuseUnwatched(t.name.Schema + "." + t.name.Table)`, `t.Table = &catalog.Table{Label: "unwatched"}`},
}

// Without -weaken, this only checks that each weakening still fits its file. HiddenColumns and SubqueryResults are
// rules for PostgreSQL 15 and 16.
func TestWeakenedRulesAreNoticed(t *testing.T) {
	for _, w := range weakenings {
		t.Run(w.rule, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("../../sqlwatch/internal/plan", w.file))
			must(t, err)
			source, err := os.ReadFile(path)
			must(t, err)
			if n := strings.Count(string(source), w.old); n != 1 {
				t.Fatalf("%s has %q %d times, not once", w.file, w.old, n)
			}
			if *weaken != "" && regexp.MustCompile(*weaken).MatchString(w.rule) {
				expectDifference(t, w.shapes, path, strings.Replace(string(source), w.old, w.new, 1))
			}
		})
	}
}

// expectDifference runs the test on a build in which a file has another source.
func expectDifference(t *testing.T, shapes, path, source string) {
	weak := filepath.Join(t.TempDir(), "weak.go")
	must(t, os.WriteFile(weak, []byte(source), 0o600))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: weak}})
	must(t, err)
	must(t, os.WriteFile(weak+".json", overlay, 0o600))
	out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", weak+".json", "-run", "TestPostgres",
		".", "-shapes", shapes, "-writes", "60", "-reads", "30000", "-seed", fmt.Sprint(*firstSeed)).CombinedOutput()
	found := regexp.MustCompile(difference + `.*\n.*`).Find(out)
	if found == nil {
		t.Fatalf("no difference was found:\n%s", out)
	}
	t.Logf("%s", found)
}
