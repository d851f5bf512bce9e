package server

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/gptpipe/gptpipe/gpt"
)

type embedding struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	Vector any    `json:"embedding"` // []float32, or []byte, which JSON writes in base64
}

func (s *Server) embeddings(c *call) error {
	o, err := c.readBody()
	if err != nil {
		return err
	}
	inputs, packed := c.model.readEmbeddings(o)
	if err := o.err(); err != nil {
		return err
	}
	leave, err := s.waiting.enter(c.model)
	if err != nil {
		return err
	}
	defer leave()

	data := make([]embedding, len(inputs))
	err = c.model.forEach(c.request.Context(), len(inputs), func(ctx context.Context, i int) error {
		vector, err := c.model.Embed(ctx, gpt.EmbedRequest{Text: inputs[i].text, Tokens: inputs[i].ids})
		leave()
		data[i] = embedding{Object: "embedding", Index: i, Vector: vector}
		if packed {
			data[i].Vector = littleEndian(vector)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, input := range inputs {
		c.usage.add(input.tokens, 0)
	}
	return c.reply(map[string]any{
		"object": "list", "model": s.options.Name, "data": data,
		"usage": map[string]int{"prompt_tokens": c.usage.Prompt, "total_tokens": c.usage.Total},
	})
}

func (m *servedModel) readEmbeddings(o *object) (inputs []prompt, packed bool) {
	o.get("model").text()
	format, width := o.get("encoding_format"), m.info.Model.Width
	if packed = format.text() == "base64"; format.present() && !packed && format.text() != "float" {
		format.reject(`must be "float" or "base64"`)
	}
	if dimensions := o.get("dimensions"); dimensions.integer(width, 1, math.MaxInt32) != width {
		dimensions.reject("must be %d, the model's width", width)
	}
	return m.readPrompts(o.get("input"), false), packed
}

func littleEndian(vector []float32) []byte {
	data := make([]byte, 0, 4*len(vector))
	for _, x := range vector {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return data
}
