package model_test

import (
	"fmt"
	"log"

	"github.com/gptpipe/gptpipe/model"
)

func ExampleOpen() {
	checkpoint, err := model.Open("../gpt/testdata/fable")
	if err != nil {
		log.Panic(err)
	}
	defer checkpoint.Close()
	tensor, err := checkpoint.Tensor("h.0.mlp.c_fc.weight")
	if err != nil {
		log.Panic(err)
	}
	rows, columns := tensor.Shape()
	fmt.Printf("%d blocks, whose MLP starts with %d × %d\n", checkpoint.Config().Blocks, rows, columns)
	// Output: 2 blocks, whose MLP starts with 128 × 32
}
