package server

// This file reads JSON a field at a time. Decoding into a struct would take null
// in a list for zero, build a list of any length before it could be counted, and
// not say which field was malformed or nested too deeply.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"unicode/utf8"
)

// maxFields bounds an object's fields, known or not.
const maxFields = 256

// A value is a part of a request. One that is absent or null gives each reader's
// default. The first fault is kept for the whole request, so that a handler can
// read on and check once.
type value struct {
	name  string          // such as messages[0].content
	raw   json.RawMessage // valid JSON, or nil
	fault *error
}

// An object is a value with fields.
type object struct {
	value
	fields map[string]json.RawMessage
}

func parseBody(body []byte) *object {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	v := value{raw: bytes.TrimSpace(body), fault: new(error)}
	if len(v.raw) == 0 {
		v.reject("is empty; it must be a JSON object")
	}
	return v.object(maxFields)
}

func (v value) err() error    { return *v.fault }
func (v value) present() bool { return len(v.raw) > 0 }

// is tells a value's type by its first byte.
func (v value) is(first byte) bool { return v.present() && v.raw[0] == first }

// listStarts tells the type of a list's first entry likewise, or with ']' that it has none.
func (v value) listStarts(first byte) bool {
	return v.is('[') && bytes.TrimSpace(v.raw[1:])[0] == first
}

func (v value) fail(err error) { *v.fault = cmp.Or(*v.fault, err) }

// reject completes a sentence that starts with the value's name.
func (v value) reject(format string, args ...any) {
	if v.name == "" {
		format = "the body " + format
	}
	v.fail(invalid(v.name, format, args...))
}

func (v value) required() value {
	if !v.present() {
		v.fail(invalid(v.name, "is required").withCode("missing_required_parameter"))
	}
	return v
}

func (o *object) get(field string) value {
	v := o.value
	if v.name != "" {
		v.name += "."
	}
	v.name += fmt.Sprintf("%.64s", field)
	if v.raw = o.fields[field]; string(v.raw) == "null" {
		v.raw = nil
	}
	return v
}

// open returns a decoder that stands inside the value, or nil.
func (v value) open(bracket byte, kind string) *json.Decoder {
	if !v.is(bracket) {
		if v.present() {
			v.reject("must be %s", kind)
		}
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(v.raw))
	_, _ = decoder.Token() // the bracket
	return decoder
}

// object is also what checks the body's syntax, so it alone expects invalid JSON.
func (v value) object(limit int) *object {
	o := &object{value: v, fields: make(map[string]json.RawMessage)}
	decoder := v.open('{', "a JSON object")
	if decoder == nil {
		return o
	}
	for count := 1; decoder.More(); count++ {
		token, err := decoder.Token()
		field, named := token.(string)
		if !named {
			v.reject("is not valid JSON at byte %d: %v", decoder.InputOffset(), err)
			return o
		}
		var raw json.RawMessage
		switch err := decoder.Decode(&raw); {
		case err != nil:
			o.get(field).reject("is not valid JSON: %v", err)
		case !utf8.Valid(raw):
			o.get(field).reject("is not valid UTF-8")
		case count > limit:
			v.reject("has more than %d fields", limit)
		default:
			o.fields[field] = raw
			continue
		}
		return o
	}
	if _, err := decoder.Token(); err != nil {
		v.reject("is not valid JSON: the object is not closed")
	} else if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		v.reject("is not valid JSON: something follows the object")
	}
	return o
}

// list returns the entries of a list, of which none may be null.
func (v value) list(limit int) []value {
	var entries []value
	for decoder := v.open('[', "a list"); decoder != nil && decoder.More(); {
		if len(entries) == limit {
			v.reject("has more than %d entries", limit)
			return nil
		}
		entry := value{name: fmt.Sprintf("%s[%d]", v.name, len(entries)), fault: v.fault}
		if err := decoder.Decode(&entry.raw); err != nil || string(entry.raw) == "null" {
			entry.reject("may not be null")
			return nil
		}
		entries = append(entries, entry)
	}
	return entries
}

// ids returns a list of token ids. It may be millions long, so it is not read by list.
func (v value) ids(vocabulary int) []int32 {
	ids := []int32{}
	if v.open('[', "a list of token ids") == nil || v.listStarts(']') {
		return ids
	}
	for entry := range bytes.SplitSeq(v.raw[1:len(v.raw)-1], []byte(",")) {
		id, ok := parseID(string(bytes.TrimSpace(entry)), vocabulary)
		if !ok {
			v.reject("has %.24q at index %d; a token id is a whole number from 0 to %d", entry, len(ids), vocabulary-1)
			break
		}
		ids = append(ids, id)
	}
	return ids
}

func parseID(text string, vocabulary int) (int32, bool) {
	id, err := strconv.ParseInt(text, 10, 32)
	return int32(id), err == nil && id >= 0 && int(id) < vocabulary
}

func (v value) text() (text string) {
	if v.present() && (!v.is('"') || json.Unmarshal(v.raw, &text) != nil) {
		v.reject("must be a string")
	}
	return text
}

func (v value) boolean() bool {
	if v.present() && !v.is('t') && !v.is('f') {
		v.reject("must be true or false")
	}
	return v.is('t')
}

func (v value) number(absent, least, most float64) float64 {
	if !v.present() {
		return absent
	}
	x, err := strconv.ParseFloat(string(v.raw), 64)
	if err != nil || x < least || x > most {
		v.reject("must be a number from %g to %g", least, most)
		return absent
	}
	return x
}

// integer also takes 16.0, which is how some languages write it.
func (v value) integer(absent, least, most int) int {
	if !v.present() {
		return absent
	}
	x, err := strconv.ParseFloat(string(v.raw), 64)
	if err != nil || x != math.Trunc(x) || x < float64(least) || x > float64(most) {
		v.reject("must be a whole number from %d to %d", least, most)
		return absent
	}
	return int(x)
}
