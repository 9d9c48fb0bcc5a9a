package query

import (
	"encoding/json"
	"strings"
)

// SetFromJSON sets id to that of a filter which an operator has typed as JSON.
func (id *ID[T]) SetFromJSON(text string) error {
	var v T
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields() // a misspelled field would name another record
	if err := decoder.Decode(&v); err != nil {
		return err
	}
	*id = Of(v)
	return nil
}
