package kernels_test

import (
	"fmt"
	"io/fs"

	"github.com/gptpipe/gptpipe/kernels"
)

func ExampleSources() {
	fmt.Println(fs.Glob(kernels.Sources(), "coil.*"))
	// Output: [coil.cl] <nil>
}
