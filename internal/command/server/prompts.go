package server

import "bytes"

// maxSequences bounds prompts × n in one request.
const maxSequences = 2048

// A prompt is one input that is known to fit the context.
type prompt struct {
	text   string
	ids    []int32 // if it was given as ids
	tokens int
}

// readPrompts reads a string, a list of ids, or a list of either.
func (m *servedModel) readPrompts(v value, special bool) []prompt {
	v.required()
	entries := []value{v}
	if v.listStarts('"') || v.listStarts('[') {
		entries = v.list(maxSequences)
	}
	var prompts []prompt
	for _, entry := range entries {
		switch {
		case v.err() != nil:
			return nil
		case entry.is('"'):
			prompts = append(prompts, m.textPrompt(entry, entry.text(), special))
		case entry.is('['):
			prompts = append(prompts, m.idPrompt(entry))
		default:
			entry.reject("must be a string or a list of token ids")
		}
	}
	return prompts
}

func (m *servedModel) idPrompt(v value) prompt {
	if v.listStarts(']') {
		v.reject("is an empty list")
	}
	if m.checkLength(v, bytes.Count(v.raw, []byte(","))+1); v.err() != nil {
		return prompt{}
	}
	ids := v.ids(m.info.Model.Vocab)
	return prompt{ids: ids, tokens: len(ids)}
}

// textPrompt counts a text's tokens, so that a batch is refused before any of it
// runs. The model is still given the text: some put a token before it.
func (m *servedModel) textPrompt(v value, text string, special bool) prompt {
	if m.noText != nil {
		v.reject("is text: %v", m.noText)
		return prompt{}
	}
	if context := m.info.Model.Context; len(text) > context*m.longestToken {
		v.fail(invalid(v.name, "has %d bytes, which cannot fit the model's context of %d tokens", len(text), context).withCode(codeTooLong))
		return prompt{}
	}
	encode := m.Encode
	if special {
		encode = m.EncodeSpecial
	}
	ids, err := encode(text)
	if err != nil {
		v.reject("cannot be tokenized: %v", err)
	}
	m.checkLength(v, len(ids))
	return prompt{text: text, tokens: max(len(ids), 1)} // an empty text means the start token
}

func (m *servedModel) checkLength(v value, tokens int) {
	if context := m.info.Model.Context; tokens > context {
		v.fail(invalid(v.name, "has %d tokens, and the model's context holds %d", tokens, context).withCode(codeTooLong))
	}
}
