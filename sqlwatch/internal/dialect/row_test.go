package dialect

import (
	"fmt"
	"testing"
)

// These rows are a stored format. If this fails, fix the code.
func TestDecode(t *testing.T) {
	const whole = "[] false false"
	var d Decoder
	for change, want := range map[string]string{
		"INSERT\t[[\"a\"], [\"a\", \"b\"]]\tNULL,NULL,NULL,'1','1','',": "[{a 31} {a+b 31,}] true true",
		"DELETE\t[[\"a\"]]\t'NULL',NULL,":                               "[{a 4e554c4c}] false true",
		"UPDATE\t[[\"a\"]]\t'''',E'\\\\'',\t',":                         "[{a 27} {a 5c272c09}] false true",
		"UPDATE\t[[\"a\"]]\tX'00FF',":                                   "[{a 00ff}] false true",
		"INSERT\t[]\t":                                                  "[] true true",

		"":                                whole,
		CaughtUp:                          whole,
		"TRUNCATE\t[[\"a\"]]\tNULL,NULL,": whole,
		"UPDATE\t[[\"a\"]]\t":             whole,
		"UPDATE\t[[\"a\"]]\t'1":           whole,
		"UPDATE\t[[\"a\"]]\t'1'":          whole,
		"UPDATE\t[[\"a\"]]\tX'0',":        whole,
		"UPDATE\t[[\"a\", \"b\"]]\t'1',":  whole,
		"UPDATE\t[[]]\t'1',":              whole,
		"UPDATE\t{\t'1',":                 whole,
	} {
		if got := fmt.Sprint(d.Decode(Row{Change: change})); got != want {
			t.Errorf("%q: got %s, want %s", change, got, want)
		}
	}
}
