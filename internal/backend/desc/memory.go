package desc

import (
	"cmp"
	"fmt"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/backend/desc/layout"
	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
	"github.com/gptpipe/gptpipe/internal/checkpoint/quant"
	"github.com/gptpipe/gptpipe/model"
)

const (
	// statsBytes is the size of a LogitStats.
	statsBytes = 16
	// spareRows follow the rows of each activation buffer, for the largest tile
	// to read.
	spareRows = 256
	// Where a device's memory is also the host's, the KV pool by default takes 1/sharedMemoryParts
	// of it. A driver may commit the whole pool at once, used or not.
	sharedMemoryParts = 32
)

// buffers is a back end's memory on the device, beside the master.
type buffers struct {
	plan, report                                      *cl.MemObject
	residual, normed, queries, attended, intermediate *cl.MemObject // a row each for a cycle's rows
	logits                                            *cl.MemObject // or statistics of them
	targetLogits                                      *cl.MemObject
	history, biases, adjusted                         *cl.MemObject // for each slot; see Slots in sampler.h
	handOff                                           *cl.MemObject
	partials                                          *cl.MemObject   // of split-K and split-KV
	maps, dequantised                                 *cl.MemObject   // for Hopper
	kv                                                []*cl.MemObject // each for kvBlocks blocks
}

// cycleLimits returns the limits, apart from Pages, Depth and FlushEvery. Cycles of more rows would
// make a device no faster.
func (d *design) cycleLimits() backend.Limits {
	rows, chunk := 512, 32
	switch d.path {
	case tuning.Portable:
		rows, chunk = 2048, 256
	case tuning.Tensor:
		rows, chunk = 8192, 512
	}
	if d.isHopper() {
		// A tile of rows for every two compute units, so that the GEMMs' last waves are full.
		rows = max(rows, d.fusedGroups()/2*hopperTileRows)
		chunk = 2048 // with 512, prompts would come too slowly to keep 256 streams going
	}
	slots := d.config.Slots
	rows = max(min(rows, slots*d.positions()), slots)
	return backend.Limits{
		Slots: slots, Rows: rows, Picks: rows + slots, TopEntries: max(d.model.Vocab, 32*rows),
		TableEntries: slots*backend.PagesFor(d.positions()) + rows, Chunk: min(chunk, rows), MicroBatches: 1,
	}
}

func (d *design) operandBytes() int {
	if d.vendor > 0 {
		return 2
	}
	return 4
}

// BlockPageBytes returns the size of one block's KV page.
func BlockPageBytes(m model.Config, weights model.Precision) int64 {
	return pageBytes(sizesOf(arch.Of(m)), quant.Format(weights))
}

func pageBytes(s sizes, weights quant.Format) int64 {
	return int64(weights.Unquantised().ValueBytes(2 * s.kvWidth * backend.PageSize))
}

func (d *design) pageBytes() int64 { return pageBytes(d.sizes, d.format()) }

// logitRows returns the number of rows whose logits exist at once.
func (d *design) logitRows() int {
	if d.isHopper() {
		return max(min(layout.RoundUp(d.limits.Slots, hopperTileRows), 512), d.mostDecodeRows())
	}
	return max(128, d.mostDecodeRows())
}

// A workBuffer is one that has to be allocated. One of no bytes stays null.
type workBuffer struct {
	name   string // of the kernels' parameter
	buffer **cl.MemObject
	bytes  int
	fill   *uint32 // its first contents, if they matter
}

func (d *design) workBuffers(b *buffers) []workBuffer {
	s, l := d.sizes, d.limits
	rows, operand := l.Picks+spareRows, d.operandBytes()
	list := []workBuffer{
		{"plan", &b.plan, 4 * (d.mostPlanWords() + d.keptTableWords()), nil},
		{"residual", &b.residual, rows * s.width * 4, nil},
		{"normed", &b.normed, rows * s.width * operand, nil},
		{"queries", &b.queries, rows * s.attentionWidth * operand, nil},
		{"attended", &b.attended, rows * s.attentionWidth * operand, nil},
		{"intermediate", &b.intermediate, rows * s.inner * operand, nil},
		{"partials", &b.partials, max(d.splitKBytes(), d.splitKVBytes()), nil},
		{"history", &b.history, l.Slots * (d.positions() + 1) * 4, new(uint32)},
	}
	logitBytes, reportBytes := d.logitRows()*s.logits*4, 0
	if d.isHopper() {
		list = append(list,
			workBuffer{"maps", &b.maps, hopperMapBytes, nil},
			workBuffer{"dequantised", &b.dequantised, d.dequantisedBytes(), nil})
		logitBytes = max(logitBytes, min(l.Picks*ceil(s.logits, hopperTileColumns)*statsBytes, 512*s.logits*4))
	}
	if d.hasLMHead() {
		reportBytes = 4 * d.mostReportWords()
	}
	list = append(list, workBuffer{"report", &b.report, reportBytes, new(uint32)})
	if !d.hasLMHead() {
		return list
	}
	return append(list,
		workBuffer{"logits", &b.logits, logitBytes, nil},
		workBuffer{"target_logits", &b.targetLogits, l.Picks * 4, nil},
		workBuffer{"biases", &b.biases, l.Slots * s.logits * 4, nil},
		workBuffer{"adjusted", &b.adjusted, l.Slots * 2 * s.logits * 4, nil},
		workBuffer{"hand_off", &b.handOff, d.handOffBytes(), new(uint32(emptyWord))})
}

// fixedBytes returns the memory needed beside the KV pages.
func (d *design) fixedBytes() int64 {
	total := d.master.Bytes()
	for _, n := range d.workBuffers(new(buffers)) {
		total += int64(n.bytes)
	}
	return total
}

// positions returns the most positions of a sequence.
func (d *design) positions() int { return d.config.Positions(d.model) }

func (d *design) leastPages() int { return d.config.LeastPages(d.model) }

func (d *design) leastBytes() int64 {
	return d.fixedBytes() + int64(d.leastPages())*int64(d.end-d.first)*d.pageBytes()
}

// LeastBytes returns the device memory that [New] needs for a range of blocks
// with the smallest KV pool, in any launch mode. It does not call the driver.
func LeastBytes(device Device, m model.Config, config backend.Config) int64 {
	automatic := newDesign(device, m, config, Options{})
	portable := newDesign(device, m, config, Options{Launch: PortableCoils})
	return max(automatic.leastBytes(), portable.leastBytes())
}

// fitKV sizes the KV pool, or says that the model does not fit.
func (d *design) fitKV() error {
	memory, maxAlloc := cmp.Or(d.options.MemoryBytes, d.device.MemoryBytes), d.device.cl.MaxAllocSize
	blocks := d.end - d.first
	pageBytes := int64(blocks) * d.pageBytes()
	if least := d.leastBytes(); least > memory {
		return fmt.Errorf("%w: the model needs %d bytes on %s (%s), and %d are available; "+
			"use smaller weights or a shorter context, or split it over several devices",
			backend.ErrNoDevice, least, d.device.ID, d.device.Name, memory)
	}
	// OpenCL does not say how much memory is free, so half is left to others.
	free := memory - d.fixedBytes()
	spare := min(free/2, maxAlloc)
	if d.device.SharesMemory {
		spare = min(spare, d.device.cl.GlobalMemSize/sharedMemoryParts)
	}
	pages := d.config.Pages(d.model, pageBytes, spare)
	wholeContext, oneBuffer := backend.PagesFor(d.positions())+1, int(maxAlloc/pageBytes)
	if d.config.KVBytes == 0 && int64(wholeContext)*pageBytes <= free {
		pages = max(pages, wholeContext)
	}
	if d.kvBlocks = blocks; d.fuses() && wholeContext <= oneBuffer {
		// KVBytes is only a cap, and a second KV buffer would turn the megakernels off.
		pages = min(pages, oneBuffer)
	}
	d.limits.Pages = max(min(pages, int(free/pageBytes), int(maxAlloc/d.pageBytes())), d.leastPages())

	d.kvBlocks = min(max(int(maxAlloc/(int64(d.limits.Pages)*d.pageBytes())), 1), blocks)
	for blocks%d.kvBlocks != 0 {
		d.kvBlocks--
	}
	return nil
}

func (b *Backend) allocate() error {
	b.buffers.kv = make([]*cl.MemObject, (b.end-b.first)/b.kvBlocks)
	list := b.workBuffers(&b.buffers)
	for i := range b.buffers.kv {
		list = append(list, workBuffer{"kv", &b.buffers.kv[i], b.limits.Pages * b.kvBlocks * int(b.pageBytes()), nil})
	}
	for _, n := range list {
		if n.bytes == 0 {
			continue
		}
		buffer, err := b.context.CreateBuffer(cl.MemReadWrite, int64(n.bytes))
		if err != nil {
			return err
		}
		*n.buffer, b.owned = buffer, append(b.owned, buffer)
		// A lack of memory shows only when a buffer is first used.
		touched, fill := int64(4), uint32(0)
		if n.fill != nil {
			touched, fill = buffer.Size(), *n.fill
		}
		if err := b.queue.EnqueueFillBuffer(buffer, fill, 0, touched, nil); err != nil {
			return err
		}
	}
	return cmp.Or(b.queue.Finish(), b.options.testHooks.allocateErr)
}
