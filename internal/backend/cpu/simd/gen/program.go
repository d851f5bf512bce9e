package main

import (
	"fmt"
	"slices"
	"strings"
)

// A program is an arm64 function whose registers are still virtual. avo, which
// does this for x86, knows no other architecture.
type program struct {
	name      string
	frame     frame
	banks     []bank // by virtual register
	prologue  []line // sets the constants
	lines     []line
	constants map[uint32]vec
}

// A bank is the real registers that a virtual one may be given, best first.
type bank int

const (
	general   bank = iota
	vector         // from the top down, which leaves room for
	lowVector      // the 16 that can supply an int16 factor
)

func (b bank) choices() []int {
	switch b {
	case general: // R17, R18 and those above R25 belong to the system or to Go
		return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 19, 20, 21, 22, 23, 24, 25}
	case lowVector:
		return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	}
	choices := make([]int, 32)
	for i := range choices {
		choices[i] = 31 - i
	}
	return choices
}

// A line is one instruction or label.
type line struct {
	format    string // with a verb for each register
	registers []int
	// encoding, if not 0, is an instruction that Go's assembler may not know,
	// less its registers Rd, Rn and Rm. format is then only a comment.
	encoding      uint32
	label, jumpTo string
}

func (p *program) newRegister(b bank) int {
	p.banks = append(p.banks, b)
	return len(p.banks) - 1
}

// lifetimes returns the first and last line on which each register matters.
func (p *program) lifetimes(lines []line) (first, last []int) {
	first, last = slices.Repeat([]int{-1}, len(p.banks)), make([]int, len(p.banks))
	labels := make(map[string]int)
	for i, l := range lines {
		if l.label != "" {
			labels[l.label] = i
		}
		for _, r := range l.registers {
			if first[r] < 0 {
				first[r] = i
			}
			last[r] = i
		}
		// What was set before a loop and is used in it lives to its end.
		if start, isLoop := labels[l.jumpTo]; isLoop {
			for r := range first {
				if first[r] >= 0 && first[r] < start && last[r] > start {
					last[r] = i
				}
			}
		}
	}
	return first, last
}

// text assigns real registers, in one pass over the lines, and prints them.
func (p *program) text() (string, error) {
	lines := slices.Concat(p.prologue, p.lines)
	first, last := p.lifetimes(lines)
	assigned := make([]int, len(p.banks))
	var generalBusy, vectorBusy [32]int // the last line of each one's holder
	var out strings.Builder
	fmt.Fprintf(&out, "TEXT ·%s(SB), NOSPLIT, $0-%d\n", p.name, p.frame.size)
	for i, l := range lines {
		var numbers []any
		encoding := l.encoding
		for n, r := range l.registers {
			if first[r] == i && !slices.Contains(l.registers[:n], r) {
				busy, choices := &vectorBusy, p.banks[r].choices()
				if p.banks[r] == general {
					busy = &generalBusy
				}
				free := slices.IndexFunc(choices, func(c int) bool { return busy[c] <= i })
				if free < 0 {
					return "", fmt.Errorf("%s: out of registers at %q", p.name, l.format)
				}
				assigned[r], busy[choices[free]] = choices[free], max(last[r], i+1)
			}
			numbers = append(numbers, assigned[r])
			encoding |= uint32(assigned[r]) << [...]int{0, 5, 16}[n]
		}
		switch {
		case l.label != "":
			fmt.Fprintf(&out, "%s:\n", l.label)
		case l.encoding != 0:
			fmt.Fprintf(&out, "\tWORD $0x%08x // %s\n", encoding, fmt.Sprintf(l.format, numbers...))
		default:
			fmt.Fprintf(&out, "\t%s\n", fmt.Sprintf(l.format, numbers...))
		}
	}
	return out.String(), nil
}
