package model

import (
	"github.com/gptpipe/gptpipe/internal/checkpoint/family"
	"github.com/gptpipe/gptpipe/internal/checkpoint/gguf"
	"github.com/gptpipe/gptpipe/internal/checkpoint/weights"
)

// loadGGUF reads the layout that llama.cpp's converter writes.
func (c *Checkpoint) loadGGUF(file *weights.File) error {
	contents, err := gguf.Read(file)
	if err != nil {
		return err
	}
	m, err := family.FromGGUF(contents)
	if err != nil {
		return err
	}
	if tokenizer := contents.Tokenizer(); tokenizer != nil {
		c.files = tokenizer
	}
	return c.bindBase(m)
}
