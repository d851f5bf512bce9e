package synthetic

import (
	"testing"

	"github.com/gptpipe/gptpipe/internal/checkpoint/arch"
)

func TestShapesHaveThePublishedNumberOfParameters(t *testing.T) {
	for name, want := range map[string]int{
		"gpt2": 124_439_808, "gpt2-medium": 354_823_168, "gpt2-large": 774_030_080, "gpt2-xl": 1_557_611_200,
		"smollm2-135m": 134_515_008, "llama-3.2-1b": 1_235_814_400,
	} {
		checkpoint, err := Open(name)
		if err != nil {
			t.Fatal(err)
		}
		defer checkpoint.Close()
		m, got := arch.Of(checkpoint.Config()), 0
		for _, tensor := range m.Tensors(0, m.Blocks) {
			got += tensor.Rows.Size() * tensor.Columns.Size()
		}
		if got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
}
