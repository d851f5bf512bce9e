package arch

import (
	"slices"
	"testing"
)

var gpt2Small = Config{Vocab: 50257, Context: 1024, Width: 768, Heads: 12, Blocks: 12, Inner: 3072}

// The counts are those of GPT2LMHeadModel.num_parameters() in transformers.
func TestTheTableAddsUpToGPT2sParameters(t *testing.T) {
	untied := gpt2Small
	untied.UntiedHead = true
	for config, want := range map[Config]int{gpt2Small: 124_439_808, untied: 163_037_184} {
		got := 0
		for _, tensor := range config.Tensors(0, config.Blocks) {
			got += tensor.Rows.Size() * tensor.Columns.Size()
		}
		if got != want {
			t.Errorf("%+v has %d parameters, want %d", config, got, want)
		}
	}
}

func TestARangeOfBlocksListsWhatItNeedsOnce(t *testing.T) {
	for _, c := range []struct {
		first, end int
		want       []string
	}{
		{0, 12, []string{"wte.weight", "wpe.weight", "ln_f.weight", "ln_f.bias"}},
		{0, 1, []string{"wte.weight", "wpe.weight"}},
		{1, 2, nil},
		{11, 12, []string{"ln_f.weight", "ln_f.bias", "wte.weight"}},
	} {
		var got []string
		for _, tensor := range gpt2Small.Tensors(c.first, c.end) {
			if !tensor.Layer.InBlock() {
				got = append(got, tensor.Name)
			} else if tensor.Block < c.first || tensor.Block >= c.end {
				t.Errorf("blocks %d up to %d list %s", c.first, c.end, tensor.Name)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("beside their own, blocks %d up to %d list %v, want %v", c.first, c.end, got, c.want)
		}
	}
}
