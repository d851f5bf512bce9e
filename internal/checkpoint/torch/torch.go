// Package torch reads the table of contents of a file written by torch.save, in
// its zip form or the legacy one that came before PyTorch 1.6.
//
// The contents are a pickle: a program for Python to run. Here nothing is run. A
// small machine follows the steps that describe tensors, within fixed bounds on
// time and memory, and refuses any pickle that names something else.
package torch

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// Read returns the tensors of a state dictionary by name. In a training checkpoint,
// they are the model's.
func Read(file *weights.File) (map[string]weights.Entry, error) {
	magic, err := file.Bytes("the start", 0, 2)
	if err != nil {
		return nil, err
	}
	if string(magic) == "PK" {
		return readZip(file)
	}
	return readLegacy(file)
}

// An extent is where a storage's bytes lie in the file.
type extent struct{ offset, length int64 }

// readZip reads an archive of one folder, which holds the pickle as data.pkl and
// each storage as data/KEY.
func readZip(file *weights.File) (map[string]weights.Entry, error) {
	reader, err := zip.NewReader(file, file.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) || len(reader.File) == 0 {
		return nil, weights.Invalid("the file is cut short or damaged: its zip directory cannot be read; download it again")
	}
	a := archive{file: file, members: make(map[string]*zip.File)}
	for _, member := range reader.File {
		a.members[member.Name] = member
		if folder, name := path.Split(member.Name); name == "data.pkl" && a.folder == "" {
			a.folder = folder
		}
	}
	if a.members[a.folder+"byteorder"] != nil {
		if order, err := a.read("byteorder"); err != nil {
			return nil, err
		} else if string(order) != "little" {
			return nil, weights.Unsupported("its byte order is %.20q; save it again on a little-endian machine", order)
		}
	}
	pickle, err := a.read("data.pkl")
	if err != nil {
		return nil, err
	}
	state, _, err := unpickle(pickle)
	if err != nil {
		return nil, err
	}
	tensors, err := namedTensors(state.object)
	if err != nil {
		return nil, err
	}
	return locate(file, tensors, func(key string) (extent, error) { return a.find("data/" + key) })
}

type archive struct {
	file    *weights.File
	folder  string
	members map[string]*zip.File
}

func (a archive) find(name string) (extent, error) {
	member := a.members[a.folder+name]
	if member == nil {
		return extent{}, weights.Invalid("the zip archive has no %.100q, so it is damaged or not from torch.save", name)
	}
	if member.Method != zip.Store {
		return extent{}, weights.Unsupported("the zip archive is compressed; load it in Python and save it again")
	}
	offset, err := member.DataOffset()
	if err != nil || offset < 0 || offset > a.file.Size() || member.CompressedSize64 > uint64(a.file.Size()-offset) {
		return extent{}, weights.CutShort(fmt.Sprintf("%.100q", name), a.file.Size())
	}
	return extent{offset, int64(member.CompressedSize64)}, nil
}

func (a archive) read(name string) ([]byte, error) {
	where, err := a.find(name)
	if err != nil {
		return nil, err
	}
	return a.file.Bytes(name, where.offset, min(where.length, maxPickleBytes))
}

// legacyMagic is the number that the first pickle of a legacy file holds.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// readLegacy reads five pickles: a magic number, a version, the system's sizes,
// the state dictionary and the storages' keys. The storages follow in that
// order, each after a 64-bit count of its values, always little-endian.
func readLegacy(file *weights.File) (map[string]weights.Entry, error) {
	head, err := file.Bytes("the pickles", 0, min(file.Size(), maxPickleBytes))
	if err != nil {
		return nil, err
	}
	var objects [5]pickled
	rest := head
	for i := range objects {
		if objects[i], rest, err = unpickle(rest); err != nil {
			return nil, err
		}
		if i == 0 && !bytes.Contains(head[:len(head)-len(rest)], []byte(legacyMagic)) {
			return nil, weights.Invalid("it is a pickle, but not one that torch.save wrote")
		}
	}
	tensors, err := namedTensors(objects[3].object)
	if err != nil {
		return nil, err
	}
	keys, ok := objects[4].object.(*list)
	if !ok {
		return nil, errArguments("its storages")
	}
	extents, err := walkStorages(file, int64(len(head)-len(rest)), keys.items, objects[3].storages)
	if err != nil {
		return nil, err
	}
	return locate(file, tensors, func(key string) (extent, error) { return extents[key], nil })
}

// walkStorages finds the storages of a legacy file, which start at offset.
func walkStorages(file *weights.File, offset int64, keys []any, named []*storage) (map[string]extent, error) {
	storages := make(map[string]*storage)
	for _, s := range named {
		if other := storages[s.key]; other != nil && (other.element != s.element || other.count != s.count) {
			return nil, errArguments("a shared storage")
		}
		storages[s.key] = s
	}
	extents := make(map[string]extent)
	for _, item := range keys {
		key, _ := item.(string)
		s := storages[key]
		if _, repeated := extents[key]; s == nil || repeated {
			return nil, errArguments("its storages")
		}
		prefix, err := file.Bytes("a storage", offset, 8)
		if err != nil {
			return nil, err
		}
		if count := binary.LittleEndian.Uint64(prefix); count != uint64(s.count) {
			return nil, weights.Invalid("the file is damaged: a storage of %d values claims %d; download it again", s.count, count)
		}
		extents[key] = extent{offset + 8, s.count * s.bytes}
		if offset += 8 + s.count*s.bytes; offset > file.Size() {
			return nil, weights.CutShort("a storage", file.Size())
		}
	}
	return extents, nil
}

// modelKeys lists the keys under which training loops keep a model's state dictionary,
// best first.
func modelKeys() []string {
	return []string{"model", "state_dict", "model_state_dict", "model_state", "module"}
}

// stateDict returns the dictionary that holds the model's tensors.
func stateDict(d *dict) *dict {
	isTensor := func(value any) bool { _, ok := value.(*tensor); return ok }
	for _, key := range modelKeys() {
		for i := 0; i < len(d.pairs); i += 2 {
			if inner, ok := d.pairs[i+1].(*dict); ok && d.pairs[i] == key {
				if slices.ContainsFunc(inner.pairs, isTensor) {
					return inner
				}
				break
			}
		}
	}
	return d
}

// namedTensors returns the tensors of a state dictionary.
func namedTensors(state any) (map[string]*tensor, error) {
	tensors := make(map[string]*tensor)
	if d, ok := state.(*dict); ok {
		d = stateDict(d)
		for i := 0; i < len(d.pairs); i += 2 {
			name, isName := d.pairs[i].(string)
			if t, isTensor := d.pairs[i+1].(*tensor); isName && isTensor {
				tensors[name] = t
			}
			if len(tensors) > weights.MaxTensors {
				return nil, weights.Invalid("it lists more than %d tensors", weights.MaxTensors)
			}
		}
	}
	if len(tensors) == 0 {
		return nil, weights.Unsupported("it is not a dictionary of tensors, and has none under %s; save the model's state_dict(), or use save_pretrained()",
			strings.Join(modelKeys(), ", "))
	}
	return tensors, nil
}

func locate(file *weights.File, tensors map[string]*tensor, find func(key string) (extent, error)) (map[string]weights.Entry, error) {
	entries := make(map[string]weights.Entry, len(tensors))
	for name, t := range tensors {
		where, err := find(t.key)
		if err != nil {
			return nil, err
		}
		skipped := (t.skip + t.offset) * t.bytes
		if where.length != t.count*t.bytes || skipped > where.length {
			return nil, weights.Invalid("the file is damaged: tensor %.200q starts at value %d of a storage of %d %s values, which has %d bytes",
				name, t.skip+t.offset, t.count, t.kind, where.length)
		}
		entries[name] = weights.Entry{
			File: file, Type: t.kind, Shape: t.shape, Strides: t.strides,
			Offset: where.offset + skipped, Length: where.length - skipped,
		}
	}
	return entries, nil
}
