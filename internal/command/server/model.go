package server

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/gptpipe/gptpipe/gpt"
)

// A servedModel is a model with the facts that requests keep needing.
type servedModel struct {
	*gpt.Model
	info   gpt.Info
	loaded time.Time

	noText       error    // why the model takes ids only, or nil
	spellings    []string // each token's bytes
	longestToken int
}

func newServedModel(model *gpt.Model) *servedModel {
	m := &servedModel{Model: model, info: model.Info(), loaded: time.Now()}
	m.spellings = make([]string, m.info.Model.Vocab)
	for id := range m.spellings {
		if m.spellings[id], m.noText = model.Decode([]int32{int32(id)}); m.noText != nil {
			break
		}
		m.longestToken = max(m.longestToken, len(m.spellings[id]))
	}
	return m
}

// tokenName spells a token for JSON. Parts of characters would all become U+FFFD
// there and collide as keys, so they are written as OpenAI writes them.
func (m *servedModel) tokenName(id int32) string {
	spelling := m.spellings[id]
	if spelling == "" {
		return "token_id:" + strconv.Itoa(int(id))
	}
	if utf8.ValidString(spelling) {
		return spelling
	}
	name := []byte("bytes:")
	for i := range len(spelling) {
		name = fmt.Appendf(name, `\x%02x`, spelling[i])
	}
	return string(name)
}

// spell yields the tokens' bytes, up to so many in all. It reports false if yield has.
func (m *servedModel) spell(ids []int32, bytes int, yield func(string) bool) bool {
	for _, id := range ids {
		spelling := m.spellings[id][:min(len(m.spellings[id]), bytes)]
		if bytes -= len(spelling); !yield(spelling) {
			return false
		}
	}
	return true
}

func (s *Server) describe(m *servedModel) any {
	return map[string]any{
		"id": s.options.Name, "object": "model", "created": m.loaded.Unix(), "owned_by": "gptpipe",
		"max_model_len": m.info.Model.Context,
	}
}

func (s *Server) listModels(c *call) error {
	return c.reply(map[string]any{"object": "list", "data": []any{s.describe(c.model)}})
}

func (s *Server) getModel(c *call) error {
	// A name that is an absolute path loses its first slash when the URL is cleaned.
	if id := c.request.PathValue("id"); id != s.options.Name && "/"+id != s.options.Name {
		return &failure{status: http.StatusNotFound, param: "model", code: "model_not_found",
			message: fmt.Sprintf("there is no model %.100q; this server has %q", id, s.options.Name)}
	}
	return c.reply(s.describe(c.model))
}
