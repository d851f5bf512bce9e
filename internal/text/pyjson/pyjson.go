// Package pyjson reads JSON as Python writes it, where a number may be NaN or Infinity.
package pyjson

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
)

// Strings are matched too, so that their contents are passed over.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// Unmarshal is [json.Unmarshal], but takes NaN, Infinity and -Infinity for strings. So
// they do no harm in a key that is not read, and are an error where a number is wanted.
func Unmarshal(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if _, malformed := errors.AsType[*json.SyntaxError](err); !malformed {
		return err
	}
	return json.Unmarshal(stringOrNonFinite.ReplaceAllFunc(data, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return slices.Concat([]byte{'"'}, match, []byte{'"'})
	}), into)
}
