package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io/fs"
	"slices"
)

const pipelineFile = "tokenizer.json"

// pipeline is tokenizer.json: the tokenizers library's steps from text to ids and back.
type pipeline struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
	Decoder       *step        `json:"decoder"`
	Model         struct {
		Type          string          `json:"type"`  // absent from old files
		Vocabulary    json.RawMessage `json:"vocab"` // its form depends on Type
		Merges        []spelledMerge  `json:"merges"`
		SubwordPrefix string          `json:"continuing_subword_prefix"`
		WordSuffix    string          `json:"end_of_word_suffix"`
		IgnoreMerges  bool            `json:"ignore_merges"`
		ByteFallback  bool            `json:"byte_fallback"`
		Unknown       *string         `json:"unk_token"`
	} `json:"model"`
}

// step is a normalizer, a pre-tokenizer, a post-processor or a decoder. It has the
// fields of every type that is read.
type step struct {
	Type string `json:"type"`

	PrefixSpace *bool `json:"add_prefix_space"` // ByteLevel, and Metaspace in old files
	UseRegex    *bool `json:"use_regex"`

	Pattern  struct{ String, Regex string } `json:"pattern"` // Split and Replace
	Behavior string                         `json:"behavior"`
	Invert   bool                           `json:"invert"`

	Content string `json:"content"` // Replace and Strip
	Start   int    `json:"start"`
	Stop    int    `json:"stop"`

	Prepend          string `json:"prepend"`
	IndividualDigits bool   `json:"individual_digits"`

	Replacement   string `json:"replacement"` // Metaspace
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"`

	Template []struct { // TemplateProcessing
		SpecialToken *struct{ ID string }
	} `json:"single"`
	SpecialTokens map[string]struct{ Tokens []string } `json:"special_tokens"`
	Classifier    [1]string                            `json:"cls"` // RobertaProcessing and BertProcessing

	// The steps of a "Sequence".
	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`
	Decoders      []*step `json:"decoders"`
}

// appendTo appends the step, or the steps that it is a sequence of.
func (s *step) appendTo(steps []*step) []*step {
	if s == nil {
		return steps
	}
	if s.Type != "Sequence" {
		return append(steps, s)
	}
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors, s.Decoders) {
		steps = inner.appendTo(steps)
	}
	return steps
}

func readTokenizerJSON(files fs.FS, s *settings) (*description, error) {
	var p pipeline
	if err := readJSON(files, pipelineFile, &p); err != nil {
		return nil, err
	}
	if err := p.refuseOtherModels(); err != nil {
		return nil, err
	}
	d, err := p.describe(s)
	if err != nil {
		return nil, err
	}
	return d, parseJSON(pipelineFile, p.Model.Vocabulary, &d.vocabulary)
}

// describe returns all but the vocabulary.
func (p *pipeline) describe(s *settings) (*description, error) {
	d := &description{
		merges: p.Model.Merges, added: s.addedTokens(p.Added),
		ignoreMerges: p.Model.IgnoreMerges, hasUnknown: p.Model.Unknown != nil || p.Model.ByteFallback,
	}
	preTokenizers := p.PreTokenizer.appendTo(nil)
	if len(preTokenizers) == 1 && preTokenizers[0].Type == "ByteLevel" && !s.isGeneric() {
		// GPT-2's class and those like it override the file with their settings.
		preTokenizers[0].PrefixSpace = &s.PrefixSpace
	}
	if err := d.readNormalizers(p.Normalizer.appendTo(nil)); err != nil {
		return nil, err
	}
	if err := d.readPreTokenizers(preTokenizers); err != nil {
		return nil, err
	}
	switch {
	case d.sentencePiece && !p.Model.ByteFallback:
		return nil, unsupported("has neither the pre-tokenizer ByteLevel nor byte_fallback")
	case d.sentencePiece && d.ignoreMerges:
		return nil, unsupported("sets ignore_merges without the pre-tokenizer ByteLevel")
	}
	return d, cmp.Or(d.readPostProcessors(p.PostProcessor.appendTo(nil)), d.readDecoders(p.Decoder.appendTo(nil)))
}

func (p *pipeline) refuseOtherModels() error {
	model := &p.Model
	switch kind := cmp.Or(model.Type, p.guessKind()); {
	case model.Vocabulary == nil:
		return corrupt("%s has no vocabulary", pipelineFile)
	case kind != "BPE":
		return unsupported("is %.40q", kind)
	case model.SubwordPrefix != "":
		return unsupported("sets continuing_subword_prefix")
	case model.WordSuffix != "":
		return unsupported("sets end_of_word_suffix")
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
