package server

import (
	"io"
	"strings"
)

// A dialect is how a route writes choices.
type dialect struct {
	idPrefix            string
	object, chunkObject string

	whole  func(piece) any   // a finished choice
	chunks func(piece) []any // one choice for each event that a piece makes
}

// A completion is a whole reply, or one event of a stream.
type completion struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	Choices []any  `json:"choices"`
	Usage   any    `json:"usage,omitempty"` // a *usage, of which nil is written as null
}

func (s *Server) answer(c *call, j *job, d dialect) error {
	reply := completion{ID: d.idPrefix + c.id, Object: d.object, Created: c.start.Unix(), Model: s.options.Name}
	if j.stream {
		reply.Object = d.chunkObject
		return s.stream(c, j, d, reply)
	}

	choices := make([]piece, len(j.prompts)*j.request.Samples)
	texts := make([]strings.Builder, len(choices))
	err := s.generate(c, j, func(p piece, _ bool) error {
		texts[p.choice].WriteString(p.text)
		p.text, p.tokens = texts[p.choice].String(), append(choices[p.choice].tokens, p.tokens...)
		choices[p.choice] = p
		return nil
	})
	if err != nil {
		return err
	}
	reply.Choices, reply.Usage = []any{}, &c.usage
	return writeWhole(c, reply, choices, d)
}

// writeWhole writes the choices into an empty reply one at a time. With
// log-probabilities, the JSON of them all may be gigabytes.
func writeWhole(c *call, empty completion, choices []piece, d dialect) error {
	const opening = `"choices":[`
	if err := c.encode("", empty); err != nil {
		return err
	}
	before, after, _ := strings.Cut(c.buffer.String(), opening)
	c.Header().Set("Content-Type", "application/json")
	prefix := before + opening
	for i, choice := range choices {
		if err := c.encode(prefix, d.whole(choice)); err != nil {
			return err
		}
		c.buffer.Truncate(c.buffer.Len() - len("\n"))
		if prefix = ","; i == len(choices)-1 {
			c.buffer.WriteString(after)
		}
		if _, err := c.Write(c.buffer.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// stream writes nothing before the first token, so an early failure has its status.
func (s *Server) stream(c *call, j *job, d dialect, event completion) error {
	if j.includeUsage {
		event.Usage = (*usage)(nil) // OpenAI's clients may index it in every event
	}
	err := s.generate(c, j, func(p piece, more bool) error {
		for _, choice := range d.chunks(p) {
			event.Choices = append(event.Choices[:0], choice)
			if err := c.event(&event); err != nil {
				return err
			}
		}
		if more {
			return nil // tokens that are ready together share a system call
		}
		return c.flush()
	})
	if err != nil {
		return err
	}
	if j.includeUsage {
		event.Choices, event.Usage = []any{}, &c.usage
		if err := c.event(&event); err != nil {
			return err
		}
	}
	_, err = io.WriteString(c, "data: [DONE]\n\n")
	return err
}
