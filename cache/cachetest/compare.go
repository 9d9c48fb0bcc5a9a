package cachetest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// compare returns the lines of a report on how now differs from old, or none.
func compare(old, now manifest) (report []string) {
	if old.service != now.service {
		report = append(report, fmt.Sprintf("service %s is now %s: all keys under %[1]s: go cold, "+
			"and neither build sees the other's invalidations", old.service, now.service))
	}
	for _, before := range old.sections {
		if _, ok := now.section(before.name); !ok {
			report = append(report, fmt.Sprintf("%s %s: removed", before.kind, before.name), coldLine(before))
		}
	}
	for _, after := range now.sections {
		before, ok := old.section(after.name)
		if !ok {
			report = append(report, fmt.Sprintf("%s %s: added", after.kind, after.name), "  new keys: "+after.get("key"))
			if from, ok := formerName(old, now, after); ok {
				report = append(report, fmt.Sprintf("  warning: if this is %s renamed, "+
					"the two builds miss each other's record and entity invalidations while both run", from))
			}
		} else if changes := compareSections(before, after); len(changes) > 0 {
			report = append(append(report, fmt.Sprintf("%s %s:", after.kind, after.name)), changes...)
		}
	}
	return report
}

// formerName finds a removed section that added may have replaced.
func formerName(old, now manifest, added section) (string, bool) {
	// An entity is renamed when it starts to hide its ids.
	idType := func(s section) string { return strings.TrimPrefix(s.get("id"), "hidden ") }
	for _, s := range old.sections {
		if _, kept := now.section(s.name); !kept && s.kind == added.kind && idType(s) == idType(added) {
			return s.name, true
		}
	}
	return "", false
}

func coldLine(s section) string { return "  keys that go cold: " + s.get("key") }

func compareSections(old, now section) (lines []string) {
	if old.kind != now.kind {
		lines = append(lines, fmt.Sprintf("  kind changed from %s to %s", old.kind, now.kind))
	}
	for _, word := range factWords {
		if word != "key" {
			lines = append(lines, compareFacts(old.all(word), now.all(word))...)
		}
	}
	// Secret changes how a value is written, but not the template.
	rekeyed := old.get("key") != now.get("key") ||
		!sameEncoding(old.all("scope"), now.all("scope")) || !sameEncoding(old.all("vary"), now.all("vary"))
	switch {
	case rekeyed:
		lines = append(lines, coldLine(old), "  new keys: "+now.get("key"))
	case len(lines) > 0:
		lines = append(lines, "  no key goes cold")
	}
	if old.get("id") != now.get("id") || !sameEncoding(old.all("scope"), now.all("scope")) {
		lines = append(lines, "  warning: with another id or scope, "+
			"the two builds may miss each other's record invalidations while both run")
	}
	return lines
}

// sameEncoding reports whether two lists of dimensions are written alike in keys.
func sameEncoding(old, now []fact) bool {
	return slices.EqualFunc(old, now, func(a, b fact) bool {
		return a.subject == b.subject && strings.HasPrefix(a.value, "secret") == strings.HasPrefix(b.value, "secret")
	})
}

// compareFacts describes the change between two lists of facts that have one word.
func compareFacts(old, now []fact) (lines []string) {
	if slices.Equal(old, now) {
		return nil
	}
	old, lines = applyRenames(old, now)
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf("  "+format, args...)) }
	removed, added := without(old, now), without(now, old)
	var recounted []fact // structs whose number of fields changed, which the fields' own lines explain
	for _, before := range removed {
		i := slices.IndexFunc(added, func(f fact) bool { return f.subject == before.subject })
		switch {
		case i < 0:
			say("%s removed%s", before.name(), aside(before.value))
			continue
		case uncounted(before) == uncounted(added[i]):
			recounted = append(recounted, added[i])
		default:
			say("%s changed from %s to %s", before.name(), cmp.Or(before.value, "plain"), cmp.Or(added[i].value, "plain"))
		}
		added = slices.Delete(added, i, i+1)
	}
	for _, after := range added {
		say("%s added%s", after.name(), aside(after.value))
	}
	before, after := without(old, removed), without(now, without(now, old))
	for i := range before {
		if before[i] != after[i] {
			say("%s now comes before %s", after[i].name(), before[i].subject)
			break
		}
	}
	if len(lines) == 0 {
		for _, f := range recounted {
			say("%s is now %s", f.name(), f.value)
		}
	}
	return lines
}

// applyRenames finds the fields that kept their place and type under a new name, and returns old
// with those names, in the paths of their parts too.
func applyRenames(old, now []fact) (_ []fact, lines []string) {
	old = slices.Clone(old)
	has := func(facts []fact, subject string) bool {
		return slices.ContainsFunc(facts, func(f fact) bool { return f.subject == subject })
	}
	for i := range min(len(old), len(now)) {
		from, to := old[i].subject, now[i].subject
		if old[i].word != "field" || old[i].value != now[i].value ||
			has(now, from) || has(old, to) || parent(from) != parent(to) {
			continue
		}
		lines = append(lines, fmt.Sprintf("  field %s renamed to %s", from, to))
		for j, f := range old {
			if rest, ok := strings.CutPrefix(f.subject, from); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
				old[j].subject = to + rest
			}
		}
	}
	return old, lines
}

func parent(path string) string { return path[:max(0, strings.LastIndex(path, "."))] }

var fieldCount = regexp.MustCompile(`^(\**struct) of \d+`)

func uncounted(f fact) string { return fieldCount.ReplaceAllString(f.value, "$1") }

func aside(value string) string {
	if value == "" {
		return ""
	}
	return " (" + value + ")"
}

// without returns facts less one occurrence of each of others.
func without(facts, others []fact) (rest []fact) {
	count := make(map[fact]int, len(others))
	for _, f := range others {
		count[f]++
	}
	for _, f := range facts {
		count[f]--
		if count[f] < 0 {
			rest = append(rest, f)
		}
	}
	return rest
}
