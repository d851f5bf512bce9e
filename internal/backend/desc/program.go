package desc

import (
	"fmt"
	"maps"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A program is kernel files that are built with the same settings. Programs are
// built side by side, and a changed setting rebuilds only its own.
type program struct {
	files     []string
	group     int // items in a group of each of its kernels
	constants constants
	// rows and columns are the share of a product or of attention that a group takes.
	rows, columns int

	built *cl.Program
}

// The shapes in which a product's work is divided.
const (
	vectorShape = iota // a few rows, which it normalises itself
	smallShape         // tiles, where larger ones would leave compute units idle
	largeShape
	shapes
)

// programs holds nil for those that a back end does without.
type programs struct {
	rows, sampler                *program
	products                     [shapes]*program
	attentionRow, attentionTiled *program
	solo, batch                  *program
}

func (d *design) programs() programs {
	s := d.settings
	p := programs{sampler: &program{files: []string{"select.cl"}, group: s["select_group"]}}
	if d.device.Kind == "cpu" {
		p.sampler.group = 1 // PoCL takes minutes to compile barriers under so many branches
	}
	if d.path == tuning.Serial {
		p.rows = &program{files: []string{"rows.cl"}, group: 1}
		p.attentionRow = &program{files: []string{"attention_serial.cl"}, group: 1}
		p.products[largeShape] = productProgram("product_serial.h", 1, s["tile_rows"], s["tile_columns"],
			constants{"ROWS_AT_ONCE": s["rows_at_once"], "VECTOR": s["vector"], "SEGMENT": s["tile_columns"]})
		return p
	}

	p.rows = &program{files: []string{"rows.cl"}, group: s["norm_group"]}
	p.products[vectorShape] = productProgram("product_vector.h", s["vector_group"], 1, 8, constants{})
	p.products[smallShape] = d.tiledProgram("small")
	p.products[largeShape] = d.tiledProgram("large")
	p.products[largeShape].constants["SEGMENT"] = s["large_warp_columns"]

	p.attentionRow = &program{files: []string{"attention_row.cl"}, group: s["attention_group"]}
	if d.sizes.Head() > 128 {
		p.attentionRow.group = 32 // each team has a head's worth of local memory
	}
	p.attentionTiled = d.attentionProgram(s["attention_warps"], s["attention_keys"])
	if p.attentionTiled == nil {
		p.attentionTiled = d.attentionProgram(2, 16)
	}

	if d.fuses() && s["solo"] > 0 {
		// The fewest warps that take the residual stream's chunks in as few turns.
		chunks := d.sizes.Stream() / 64
		warps := max(ceil(chunks, ceil(chunks, s["solo_warps"])), 4)
		p.solo = d.fusedProgram("solo.cl", warps, constants{
			"RING": s["solo_ring"], "SPLITS": s["solo_splits"], "PREFETCH": s["solo_prefetch"],
			"EARLY": s["solo_early"], "MAIL_BYTES": d.mailBytes(),
		})
	}
	if d.fuses() && s["batch_rows"] > 0 {
		p.batch = d.fusedProgram("batch.cl", s["batch_warps"], constants{"RING": s["batch_ring"], "STRIP": s["batch_strip"]})
	}
	return p
}

func productProgram(shape string, group, rows, columns int, c constants) *program {
	c["TILE_ROWS"], c["TILE_COLUMNS"] = rows, columns
	return &program{files: []string{shape, "coil.cl", "logit.cl"}, group: group, constants: c, rows: rows, columns: columns}
}

func (d *design) tiledProgram(name string) *program {
	get := func(setting string) int { return d.settings[name+"_"+setting] }
	warps := get("rows") / get("warp_rows") * (get("columns") / get("warp_columns"))
	return productProgram("product_tiled.h", 32*warps, get("rows"), get("columns"), constants{
		"WARP_ROWS": get("warp_rows"), "WARP_COLUMNS": get("warp_columns"), "DEPTH": get("depth"), "STAGES": get("stages"),
	})
}

// attentionProgram returns nil where the tiles do not fit in local memory.
func (d *design) attentionProgram(warps, keys int) *program {
	const scratchBytes, padBytes = 1024, 16
	rows, operand := 16*warps, d.operandBytes()
	bytes := (rows+2*keys)*(d.sizes.Head()*operand+padBytes) + rows*(keys*operand+padBytes) + warps*scratchBytes
	if int64(bytes) > d.device.cl.LocalMemSize {
		return nil
	}
	return &program{files: []string{"attention_tiled.cl"}, group: 32 * warps, constants: constants{"TILE_KEYS": keys}, rows: rows}
}

func (d *design) fusedProgram(file string, warps int, c constants) *program {
	at := make(map[string]int64)
	for _, t := range d.master.Tensors {
		at[t.Name] = t.Offset
	}
	for macro, name := range map[string]string{
		"QKV": "attn.c_attn", "PROJECTION": "attn.c_proj", "UP": "mlp.c_fc", "DOWN": "mlp.c_proj",
	} {
		c["AT_"+macro], c["AT_"+macro+"_BIAS"] = at["h.0."+name+".weight"], at["h.0."+name+".bias"]
	}
	for macro, name := range map[string]string{"QKV": "h.0.ln_1", "UP": "h.0.ln_2", "HEAD": "ln_f"} {
		c["AT_"+macro+"_GAIN"], c["AT_"+macro+"_SHIFT"] = at[name+".weight"], at[name+".bias"]
	}
	c["AT_TOKENS"], c["AT_POSITIONS"], c["AT_HEAD"] = at["wte.weight"], at["wpe.weight"], at[d.sizes.HeadName()]
	c["BLOCKS"], c["BLOCK_BYTES"] = d.model.Blocks, (at["ln_f.weight"]-at[layout.BlockName(0, "ln_1.weight")])/int64(d.model.Blocks)
	c["GROUPS"], c["SCALE"], c["SCALE_BY_BLOCK"] = d.fusedGroups(), d.attentionScale(0), d.model.ScaleByBlock
	return &program{files: []string{file}, group: 32 * warps, constants: c}
}

// modelConstants returns what sizes.h expects, but for the group's size.
func (d *design) modelConstants() constants {
	s := d.sizes
	return constants{
		"WIDTH": s.Width, "STREAM": s.Stream(), "HEADS": s.Heads, "HEAD": s.Head(), "INNER": s.Hidden(),
		"VOCAB": s.Vocab, "LOGITS": s.Logits(), "CONTEXT": s.Context,
		"EPSILON": float32(d.model.Epsilon), "ACTIVATION": int(d.model.Activation),
		"PRECISION": int(s.Weights), "TABLE_PRECISION": int(s.Tables()), "VENDOR": d.vendor,
	}
}

// text returns what the compiler is given for a program.
func (d *design) text(p *program) (source, options string, err error) {
	all := d.modelConstants()
	maps.Copy(all, p.constants)
	all["GROUP"] = p.group
	source, err = assemble(p.files...)
	return source, all.options(), err
}

// build compiles the programs. A fused one that the device cannot take, as with
// a very wide model, is done without.
func (b *Backend) build() (programs, error) {
	p := b.programs()
	if !b.answers() {
		p.sampler = nil
	}
	var building errgroup.Group
	if b.device.cl.Platform.Name == "Oclgrind" {
		building.SetLimit(1) // its compiler is not safe for concurrent use
	}
	for _, each := range p.all() {
		building.Go(func() error {
			err := b.compile(each)
			if err != nil && (each == p.solo || each == p.batch) && !b.isTuned(each) {
				b.config.Logger.Warn("a fused launch cannot be built; its cycles run as coils", zap.Error(err))
				return nil
			}
			return err
		})
	}
	err := building.Wait()
	for _, each := range p.all() {
		b.owned = append(b.owned, each.built)
	}
	return p, err
}

func (p *programs) all() []*program {
	var all []*program
	for _, each := range append(p.products[:], p.rows, p.sampler, p.attentionRow, p.attentionTiled, p.solo, p.batch) {
		if each != nil {
			all = append(all, each)
		}
	}
	return all
}

func (b *Backend) compile(p *program) error {
	if most := b.device.cl.MaxWorkGroupSize; p.group > most {
		return fmt.Errorf("%w: %s wants %d items in a group, and the device allows %d", tuning.ErrUnfit, p.files[0], p.group, most)
	}
	source, options, err := b.text(p)
	if err != nil {
		return err
	}
	cacheDir := b.options.CacheDir
	if b.device.Kind == "cpu" {
		cacheDir = "" // PoCL has a cache of its own, and compiles all kernels once more to hand out a binary
	}
	p.built, err = b.context.BuildProgram(source, options, cacheDir)
	return err
}
