package cl_test

import (
	"fmt"
	"log"

	"github.com/gptpipe/gptpipe/cl"
)

// What this prints depends on the machine.
func ExamplePlatforms() {
	platforms, err := cl.Platforms()
	if err != nil {
		log.Fatal(err)
	}
	for _, platform := range platforms {
		devices, err := platform.Devices()
		if err != nil {
			log.Print(err) // another platform may have some
		}
		for _, device := range devices {
			fmt.Printf("%s: %d compute units, %d MiB\n", device.Name, device.ComputeUnits, device.GlobalMemSize>>20)
		}
	}
}
