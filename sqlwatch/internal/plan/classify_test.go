package plan

import (
	"reflect"
	"testing"
)

func TestClassify(t *testing.T) {
	query := Statement{Verb: "select", Query: true}
	update := Statement{Verb: "update", Writes: true}
	for text, want := range map[string]Statement{
		`(SELECT count(*), t.update, 'delete' FROM t WHERE a IN ($1) FOR UPDATE);;`: query,
		"-- insert\nTABLE t":                query,
		`SELECT save($1)`:                   {Verb: "select", Query: true, Calls: true},
		`SELECT mine.count(1)`:              {Verb: "select", Query: true, Calls: true},
		`SELECT 1 INTO t`:                   {Verb: "select", Writes: true},
		`WITH d AS (DELETE FROM t) TABLE d`: {Verb: "select", Writes: true},
		`SELECT 1; SELECT 2`:                {Verb: "select", Several: true, Writes: true},
		`SELECT 'open`:                      {Verb: "select", Writes: true},
		`Commit`:                            {Verb: "commit", Writes: true},
		``:                                  {Writes: true},
		`UPDATE t SET (a, b) = (1, 2)`:      update,
		`INSERT INTO s.t (a) VALUES (1) ON CONFLICT (a) DO NOTHING`: {Verb: "insert", Writes: true},
		`UPDATE t SET a[1] = 2`:                update,
		`UPDATE OR REPLACE t SET a = 1`:        update,
		`UPDATE t SET a = 1 FROM u, v WHERE x`: update,
		`UPDATE ONLY s."T" t SET A = coalesce(b, 1), c=now() WHERE d = 1 RETURNING e, f`: {
			Verb: "update", Writes: true, Table: []string{"s", "T"}, Sets: []string{"a", "c"},
		},
	} {
		if got := Classify(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\n got: %+v\nwant: %+v", text, got, want)
		}
	}
}

func FuzzClassify(f *testing.F) {
	for _, text := range []string{`UPDATE a. SET`, `$a$`, `E'\`, `U&"a"`, `/*/`, `update set`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s := Classify(text); s.Query == s.Writes || s.Query && s.Several {
			t.Errorf("%q: %+v", text, s)
		}
	})
}
