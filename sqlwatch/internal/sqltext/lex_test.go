package sqltext

import (
	"strings"
	"testing"
)

// spell writes each token after a letter for its kind.
func spell(tokens Tokens) string {
	texts := make([]string, len(tokens))
	for i, t := range tokens {
		texts[i] = string(" wqsnpom"[t.Kind]) + ":" + t.Text
	}
	return strings.Join(texts, " ")
}

func TestSplit(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, want string
	}{
		{Postgres, `Éa$B."x""Y"::int>=-1.5`, `w:Éa$b m:. q:x"Y m::: w:int o:>=- n:1.5`},
		{Postgres, `'a''b\' E'\';' $t$ $$; $t$ $12`, `s:a'b\ s:\'; s: $$;  p:12`},
		{Postgres, "E'a' -- more\n '\\';' x", `s:a\'; w:x`},
		{Postgres, "a/* /* ; */ ; */+-- ;\rb", `w:a o:+ w:b`},
		{SQLite, "a /* /* */ [b';] `c``` $d -- \r;", "w:a q:b'; q:c` m:$ w:d"},
	} {
		tokens, err := Split(c.text, c.dialect)
		if got := spell(tokens); err != nil || got != c.want {
			t.Errorf("%s\n got: %s, %v\nwant: %s", c.text, got, err, c.want)
		}
	}
	for _, text := range []string{`'a`, `"a`, `E'\'`, `$a$ $b$`, `/* /* */`, `U&"a"`} {
		if tokens, err := Split(text, Postgres); err == nil {
			t.Errorf("%s gave %s and no error", text, spell(tokens))
		}
	}
}

func TestGroups(t *testing.T) {
	tokens, _ := Split(`((a, b), c[1, 2], ',');;`, Postgres)
	statement, single := tokens.Statement()
	inner, enclosed := statement.Inside("(")
	if parts := inner.Cut(","); !single || !enclosed || len(parts) != 3 {
		t.Errorf("single: %t, enclosed: %t, parts: %v", single, enclosed, parts)
	}
	if _, enclosed := inner.Inside("("); enclosed {
		t.Error("a list that starts with a parenthesis was taken for one pair")
	}
}
