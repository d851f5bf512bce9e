package main

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/gptpipe/gptpipe/gpt"
)

// bitsPerShade is the surprisal that each shade spans.
const bitsPerShade = 4

// shades returns the escape codes for rising surprisal. Each sets both colours,
// so it reads on a light or a dark terminal; the first leaves them alone.
func shades() []string {
	return []string{"", "\x1b[38;5;16;48;5;230m", "\x1b[38;5;16;48;5;222m", "\x1b[38;5;16;48;5;215m", "\x1b[38;5;16;48;5;203m"}
}

// A shader colours tokens by their surprisal, for a terminal.
type shader struct {
	held string  // tokens that end inside a character, which takes one shade
	bits float64 // the surprisal of held
	line []byte  // what is shaded of the current line
}

// add returns the lines that a token completes.
func (s *shader) add(token gpt.TokenScore) string {
	s.held += token.Text
	s.bits -= float64(token.LogProb) / math.Ln2
	if !utf8.ValidString(s.held) && len(s.held) < 4*utf8.UTFMax {
		return ""
	}
	text := shade(printable(s.held), s.bits)
	s.held, s.bits = "", 0
	end := strings.LastIndexByte(text, '\n') + 1
	var lines string
	if end > 0 {
		lines, s.line = string(s.line)+text[:end], s.line[:0]
	}
	s.line = append(s.line, text[end:]...)
	return lines
}

// finish returns the rest of the text, and a key to the shades.
func (s *shader) finish() string {
	rest := string(s.line) + shade(printable(s.held), s.bits)
	if rest != "" {
		rest += "\n"
	}
	rest += "\nsurprisal in bits: "
	for i := range shades() {
		rest += shade(fmt.Sprintf(" %d+ ", i*bitsPerShade), float64(i*bitsPerShade))
	}
	return rest + "\n"
}

func shade(text string, bits float64) string {
	codes := shades()
	code := codes[int(max(0, min(bits/bitsPerShade, float64(len(codes)-1))))]
	if code == "" {
		return text
	}
	// A colour that is on at a line's end would flood the next line.
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if line != "" {
			lines[i] = code + line + "\x1b[0m"
		}
	}
	return strings.Join(lines, "\n")
}
