package tokenizer

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"strings"
	"sync"
)

// Arrays is a tokenizer as a GGUF file holds it.
type Arrays struct {
	Tokens []string // spellings, by id
	Kinds  []Kind   // one for each token
	Merges []string // "left right", by rank

	Start, End  int  // ids of the start and end tokens, or -1
	PrefixSpace bool // a space is put before each text
	AddStart    bool // the start token is put before each prompt
}

// Kind is the part that a token plays.
type Kind uint8

// The kinds of token.
const (
	Ordinary Kind = iota // a byte, or the result of a merge
	Added                // matched whole in the text
	Special              // matched whole, but only where the caller asks
	Padding              // no token: its id only fills up the model's vocabulary
)

// Folder returns a folder for a tokenizer that has no files of its own. [Load]
// builds the tokenizer straight from the arrays. Any other reader finds
// vocab.json, merges.txt and tokenizer_config.json, which are written when it
// first opens a file. An error of read is that of Load and of every Open.
func Folder(read func() (*Arrays, error)) fs.FS {
	return &arrayFolder{read, sync.OnceValues(func() (fs.FS, error) {
		arrays, err := read()
		if err != nil {
			return nil, err
		}
		return arrays.write()
	})}
}

type arrayFolder struct {
	read  func() (*Arrays, error)
	files func() (fs.FS, error)
}

func (f *arrayFolder) Open(name string) (fs.File, error) {
	files, err := f.files()
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return files.Open(name)
}

func (f *arrayFolder) load() (*Tokenizer, error) {
	a, err := f.read()
	if err != nil {
		return nil, err
	}
	vocabulary, s := a.vocabulary()
	d := s.describe(vocabulary)
	d.merges = make([]spelledMerge, len(a.Merges))
	for rank, merge := range a.Merges {
		if err := d.merges[rank].parse(merge); err != nil {
			return nil, corrupt("%w", err)
		}
	}
	s.addSpecialTokens(d)
	return d.build()
}

// vocabulary returns what vocab.json and tokenizer_config.json would hold.
func (a *Arrays) vocabulary() (map[string]int, *settings) {
	vocabulary := make(map[string]int, len(a.Tokens))
	s := &settings{Class: "GPT2Tokenizer", PrefixSpace: a.PrefixSpace, AddStart: a.AddStart, Added: map[int]addedToken{}}
	for id, token := range a.Tokens {
		kind := a.Kinds[id]
		if kind != Padding {
			vocabulary[token] = id
		}
		if kind == Added || kind == Special {
			s.Added[id] = addedToken{Content: token, Special: kind == Special, Normalized: kind == Added}
		}
	}
	named := func(id int) *addedToken {
		if id < 0 || id >= len(a.Tokens) || vocabulary[a.Tokens[id]] != id {
			return nil
		}
		return &addedToken{Content: a.Tokens[id]}
	}
	s.Start, s.End = named(a.Start), named(a.End)
	return vocabulary, s
}

// write returns the tokenizer's files in the formats of the Hugging Face hub.
func (a *Arrays) write() (fs.FS, error) {
	vocabulary, s := a.vocabulary()
	added := make(map[int]any)
	for id, token := range s.Added {
		added[id] = map[string]any{"content": token.Content, "special": token.Special, "normalized": token.Normalized}
	}
	config := map[string]any{
		"tokenizer_class": s.Class, "added_tokens_decoder": added,
		"add_prefix_space": s.PrefixSpace, "add_bos_token": s.AddStart,
	}
	for role, token := range map[string]*addedToken{"bos_token": s.Start, "eos_token": s.End} {
		if token != nil {
			config[role] = token.Content
		}
	}
	vocabularyJSON, vocabularyErr := json.Marshal(vocabulary)
	configJSON, configErr := json.Marshal(config)
	if err := errors.Join(vocabularyErr, configErr); err != nil {
		return nil, err
	}
	return inMemory(map[string][]byte{
		"vocab.json":            vocabularyJSON,
		"merges.txt":            []byte("#version: 0.2\n" + strings.Join(a.Merges, "\n") + "\n"),
		"tokenizer_config.json": configJSON,
	})
}

// inMemory returns files as an uncompressed zip archive, which is the standard
// library's only in-memory file system outside its testing packages.
func inMemory(files map[string][]byte) (fs.FS, error) {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for name, data := range files {
		file, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
		if err == nil {
			_, err = file.Write(data)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(buffer.Bytes()), int64(buffer.Len()))
}
