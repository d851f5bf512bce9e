package tokenizer

// A Scheme names the steps of a well-known tokenizer, for files that do not list them:
// GGUF, and vocab.json with merges.txt.
type Scheme uint8

// The schemes, named for the first model to use each.
const (
	GPT2 Scheme = iota
	GPTNeoX
	SmolLM
	Llama3
	Qwen2
	SentencePiece
)

// object is a JSON object.
type object = map[string]any

// document returns a scheme's tokenizer.json, less its tokens, merges and post-processor.
func (s Scheme) document(prefixSpace bool) object {
	if s == SentencePiece {
		return sentencePieceDocument(prefixSpace)
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": prefixSpace, "trim_offsets": false, "use_regex": s != Llama3 && s != Qwen2}
	document := object{"pre_tokenizer": byteLevel, "decoder": byteLevel, "model": object{"type": "BPE", "ignore_merges": s == Llama3}}
	if s == GPTNeoX || s == Qwen2 {
		document["normalizer"] = object{"type": "NFC"}
	}
	split := func(pattern string) object {
		return object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated", "invert": false}
	}
	if first, ok := map[Scheme]object{
		SmolLM: {"type": "Digits", "individual_digits": true}, Llama3: split(llama3Pattern), Qwen2: split(qwen2Pattern),
	}[s]; ok {
		document["pre_tokenizer"] = object{"type": "Sequence", "pretokenizers": []object{first, byteLevel}}
	}
	return document
}

func sentencePieceDocument(prefixSpace bool) object {
	normalizers := []object{{"type": "Replace", "pattern": object{"String": " "}, "content": metaspace}}
	decoders := []object{{"type": "Replace", "pattern": object{"String": metaspace}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}}
	if prefixSpace {
		normalizers = append(normalizers, object{"type": "Prepend", "prepend": metaspace})
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	return object{
		"normalizer": object{"type": "Sequence", "normalizers": normalizers},
		"decoder":    object{"type": "Sequence", "decoders": decoders},
		"model":      object{"type": "BPE", "byte_fallback": true},
	}
}

// leadingTemplate returns the post-processor that puts a token before each text.
func leadingTemplate(token string, id int) object {
	part := func(kind, name string) object { return object{kind: object{"id": name, "type_id": 0}} }
	lead := part("SpecialToken", token)
	return object{
		"type":           "TemplateProcessing",
		"single":         []object{lead, part("Sequence", "A")},
		"pair":           []object{lead, part("Sequence", "A"), lead, part("Sequence", "B")},
		"special_tokens": object{token: object{"id": token, "ids": []int{id}, "tokens": []string{token}}},
	}
}
