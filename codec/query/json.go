package query

import (
	"encoding/json"
	"fmt"
	"strings"
)

// SetFromJSON sets id to that of a filter which an operator has typed as JSON.
// Its error shows an empty filter, and never quotes the text.
func (id *ID[T]) SetFromJSON(text string) error {
	var v T
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields() // a misspelled field would name another record
	if decoder.Decode(&v) != nil {
		empty, err := json.Marshal(new(T))
		if err != nil {
			return fmt.Errorf("its filter cannot be typed as JSON: %w", err)
		}
		return fmt.Errorf("it is not a valid query; write the filter as JSON, like %s", empty)
	}
	*id = Of(v)
	return nil
}
