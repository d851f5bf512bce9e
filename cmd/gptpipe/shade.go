package main

import (
	"fmt"
	"io"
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

// A shader prints tokens on a terminal, shaded by their surprisal.
type shader struct {
	terminal io.Writer
	held     string  // tokens that end inside a character, which takes one shade
	bits     float64 // the surprisal of held
	last     string  // what was printed last
}

func (s *shader) add(token gpt.TokenScore) {
	s.held += token.Text
	s.bits -= float64(token.LogProb) / math.Ln2
	if utf8.ValidString(s.held) || len(s.held) >= 4*utf8.UTFMax {
		s.flush()
	}
}

func (s *shader) flush() {
	if s.held != "" {
		fmt.Fprint(s.terminal, shade(printable(s.held), s.bits))
		s.last, s.held, s.bits = s.held, "", 0
	}
}

// close ends the text with a key to the shades.
func (s *shader) close() {
	if s.flush(); s.last == "" {
		return
	}
	key := "\nsurprisal in bits: "
	if !strings.HasSuffix(s.last, "\n") {
		key = "\n" + key
	}
	for i := range shades() {
		key += shade(fmt.Sprintf(" %d+ ", i*bitsPerShade), float64(i*bitsPerShade))
	}
	fmt.Fprintln(s.terminal, key)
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
