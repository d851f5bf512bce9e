package model_test

import (
	"encoding/binary"
	"errors"
	"math"
	"testing"

	"github.com/x448/float16"

	"github.com/gptpipe/gptpipe/cl"
	"github.com/gptpipe/gptpipe/internal/testing/testenv"
	"github.com/gptpipe/gptpipe/model"
)

// Two heads of 20, so that rows and columns are both padded.
var masterModel = model.Config{Vocab: 70, Context: 8, Width: 40, Heads: 2, Blocks: 3, Inner: 50}

func newMaster(t *testing.T, config model.MasterConfig) (*model.Master, *model.Checkpoint, *cl.CommandQueue, error) {
	t.Helper()
	context, err := cl.CreateContext(testenv.OpenCL(t)[0])
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(context.Release)
	queue, err := context.CreateCommandQueue(false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(queue.Release)
	checkpoint, err := model.Random(masterModel, 1)
	if err != nil {
		t.Fatal(err)
	}
	master, err := model.NewMaster(context, checkpoint, config)
	if err == nil {
		t.Cleanup(master.Release)
	}
	return master, checkpoint, queue, err
}

func TestAViewHoldsItsTensorWithEachHeadPadded(t *testing.T) {
	const name, head, padded = "h.1.attn.c_attn.weight", 20, 64
	for _, c := range []struct {
		maxAlloc int64
		split    bool
	}{{0, false}, {64 << 10, true}} {
		master, checkpoint, queue, err := newMaster(t, model.MasterConfig{MaxAllocBytes: c.maxAlloc})
		if err != nil {
			t.Fatal(err)
		}
		if parts := master.Buffers(); len(parts) > 1 != c.split {
			t.Errorf("with at most %d bytes in a buffer there are %d", c.maxAlloc, len(parts))
		}
		tensor, _ := checkpoint.Tensor(name)
		rows, columns := tensor.Shape()
		values, held := make([]float32, rows*columns), make([]byte, master.View(name).Size())
		err = errors.Join(tensor.ReadRows(values, 0, model.F16), queue.EnqueueReadBuffer(master.View(name), true, 0, held, nil))
		if err != nil || len(held) != rows/head*padded*padded*2 {
			t.Fatalf("read %d bytes: %v", len(held), err)
		}
		for i := range len(held) / 2 {
			row, column, want := i/padded, i%padded, float32(0)
			if row%padded < head && column < columns {
				want = float16.Fromfloat32(values[(row/padded*head+row%padded)*columns+column]).Float32()
			}
			if got := float16.Frombits(binary.NativeEndian.Uint16(held[2*i:])).Float32(); math.Float32bits(got) != math.Float32bits(want) {
				t.Fatalf("row %d, column %d holds %v, want %v", row, column, got, want)
			}
		}
	}
}

func TestAMasterHoldsOnlyWhatItsBlocksNeed(t *testing.T) {
	names := []string{"wpe.weight", "h.0.ln_1.bias", "h.1.ln_1.bias", "h.2.ln_1.bias", "ln_f.bias", "lm_head.weight"}
	for _, c := range []struct{ first, blocks, from, to int }{{0, 0, 0, 6}, {0, 1, 0, 2}, {1, 1, 2, 3}, {2, 0, 3, 6}} {
		master, _, _, err := newMaster(t, model.MasterConfig{FirstBlock: c.first, Blocks: c.blocks})
		if err != nil {
			t.Fatal(err)
		}
		for i, name := range names {
			if got, want := master.View(name) != nil, i >= c.from && i < c.to; got != want {
				t.Errorf("%d blocks from %d: holds %s is %v", c.blocks, c.first, name, got)
			}
		}
	}
}

func TestAnImpossibleMasterIsRefused(t *testing.T) {
	for config, want := range map[model.MasterConfig]error{
		{FirstBlock: 3}:       model.ErrInvalid,
		{FirstBlock: -1}:      model.ErrInvalid,
		{Blocks: 4}:           model.ErrInvalid,
		{Weights: 7}:          model.ErrInvalid,
		{MaxAllocBytes: 1000}: model.ErrUnsupported,
	} {
		if _, _, _, err := newMaster(t, config); !errors.Is(err, want) {
			t.Errorf("%+v: %v, want %v", config, err, want)
		}
	}
}
