package desc

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// A program is kernel files that are built with the same settings. Programs are
// built side by side, and a changed setting rebuilds only its own.
type program struct {
	files     []string
	group     int // items in a group of each of its kernels
	producer  int // of those, the items that only copy; see kernels/constants.h
	constants constants
	// rows and columns are the part of a matmul or of attention that a group takes.
	rows, columns int
	segment       int // the logits in a LogitStats, or 0 if the program does not score
	// optional is set where cycles can run without the program. It is the prefix of the names
	// of the program's settings.
	optional string
	hopper   bool   // it is for sm_90a; see ptx.go
	language string // the version of OpenCL C, if it is not baseLanguage

	built      *cl.Program
	digest     [sha256.Size]byte // of the source and the options
	signatures map[string][]parameter
}

// The variants of a matmul.
const (
	gemv      = iota // for a few rows, to which it applies the norm itself
	smallGEMM        // where larger tiles would leave compute units idle
	largeGEMM
	variants
)

// programs holds nil for those that a back end does without.
type programs struct {
	rows, sampler                   *program // of kernels that give a group to each row or pick
	matmuls                         [variants]*program
	decodeAttention, flashAttention *program
	decode8, decode16               *program // the decode megakernel's builds
	prompt, mixed, hopperLMHead     *program // Hopper's
}

// programs describes all that the design needs compiled.
func (d *design) programs() programs {
	s := d.settings
	p := programs{
		rows:    &program{files: []string{"embed.cl", "ops/layer_norm.cl", "ops/qk_norm.cl", "ops/score.cl", "ops/bandwidth.cl"}, group: s["norm_group"]},
		sampler: &program{files: []string{"select.cl"}, group: s["select_group"]},
	}
	if d.device.wantsSerial() {
		p.sampler.group = 1 // PoCL takes minutes to compile barriers under so many branches
	}
	if d.path == tuning.Serial {
		p.rows.group = 1
		p.decodeAttention = &program{files: []string{"ops/attention_cpu.cl"}, group: 1}
		p.matmuls[largeGEMM] = matmulProgram("ops/gemm_cpu.h", 1, s["tile_rows"], s["tile_columns"],
			constants{"ROWS_AT_ONCE": s["rows_at_once"], "VECTOR": s["vector"]})
		p.matmuls[largeGEMM].segment = s["tile_columns"]
		return p
	}

	p.matmuls[gemv] = matmulProgram("ops/gemv.h", s["vector_group"], 1, 8, constants{})
	p.matmuls[smallGEMM] = d.gemmProgram("small")
	p.matmuls[largeGEMM] = d.gemmProgram("large")
	p.matmuls[largeGEMM].segment = s["large_warp_columns"]

	p.decodeAttention = &program{files: []string{"ops/decode_attention.cl"}, group: s["attention_group"]}
	if d.sizes.headSize > 128 {
		p.decodeAttention.group = 32 // each 8 items need a head's worth of local memory
	}
	p.flashAttention = d.flashAttentionProgram()
	d.useSubGroups(p.rows, p.sampler, p.matmuls[gemv], p.decodeAttention)

	d.decodePrograms(&p)
	d.hopperPrograms(&p)
	return p
}

func matmulProgram(variant string, group, rows, columns int, c constants) *program {
	c["TILE_ROWS"], c["TILE_COLUMNS"] = rows, columns
	return &program{files: []string{variant, "coil.cl", "logit.cl"}, group: group, constants: c, rows: rows, columns: columns}
}

func (d *design) gemmProgram(size string) *program {
	get := func(setting string) int { return d.settings[size+"_"+setting] }
	warps, depthSlices := d.settings.GEMMWarps(size)
	file, c := "ops/gemm.h", constants{
		"WARP_ROWS": get("warp_rows"), "WARP_COLUMNS": get("warp_columns"), "DEPTH": get("depth"), "STAGES": get("stages"),
	}
	if d.path == tuning.Portable {
		file, c["SLICES"] = "ops/gemm_portable.h", depthSlices
	}
	return matmulProgram(file, 32*warps, get("rows"), get("columns"), c)
}

// flashAttentionProgram makes the tiles smaller where a model's heads are too wide for
// the settings. It returns nil where none fit in local memory.
func (d *design) flashAttentionProgram() *program {
	warps, keys := d.settings["attention_warps"], d.settings["attention_keys"]
	if d.path == tuning.Tensor {
		return cmp.Or(d.tensorAttention(warps, keys), d.tensorAttention(min(warps, 2), 16))
	}
	// An item holds a part of the next tile in registers. So the setting is for heads of 64, and wider
	// heads get fewer keys.
	for size := 64; size < d.sizes.headSize && keys > 16; size *= 2 {
		keys /= 2
	}
	return cmp.Or(d.portableAttention(warps, keys), d.portableAttention(warps, 16), d.portableAttention(min(warps, 2), 16))
}

func (d *design) tensorAttention(warps, keys int) *program {
	const scratchBytes, padBytes = 1024, 16
	rows, operand := 16*warps, d.operandBytes()
	bytes := (rows+2*keys)*(d.sizes.headSize*operand+padBytes) + rows*(keys*operand+padBytes) + warps*scratchBytes
	if int64(bytes) > d.device.cl.LocalMemSize {
		return nil
	}
	return &program{files: []string{"ops/flash_attention.cl"}, group: 32 * warps, constants: constants{"TILE_KEYS": keys}, rows: rows}
}

func (d *design) portableAttention(warps, keys int) *program {
	const alignmentBytes = 256
	warpRows := d.settings["attention_warp_rows"]
	rows, group := warps*warpRows, 32*warps
	floats := (rows+keys+1)*d.sizes.headSize + (rows+2)*keys + 4*group
	if int64(4*floats+alignmentBytes) > d.device.cl.LocalMemSize {
		return nil
	}
	return &program{
		files: []string{"ops/flash_attention_portable.cl"}, group: group, rows: rows,
		constants: constants{"TILE_KEYS": keys, "WARP_ROWS": warpRows},
	}
}

// baseLanguage is the version of OpenCL C that every driver has.
const baseLanguage = "CL1.2"

// buildOptions has -w because PoCL would print its count of warnings.
func (p *program) buildOptions() string { return "-cl-std=" + cmp.Or(p.language, baseLanguage) + " -w" }

// source returns what the compiler is given for a program.
func (d *design) source(p *program) (string, error) {
	all := d.modelConstants()
	maps.Copy(all, p.constants)
	all["GROUP_SIZE"], all["PRODUCER_ITEMS"], all["SEGMENT"] = p.group-p.producer, p.producer, p.segment
	files, err := assemble(p.files...)
	return all.source() + files, err
}

// isTuned reports whether an optional program has a setting other than its default.
// If so, its failure to build is the settings' fault, and others should be tried.
func (d *design) isTuned(p *program) bool {
	return slices.ContainsFunc(tuning.Space(d.spaceKey()), func(s tuning.Setting) bool {
		return strings.HasPrefix(s.Name, p.optional) && d.settings[s.Name] != s.Default
	})
}

// build compiles the programs. A megakernel that the device cannot take, as with
// a very wide model, is done without. So are Hopper's programs, all or none.
func (b *Backend) build() (programs, error) {
	p := b.programs()
	if !b.hasLMHead() {
		p.sampler = nil
	}
	var building errgroup.Group
	var hopperErr atomic.Pointer[error]
	if b.device.cl.Platform.Name == "Oclgrind" {
		building.SetLimit(1) // its compiler is not safe for concurrent use
	}
	// NVIDIA's driver compiles one program at a time, and can assemble another meanwhile. But assembling queues
	// behind every compilation that is already waiting. So Hopper's programs, which have the most to assemble,
	// go first, and nothing more is started until each has been compiled.
	for _, each := range slices.Backward(p.all()) {
		compiled := make(chan struct{})
		building.Go(func() error {
			signal := sync.OnceFunc(func() { close(compiled) })
			defer signal()
			err := b.compile(each, signal)
			if err != nil && each.hopper {
				hopperErr.CompareAndSwap(nil, &err)
				return nil
			}
			if err != nil && each.optional != "" && !b.isTuned(each) {
				b.config.Logger.Warn("a megakernel cannot be built; its cycles run as coils", zap.Error(err))
				return nil
			}
			return err
		})
		if each.hopper {
			<-compiled
		}
	}
	err := building.Wait()
	for _, each := range p.all() {
		b.owned = append(b.owned, each.built)
	}
	if failure := hopperErr.Load(); failure != nil && err == nil {
		b.config.Logger.Warn("the Hopper kernels cannot be built; the card runs those of older ones", zap.Error(*failure))
		b.hopperFailed = true
		return b.build()
	}
	return p, err
}

func (p *programs) all() []*program {
	var all []*program
	for _, each := range append(p.matmuls[:], p.rows, p.sampler, p.decodeAttention, p.flashAttention, p.decode8, p.decode16,
		p.prompt, p.mixed, p.hopperLMHead) {
		if each != nil {
			all = append(all, each)
		}
	}
	return all
}

// compile builds a program. For one of Hopper's that is not cached, it calls edited before the driver assembles it.
func (b *Backend) compile(p *program, edited func()) error {
	if most := b.device.cl.MaxWorkGroupSize; p.group > most {
		return &groupLimitError{p.files[0], p.group, most}
	}
	source, err := b.source(p)
	if err != nil {
		return err
	}
	cacheDir := b.options.CacheDir
	if b.device.isPoCL() {
		cacheDir = "" // PoCL has a cache of its own, and compiles all kernels once more to hand out a binary
	}
	p.signatures = signaturesOf(source)
	if damage := b.options.testHooks.damageSource; damage != nil {
		source = damage(source)
	}
	p.digest = sha256.Sum256([]byte(p.buildOptions() + "\n" + source))
	var edit func([]byte) ([]byte, error)
	if p.hopper {
		edit = func(ptx []byte) ([]byte, error) {
			defer edited()
			if damage := b.options.testHooks.damagePTX; damage != nil {
				ptx = damage(ptx)
			}
			return retarget(ptx, b.device.Driver)
		}
	}
	p.built, err = b.context.BuildEditedProgram(source, p.buildOptions(), cacheDir, edit)
	return err
}
