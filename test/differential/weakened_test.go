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

// A weakening takes one rule out of the analysis, by replacing a piece of one of its files.
type weakening struct{ rule, file, old, new string }

var weakenings = []weakening{
	{"SchemaTag", "capture.go", `[]string{a.schemaTag}`, `nil`},
	{"TableTag", "capture.go", `c.pending = append(c.pending, st.table.Tag())`, ``},
	{"JoinLimit", "capture.go", `|| len(result) > limit`, ``},
	{"Nulls", "conditions.go", `matches[i].null || m.null`, `false`},
	{"EveryAlternative", "conditions.go", "if len(choices) == 0 {\n\t\t\treturn nil",
		"if len(choices) == 0 && len(union.matches) > 0 {\ncontinue\n} else if len(choices) == 0 {\nreturn nil"},
	{"Casts", "conditions.go", `cast == "" || c.column().holds(cast)`, `cast != "numeric"`},
	{"Collations", "conditions.go", `kind == catalog.Text && q.looseText`, `false`},
	{"LowerCase", "values.go", `strings.ToLower(texts[0])`, `texts[0]`},
	{"LeftJoin", "joins.go", `slices.Contains(droppedSides[join.joinType], toSide)`,
		`toSide != "" && (slices.Contains(droppedSides[join.joinType], toSide) || join.joinType == "Left" || join.joinType == "Right")`},
	{"AntiJoin", "joins.go", `"Anti": {"Inner"}`, `"Anti": {"Inner", "Outer"}`},
	{"FullJoin", "joins.go", `"Left": {"Inner"},`, `"Left": {"Inner"}, "Full": {"Inner", "Outer"},`},
	{"Limit", "joins.go", `case "Hash",`, `case "Hash", "Limit",`},
	{"Window", "joins.go", `case "Hash",`, `case "Hash", "WindowAgg",`},
	{"DistinctOn", "joins.go", `case "Hash",`, `case "Hash", "Unique",`},
	{"Union", "joins.go", `join, keepsSource)`, `join, func(*node) bool { return true })`},
	{"SharedSubplan", "joins.go", ` && !from.scan.isInUnion()`, ``},
	{"SameOwner", "joins.go", `slices.Contains(child.scan.table.SameOwner, k.Name)`, `true`},
	{"EnforcedKey", "joins.go", `return k.Enforced`, `return true`},
	{"Ring", "steps.go", ` && !ring`, ` && (!ring || ring)`},
	{"RowSecurity", "steps.go", `!s.table.RowSecurity && `, ``},
	{"RenamedColumns", "scans.go", ` || renamesColumns(n.alias, written)`, ``},
	{"PartitionsAlike", "scans.go", `!sameStem || !maps.EqualFunc(`, `!sameStem && !maps.EqualFunc(`},
	{"ScanOutput", "scans.go", `!n.isSubplan() && n.parent != nil && namesItsInput[n.parent.kind]`, `true`},
	{"HiddenColumns", "scans.go", `s.opaque || q.defs.hides`, `s.opaque`},
	{"HiddenCalls", "functions.go", ` || d.hides && !def.Sets`, ``},
	{"Functions", "functions.go", `def.Volatility == "i":`, `def.Volatility != "v":`},
	{"Pruning", "prepare.go", `('enable_partition_pruning', 'off')`, `('enable_partition_pruning', 'on')`},
	{"Busy", "prepare.go", `r.refuseBusy(s.table.Label, column)`, ``},
	{"SystemColumns", "prepare.go", `range systemColumns`, `range systemColumns[:0]`},
	{"SubqueryResults", "conditions.go", `q.results["$"+t.Text]; t.Kind != sqltext.Param || isResult {`,
		"q.results[\"$\"+t.Text]; t.Kind == sqltext.Param && isResult && len(q.paramTypes) > 0 {\n" +
			"return 0, true\n} else if t.Kind != sqltext.Param {"},
	{"Unwatched", "tree.go", `r.refuseUnwatched(t.name.Schema + "." + t.name.Table)`, `t.Table = new(catalog.Table)`},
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
				expectDifference(t, path, strings.Replace(string(source), w.old, w.new, 1))
			}
		})
	}
}

// expectDifference runs the test on a build in which a file has another source.
func expectDifference(t *testing.T, path, source string) {
	weak := filepath.Join(t.TempDir(), "weak.go")
	must(t, os.WriteFile(weak, []byte(source), 0o600))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: weak}})
	must(t, err)
	must(t, os.WriteFile(weak+".json", overlay, 0o600))
	out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", weak+".json", "-run", "TestPostgres",
		".", "-reads", "200000", "-seed", fmt.Sprint(*firstSeed)).CombinedOutput()
	found := regexp.MustCompile(difference + `.*\n.*`).Find(out)
	if found == nil {
		t.Fatalf("no difference was found:\n%s", out)
	}
	t.Logf("%s", found)
}
