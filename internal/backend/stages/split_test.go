package stages

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

// gpt2 places GPT-2 small, whose LM head is as much work as 5.45 blocks. A block
// takes 10 bytes here, and the embedding and the LM head 50 each.
func gpt2(on []int, devices ...Device) Placement {
	return Placement{
		Model: model.Config{Vocab: 50257, Width: 768, Heads: 12, Inner: 3072, Blocks: 12}, Devices: devices, On: on,
		Bytes: func(_, first, blocks int) int64 {
			bytes := int64(10 * blocks)
			if first == 0 {
				bytes += 50
			}
			if first+blocks == 12 {
				bytes += 50
			}
			return bytes
		},
	}
}

func TestSplit(t *testing.T) {
	plain := Device{Speed: 1}
	for name, c := range map[string]struct {
		placement Placement
		want      []int
	}{
		"the LM head counts":       {gpt2([]int{0, 1}, plain, plain), []int{9, 3}},
		"speed counts":             {gpt2([]int{0, 1}, plain, Device{Speed: 3}), []int{4, 8}},
		"every stage has a block":  {gpt2([]int{0, 1}, plain, Device{Speed: 1000}), []int{1, 11}},
		"memory outranks speed":    {gpt2([]int{0, 1}, plain, Device{Speed: 1000, Memory: 100}), []int{7, 5}},
		"the embedding takes room": {gpt2([]int{0, 1}, Device{Speed: 1, Memory: 100}, plain), []int{5, 7}},
		"stages on one device":     {gpt2([]int{0, 0, 0}, plain), []int{4, 4, 4}},
		"devices in turn":          {gpt2([]int{0, 1, 0, 1}, plain, plain), []int{5, 2, 4, 1}},
	} {
		if got := c.placement.Split(); !slices.Equal(got, c.want) || c.placement.Check(got) != nil {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestSplitIsAsGoodAsAnExhaustiveSearch(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 9))
	for range 500 {
		device := func() Device { return Device{Speed: 1 + 4*r.Float64(), Memory: 40 + r.Int64N(150)} }
		p := gpt2([]int{0, 1, 2}, device(), device(), device())
		slowest := func(blocks []int) float64 {
			if p.Check(blocks) != nil {
				return math.Inf(1)
			}
			return max(float64(blocks[0])/p.Devices[0].Speed, float64(blocks[1])/p.Devices[1].Speed,
				(float64(blocks[2])+50257.0/(12*768))/p.Devices[2].Speed)
		}
		best := math.Inf(1)
		for a := 1; a <= 10; a++ {
			for b := 1; a+b <= 11; b++ {
				best = min(best, slowest([]int{a, b, 12 - a - b}))
			}
		}
		if got := p.Split(); slowest(got) != best {
			t.Fatalf("%+v: %v takes %g, and the best split %g", p.Devices, got, slowest(got), best)
		}
	}
}

func TestAModelThatDoesNotFitIsRefusedWithTheSizes(t *testing.T) {
	p := gpt2([]int{0, 1}, Device{"a", 1, 100}, Device{"b", 1, 100})
	err := p.Check(p.Split())
	if !errors.Is(err, backend.ErrNoDevice) || !strings.Contains(err.Error(), "a needs 110 bytes and has 100 available, and b needs 110") {
		t.Errorf("got %v", err)
	}
}

func TestSharesDivideADeviceByBlocks(t *testing.T) {
	got := gpt2([]int{0, 1, 0}, Device{Memory: 1000}, Device{}).Shares([]int{6, 4, 2}, 400)
	// The first device's stages need 110 and 70, which leaves 820 for 8 blocks.
	want := []Share{{0, 6, 110 + 6*102, 300}, {6, 4, 0, 400}, {10, 2, 70 + 2*102, 100}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
