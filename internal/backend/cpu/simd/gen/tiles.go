package main

// A weightFormat is named as in package simd.
type weightFormat string

const (
	f32   weightFormat = "F32"
	f16   weightFormat = "F16"
	int8s weightFormat = "Int8"
)

// cell returns how a lane's weights for one factor are stored, and their size.
// An int8 factor is a pair of inputs.
func (f weightFormat) cell() (layout, int) {
	switch f {
	case f32:
		return floats, 4
	case f16:
		return halves, 2
	}
	return bytePairs, 2
}

// A grid is the sums of a tile, in registers: for each row, the vectors across
// some panels. A tile with too many for the registers takes a panel at a time.
type grid struct {
	asm
	format weightFormat
	panels int
	sums   [][]vec

	x       []word // each serves rowsPerPointer rows
	xStride word
}

func newGrid(a asm, f weightFormat, rows, panels int) *grid {
	if rows*panels*panelLanes/a.lanes() > a.accumulators() {
		panels = 1
	}
	return &grid{asm: a, format: f, panels: panels, sums: make([][]vec, rows)}
}

func (g *grid) vectors() int { return g.panels * panelLanes / g.lanes() }

// passes calls body until all of so many panels are done. It is given the
// number of the first in hand, times 8.
func (g *grid) passes(panels int, body func(pass word)) {
	if g.panels == panels {
		body(0)
		return
	}
	pass, top := g.number(0), g.newLabel("panel")
	g.label(top)
	body(pass)
	g.advance(pass, 8)
	g.jumpIf(pass, less, 8*panels, top)
}

// pointer loads a pointer from the tile t, moved on by so many bytes a panel.
func (g *grid) pointer(name string, t, pass word, bytes int) word {
	w := g.field(name, at(t, 0))
	if pass != 0 {
		offset := g.number(bytes / 8)
		g.mulWord(offset, pass)
		g.addWord(w, offset, 1)
	}
	return w
}

func (g *grid) fill(value func(i int) vec) {
	for row := range g.sums {
		g.sums[row] = make([]vec, g.vectors())
		for i := range g.sums[row] {
			g.sums[row][i] = value(i)
		}
	}
}

// eachOutput visits every sum with its place in the tile's destination.
func (g *grid) eachOutput(kind string, t, pass word, body func(row, i int, dst mem)) {
	dst, stride := g.pointer(kind+"_dst", t, pass, 4*panelLanes), g.field(kind+"_dstStride", at(t, 0))
	for row := range g.sums {
		if row > 0 {
			g.addWord(dst, stride, 1)
		}
		for i := range g.vectors() {
			body(row, i, at(dst, 4*g.lanes()*i))
		}
	}
}

func (g *grid) pointAtRows(kind string, t word) {
	g.x, g.xStride = []word{g.field(kind+"_x", at(t, 0))}, g.field(kind+"_xStride", at(t, 0))
	for row := g.rowsPerPointer(); row < len(g.sums); row += g.rowsPerPointer() {
		next := g.address(mem{base: g.x[len(g.x)-1], index: g.xStride, scale: 1})
		if g.rowsPerPointer() > 1 {
			g.addWord(next, g.xStride, g.rowsPerPointer()-1)
		}
		g.x = append(g.x, next)
	}
}

// accumulate is the heart of every product. For so many factors of each row, it
// multiplies the factor by a line of each panel and adds that to the sums.
func (g *grid) accumulate(panels []mem, factors int) {
	how, size := g.format.cell()
	perPanel := panelLanes / g.lanes()
	for n := range factors {
		weights, xs := make([]vec, g.vectors()), make([]vec, len(g.sums))
		multiply := func(row, i int) {
			if weights[i] == 0 {
				m := panels[i/perPanel]
				m.offset += (n*panelLanes + i%perPanel*g.lanes()) * size
				weights[i] = g.load(how, m)
			}
			if xs[row] == 0 {
				m := at(g.x[row/g.rowsPerPointer()], 4*n)
				if m.scale = row % g.rowsPerPointer(); m.scale > 0 {
					m.index = g.xStride
				}
				xs[row] = g.load(factor, m)
			}
			if g.format == int8s {
				g.dotPairs(g.sums[row][i], weights[i], xs[row])
			} else {
				g.mulAddFactor(g.sums[row][i], weights[i], xs[row])
			}
		}
		// The inner index's operands stay in registers, so it is the shorter one.
		for k := range len(xs) * len(weights) {
			if len(xs) < len(weights) {
				multiply(k%len(xs), k/len(xs))
			} else {
				multiply(k/len(weights), k%len(weights))
			}
		}
	}
	for _, x := range g.x {
		g.advance(x, 4*factors)
	}
}

// fetch asks for weights early. A tile of few rows is the only one of its
// product, and will want them within a microsecond.
func (g *grid) fetch(m mem) { g.prefetch(m, len(g.sums) <= 2) }

// stream accumulates floatStep factors from panels that it moves along, and
// fetches as much from further on.
func (g *grid) stream(panels, ahead []word) {
	_, size := g.format.cell()
	bytes := floatStep * panelLanes * size
	var lines []mem
	for i, p := range panels {
		lines = append(lines, at(p, 0))
		for offset := 0; offset < bytes; offset += cacheLine {
			g.fetch(mem{base: p, index: ahead[i], scale: 1, offset: offset})
		}
	}
	g.accumulate(lines, floatStep)
	for _, p := range panels {
		g.advance(p, bytes)
	}
}

// multiply computes a tile of a simd.Product.
func multiply(a asm, f weightFormat, rows int) {
	g, t := newGrid(a, f, rows, stripPanels), a.arg("t")
	g.passes(stripPanels, func(pass word) {
		bias := g.pointer("tile_bias", t, pass, 4*panelLanes)
		g.fill(func(i int) vec { return a.load(floats, at(bias, 4*a.lanes()*i)) })
		a.unless(a.field("tile_accumulate", at(t, 0)), equal, 0, func() {
			g.eachOutput("tile", t, pass, func(row, i int, dst mem) {
				a.apply(opAdd, g.sums[row][i], g.sums[row][i], a.load(floats, dst))
			})
		})
		save := func() {
			g.eachOutput("tile", t, pass, func(row, i int, dst mem) { a.store(floats, dst, g.sums[row][i]) })
		}
		if f == int8s {
			save() // the registers go to the integer sums of one block
		}

		panels, ahead := make([]word, g.panels), make([]word, g.panels)
		for i := range panels {
			panels[i] = a.field("tile_panels", mem{base: t, index: pass, scale: 1, offset: 8 * i})
			ahead[i] = a.field("tile_ahead", mem{base: t, index: pass, scale: 1, offset: 8 * i})
		}
		g.pointAtRows("tile", t)
		a.loop("step", a.field("tile_steps", at(t, 0)), 1, func() {
			if f == int8s {
				g.int8Block(t, pass, panels, ahead)
			} else {
				g.stream(panels, ahead)
			}
			drift := a.field("tile_drift", at(t, 0))
			for _, distance := range ahead {
				a.addWord(distance, drift, 1)
			}
		})
		if f != int8s {
			save()
		}
	})
	a.ret()
}

// int8Block sums one block of weights as integers, and adds the result, scaled,
// to the destination.
func (g *grid) int8Block(t, pass word, panels, ahead []word) {
	const scaleBytes, weightBytes = 2 * panelLanes, int8Block * panelLanes
	for i, p := range panels {
		g.fetch(mem{base: p, index: ahead[i], scale: 1})
		g.advance(p, scaleBytes)
	}
	g.fill(func(int) vec { return g.zero() })
	g.loop("pairs", g.number(int8Block/2), floatStep, func() { g.stream(panels, ahead) })

	perPanel := panelLanes / g.lanes()
	rowScales, weightScales := g.field("tile_scales", at(t, 0)), make([]vec, g.vectors())
	var rowScale vec
	g.eachOutput("tile", t, pass, func(row, i int, dst mem) {
		if i == 0 {
			rowScale = g.load(everyLane, at(rowScales, 4*row))
		}
		if row == 0 {
			weightScales[i] = g.load(bfloats, at(panels[i/perPanel], 2*g.lanes()*(i%perPanel)-weightBytes-scaleBytes))
		}
		scaled := g.mul(g.toFloat(g.sums[row][i]), rowScale)
		total := g.load(floats, dst)
		g.mulAdd(total, scaled, weightScales[i])
		g.store(floats, dst, total)
	})
}

// mix computes a simd.Mixture.
func mix(a asm, f weightFormat, rows int) {
	g, t := newGrid(a, f, rows, mixPanels), a.arg("t")
	_, size := f.cell()
	panelBytes := pagePositions * panelLanes * size
	g.passes(mixPanels, func(pass word) {
		g.fill(func(int) vec { return a.zero() })
		g.pointAtRows("mixTile", t)
		values, pageBytes := g.pointer("mixTile_values", t, pass, panelBytes), a.field("mixTile_pageBytes", at(t, 0))
		pages, left := a.field("mixTile_pages", at(t, 0)), a.field("mixTile_positions", at(t, 0))
		a.loop("page", left, pagePositions, func() {
			line := a.loadInt32(at(pages, 0))
			a.advance(pages, 4)
			a.mulWord(line, pageBytes)
			a.addWord(line, values, 1)
			positions := a.number(pagePositions)
			a.unless(left, notLess, pagePositions, func() { a.lea(positions, at(left, 0)) })
			a.loop("position", positions, 1, func() {
				panels := make([]mem, g.panels)
				for i := range panels {
					panels[i] = at(line, i*panelBytes)
					// A sequence's pages are mostly in order.
					g.fetch(mem{base: line, index: pageBytes, scale: 2, offset: i * panelBytes})
				}
				g.accumulate(panels, 1)
				a.advance(line, panelLanes*size)
			})
		})
		scales := a.field("mixTile_scales", at(t, 0))
		g.eachOutput("mixTile", t, pass, func(row, i int, dst mem) {
			a.store(floats, dst, a.mul(g.sums[row][i], a.load(everyLane, at(scales, 4*row))))
		})
	})
	a.ret()
}
