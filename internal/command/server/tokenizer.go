package server

// This file has vLLM's routes for a client with no tokenizer of its own.

// tokenize always reads special tokens. The field add_special_tokens is about
// putting them around the text, which it never does.
func tokenize(c *call) error {
	o, err := c.readBody()
	if err != nil {
		return err
	}
	field := o.get("prompt").required()
	ids, err := c.model.EncodeSpecial(field.text())
	if err != nil {
		field.reject("cannot be tokenized: %v", err)
	}
	if err := o.err(); err != nil {
		return err
	}
	return c.reply(map[string]any{"tokens": ids, "count": len(ids), "max_model_len": c.model.info.Model.Context})
}

func detokenize(c *call) error {
	o, err := c.readBody()
	if err != nil {
		return err
	}
	ids := o.get("tokens").required().ids(c.model.info.Model.Vocab)
	if err := o.err(); err != nil {
		return err
	}
	text, err := c.model.Decode(ids)
	if err != nil {
		return err
	}
	return c.reply(map[string]any{"prompt": validText(text)})
}

func tokenizerInfo(c *call) error {
	m := c.model
	if m.noText != nil {
		return m.noText
	}
	spelling := func(id int) *string {
		if id < 0 {
			return nil
		}
		return &m.spellings[id]
	}
	return c.reply(map[string]any{"bos_token": spelling(m.info.Model.StartToken), "eos_token": spelling(m.info.Model.EndToken)})
}
