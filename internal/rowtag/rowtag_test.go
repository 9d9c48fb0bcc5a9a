package rowtag_test

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace/grammar"
)

// The names are a stored format. If this fails, fix the code.
func TestGoldenNames(t *testing.T) {
	long := strings.Repeat("abcdefghij", 7)
	digester, err := seal.NewDigester(bytes.Repeat([]byte{2}, 32))
	if err != nil {
		t.Fatal(err)
	}
	keyed := rowtag.Namer{Digester: digester}
	for _, c := range [][2]string{
		{rowtag.Table("issues"), "sql/issues"},
		{rowtag.Table("Billing.a/b é"), "sql/Billing.a_b é"},
		{rowtag.Table(long), "sql/" + long[:58] + ".."},
		{rowtag.Rows("issues", "", ""), "sql/issues//8ee3bd865f57"},
		{rowtag.AnyChange("issues"), "sql/issues//8ee3bd865f57"},
		{rowtag.UpdateOrDelete("issues"), "sql/issues//efd580675adc"},
		{rowtag.Database("epoch"), "sql//afc9b31d9f3f"},
		{rowtag.Unwatched, "sql//17e1be415c6c"},
		{keyed.Rows("issues", "org_id", "3432"), "sql/issues/org_id/8d07ef8fbb21"},
		{keyed.Rows("issues", "", ""), "sql/issues//8ee3bd865f57"},
		{rowtag.Rows("issues", "org_id+project_id", "3432,null"), "sql/issues/org_id+project_id/1cbdfe4a4c59"},
		{rowtag.Rows(long, "id", "31"), "sql/" + long[:42] + "../id/f29a8f7baa7e"},
		{rowtag.Rows(long, long, "31"), "sql/" + long[:21] + "../" + long[:21] + "../d8aab26c053d"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestEveryTagStaysReadableInAKey(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 2)), []string{"a", "b", "c", "_", "/", "+", " ", "é", "表", "\xff"}
	name := func(least int) (s string) {
		for range least + random.IntN(70) {
			s += letters[random.IntN(len(letters))]
		}
		return s
	}
	for range 1000 {
		table, columns := name(1), name(0)
		for _, tag := range []string{rowtag.Table(table), rowtag.Rows(table, columns, "31")} {
			if _, ok := rowtag.Parse(tag); !ok || strings.Contains(grammar.Service("s").Tag(tag), grammar.DigestMark) {
				t.Fatalf("%q is not parsed, or is digested", tag)
			}
		}
	}
}

func TestParse(t *testing.T) {
	for tag, want := range map[string]rowtag.Name{
		"sql/issues":                  {Table: "issues"},
		"sql/issues//0123456789ab":    {Table: "issues", Digest: "0123456789ab"},
		"sql/issues/a+b/0123456789ab": {Table: "issues", Columns: []string{"a", "b"}, Digest: "0123456789ab"},
		"sale":                        {},
		"sql/":                        {},
		"sql/a/b":                     {},
		"sql/a/b/not-a-digest":        {},
	} {
		if got, ok := rowtag.Parse(tag); !reflect.DeepEqual(got, want) || ok != (want.Table != "") {
			t.Errorf("%s: got %+v, %v", tag, got, ok)
		}
	}
}
