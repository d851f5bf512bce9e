package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io/fs"
	"slices"
)

const pipelineFile = "tokenizer.json"

// pipeline is tokenizer.json: the tokenizers library's steps from text to ids.
type pipeline struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
	Model         struct {
		Type          string          `json:"type"`  // absent from old files
		Vocabulary    json.RawMessage `json:"vocab"` // its form depends on Type
		Merges        []spelledMerge  `json:"merges"`
		SubwordPrefix string          `json:"continuing_subword_prefix"`
		WordSuffix    string          `json:"end_of_word_suffix"`
		IgnoreMerges  bool            `json:"ignore_merges"`
	} `json:"model"`
}

// step is a normalizer, a pre-tokenizer or a post-processor.
type step struct {
	Type        string `json:"type"`
	PrefixSpace bool   `json:"add_prefix_space"`
	UseRegex    *bool  `json:"use_regex"`
	Template    []struct {
		SpecialToken struct{ ID string }
	} `json:"single"`

	// The steps of a "Sequence".
	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`
}

// appendTo appends the step, or the steps that it is a sequence of.
func (s *step) appendTo(steps []*step) []*step {
	if s == nil {
		return steps
	}
	if s.Type != "Sequence" {
		return append(steps, s)
	}
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = inner.appendTo(steps)
	}
	return steps
}

func readTokenizerJSON(files fs.FS, s *settings) (*description, error) {
	var p pipeline
	if err := readJSON(files, pipelineFile, &p); err != nil {
		return nil, err
	}
	if err := p.refuseOtherKinds(); err != nil {
		return nil, err
	}
	d := &description{merges: p.Model.Merges, added: s.addedTokens(p.Added), prefixSpace: s.PrefixSpace}
	if s.isGeneric() {
		// Every other class of transformers overrides the file with its settings.
		d.prefixSpace = p.PreTokenizer.appendTo(nil)[0].PrefixSpace
	}
	for _, processor := range p.PostProcessor.appendTo(nil) {
		if len(processor.Template) > 0 {
			d.lead = processor.Template[0].SpecialToken.ID
		}
	}
	return d, parseJSON(pipelineFile, p.Model.Vocabulary, &d.vocabulary)
}

func (p *pipeline) refuseOtherKinds() error {
	model := &p.Model
	if model.Vocabulary == nil {
		return corrupt("%s has no vocabulary", pipelineFile)
	}
	if kind := cmp.Or(model.Type, p.guessKind()); kind != "BPE" {
		return unsupported("is %.40q", kind)
	}
	if normalizers := p.Normalizer.appendTo(nil); len(normalizers) > 0 {
		return unsupported("has the normalizer %.40q", normalizers[0].Type)
	}
	splitters := p.PreTokenizer.appendTo(nil)
	if i := slices.IndexFunc(splitters, func(s *step) bool { return s.Type != "ByteLevel" }); i >= 0 {
		return unsupported("has the pre-tokenizer %.40q", splitters[i].Type)
	}
	switch {
	case len(splitters) != 1:
		return unsupported("has %d pre-tokenizers of type ByteLevel", len(splitters))
	case splitters[0].UseRegex != nil && !*splitters[0].UseRegex:
		return unsupported("turns use_regex off")
	case model.SubwordPrefix != "":
		return unsupported("sets continuing_subword_prefix")
	case model.WordSuffix != "":
		return unsupported("sets end_of_word_suffix")
	case model.IgnoreMerges:
		return unsupported("sets ignore_merges")
	}
	return nil
}

// guessKind tells a model's type from its fields, as the tokenizers library does
// for files that were written before it recorded one.
func (p *pipeline) guessKind() string {
	switch {
	case p.Model.Merges != nil:
		return "BPE"
	case bytes.HasPrefix(p.Model.Vocabulary, []byte("[")):
		return "Unigram"
	case p.Model.SubwordPrefix != "":
		return "WordPiece"
	}
	return "WordLevel"
}
