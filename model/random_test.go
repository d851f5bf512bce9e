package model_test

import (
	"slices"
	"testing"

	"github.com/gptpipe/gptpipe/model"
)

func TestRandomDependsOnTheSeedAndNotOnHowItIsRead(t *testing.T) {
	config := model.Config{Vocab: 5, Context: 4, Width: 6, Heads: 2, Blocks: 1, Inner: 7}
	for _, name := range tensorNames(1) {
		whole, err := values(must(t)(model.Random(config, 1)), name, model.F16)
		if err != nil {
			t.Fatal(err)
		}
		if other, err := values(must(t)(model.Random(config, 2)), name, model.F16); err != nil || slices.Equal(whole, other) {
			t.Errorf("%s is the same for two seeds; error %v", name, err)
		}
		tensor, err := must(t)(model.Random(config, 1)).Tensor(name)
		if err != nil {
			t.Fatal(err)
		}
		rows, columns := tensor.Shape()
		last := make([]float32, columns)
		if err := tensor.ReadRows(last, rows-1, model.F16); err != nil || !slices.Equal(last, whole[len(whole)-columns:]) {
			t.Errorf("the last row of %s changes when it is read alone; error %v", name, err)
		}
	}
}
