package tokenizer

// This file reads the steps of tokenizer.json. Each is honoured or refused by name.

import (
	"cmp"
	"slices"
	"strings"
)

// maxPreTokenizers bounds the passes over a text.
const maxPreTokenizers = 8

// isOn reads a switch whose default is true.
func isOn(option *bool) bool { return option == nil || *option }

func (s *step) replaces(old, with string) bool {
	return s.Type == "Replace" && s.Pattern.String == old && s.Content == with
}

func (d *description) readNormalizers(steps []*step) error {
	n := &d.normalizer
	for _, s := range steps {
		switch {
		case s.Type == "NFC":
			n.nfc = true
		case s.Type == "Prepend" && s.Prepend == metaspace && !n.prepend:
			n.prepend = true
		case s.replaces(" ", metaspace):
			n.replace = true
		case s.Type == "Prepend":
			return unsupported("has the normalizer Prepend with %.40q", s.Prepend)
		case s.Type == "Replace":
			return unsupported("has the normalizer Replace of %.40q by %.40q", s.Pattern.String+s.Pattern.Regex, s.Content)
		default:
			return unsupported("has the normalizer %.40q", s.Type)
		}
	}
	if n.prepend && !n.replace {
		return unsupported("has the normalizer Prepend without Replace")
	}
	return nil
}

func (d *description) readPreTokenizers(steps []*step) error {
	if len(steps) > maxPreTokenizers {
		return unsupported("has more than %d pre-tokenizers", maxPreTokenizers)
	}
	// Once spaces are metaspaces or bytes are spelled, a pattern would see other characters.
	byteLevel, escaped := false, d.normalizer.replace
	for _, s := range steps {
		var err error
		switch {
		case !slices.Contains([]string{"ByteLevel", "Metaspace", "Split", "Digits"}, s.Type):
			err = unsupported("has the pre-tokenizer %.40q", s.Type)
		case byteLevel:
			err = unsupported("has the pre-tokenizer %s after ByteLevel", s.Type)
		case s.Type == "Digits" && s.IndividualDigits:
			d.splitters = append(d.splitters, aroundEachDigit)
		case s.Type == "Digits":
			d.splitters = append(d.splitters, aroundDigitRuns)
		case s.Type == "Metaspace":
			escaped, err = true, d.readMetaspace(s)
		case escaped:
			err = unsupported("has the pre-tokenizer %s after Metaspace or Replace", s.Type)
		case s.Type == "Split":
			err = d.readSplit(s)
		default:
			byteLevel = true
			d.readByteLevel(s)
		}
		if err != nil {
			return err
		}
	}
	if !byteLevel && !escaped {
		return unsupported("has neither of the pre-tokenizers ByteLevel and Metaspace")
	}
	if d.sentencePiece = escaped; escaped {
		d.splitters = append(d.splitters, beforeUnmergedSpace)
	}
	return nil
}

func (d *description) readByteLevel(s *step) {
	if s.PrefixSpace != nil && *s.PrefixSpace {
		d.splitters = append(d.splitters, addSpace)
	}
	if isOn(s.UseRegex) {
		d.splitters = append(d.splitters, byGPT2Pattern)
	}
}

func (d *description) readSplit(s *step) error {
	by, known := map[string]splitter{gpt2Pattern: byGPT2Pattern, llama3Pattern: byLlama3Pattern, qwen2Pattern: byQwen2Pattern}[s.Pattern.Regex]
	if !known {
		return unsupported("has the pre-tokenizer Split with the pattern %#.200q", s.Pattern.String+s.Pattern.Regex)
	}
	// These patterns match all of a text, so to remove what they do not match is to isolate the matches.
	if s.Behavior != "Isolated" && (s.Behavior != "Removed" || !s.Invert) {
		return unsupported("has the pre-tokenizer Split with the behavior %.40q", s.Behavior)
	}
	d.splitters = append(d.splitters, by)
	return nil
}

func (s *step) prependScheme() string {
	if !isOn(s.PrefixSpace) {
		return "never"
	}
	return cmp.Or(s.PrependScheme, "always")
}

func (d *description) readMetaspace(s *step) error {
	if s.Replacement != metaspace {
		return unsupported("has the pre-tokenizer Metaspace with the replacement %.40q", s.Replacement)
	}
	switch scheme := s.prependScheme(); scheme {
	case "always":
		d.splitters = append(d.splitters, addMetaspace)
	case "first":
		d.splitters = append(d.splitters, addFirstMetaspace)
	case "never":
	default:
		return unsupported("has the pre-tokenizer Metaspace with the prepend_scheme %.40q", scheme)
	}
	if isOn(s.Split) {
		d.splitters = append(d.splitters, beforeEachSpace)
	}
	return nil
}

// readPostProcessors finds the token that goes before a text. Those that go after it
// are left out, since a prompt is to be continued.
func (d *description) readPostProcessors(steps []*step) error {
	var leading []string
	for _, s := range steps {
		switch s.Type {
		case "ByteLevel": // it only trims spaces from offsets
		case "RobertaProcessing", "BertProcessing":
			leading = append(leading, s.Classifier[0])
		case "TemplateProcessing":
			for _, part := range s.Template {
				if part.SpecialToken == nil {
					break
				}
				if special, ok := s.SpecialTokens[part.SpecialToken.ID]; ok {
					leading = append(leading, special.Tokens...)
				} else {
					leading = append(leading, part.SpecialToken.ID)
				}
			}
		default:
			return unsupported("has the post-processor %.40q", s.Type)
		}
		if len(leading) > 1 {
			return unsupported("has a post-processor that puts %d tokens before a text", len(leading))
		}
	}
	d.lead = strings.Join(leading, "")
	return nil
}

// readDecoders checks that the decoders undo the vocabulary's spelling, as Token does,
// and finds whether they strip the space that was put before the text.
func (d *description) readDecoders(steps []*step) error {
	if len(steps) == 0 {
		d.stripSpace = d.normalizer.prepend || slices.ContainsFunc(d.splitters, func(s splitter) bool { return s >= addMetaspace })
	}
	fused := false
	for _, s := range steps {
		switch {
		case s.Type == "Fuse":
			fused = true
		case !d.sentencePiece && s.Type == "ByteLevel":
		case !d.sentencePiece:
			return unsupported("has the decoder %.40q with the pre-tokenizer ByteLevel", s.Type)
		case s.Type == "ByteFallback", s.replaces(metaspace, " "):
		case s.Type == "Metaspace" && s.Replacement == metaspace && !d.stripSpace:
			d.stripSpace = s.prependScheme() != "never"
		case s.Type == "Strip" && s.Content == " " && s.Start <= 1 && s.Stop == 0 && fused && !d.stripSpace:
			d.stripSpace = s.Start == 1
		default:
			return unsupported("has the decoder %.40q in a form other than SentencePiece's", s.Type)
		}
	}
	return nil
}
