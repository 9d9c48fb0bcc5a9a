package fieldkey

import (
	"strings"
	"testing"
)

func TestWhichCredentialsAreGuessable(t *testing.T) {
	for text, want := range map[string]bool{
		"":                                  false,
		"?page=1":                           false,
		"Authorization: Bearer TOKEN":       false,
		"X-Api-Key: TOKEN|X-User-Id: 7":     false,
		"Cookie: theme=dark; session=TOKEN": false,
		"?api_key=TOKEN&sig=1":              false,
		"Authorization: Bearer 1234567890123456789":  true,
		"Authorization: basic TOKEN":                 true,
		"Authorization: Digest response=TOKEN":       true,
		"X-Api-Key: TOKEN|X-Db-Password: TOKEN":      true,
		"Cookie: theme=dark; language=de; pin=1234":  true,
		"?page=TOKEN&token=1":                        true,
		"?a=1;%70wd=TOKEN":                           true,
		"?token=%31%32%33%34%35%36%37%38%39%30":      true,
		"Authorization: Bearer TOKEN|?passwd=TOKEN2": true,
	} {
		var c Credentials
		for part := range strings.SplitSeq(strings.ReplaceAll(text, "TOKEN", "12345678901234567890"), "|") {
			if name, value, isField := strings.Cut(part, ": "); isField {
				c.AddField(name, []string{value})
			} else {
				c.AddQuery(strings.TrimPrefix(part, "?"))
			}
		}
		if c.Guessable() != want {
			t.Errorf("%q: guessable is %t", text, !want)
		}
	}
}
