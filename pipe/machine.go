package pipe

import (
	"fmt"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/internal/native"
	"github.com/gptpipe/gptpipe/model"
)

func thisMachine() machine { return machine{openCL: openCLDevices, open: openDevice} }

func openCLDevices() ([]Device, string) { return nil, "this build has no OpenCL back end" }

func openDevice(d Device, checkpoint *model.Checkpoint, part backend.Config, config Config) (backend.Backend, error) {
	if d.ID == cpuID {
		return native.New(checkpoint, part, native.Options{Threads: config.Threads})
	}
	return nil, fmt.Errorf("%w: this build has no back end for %s", ErrUnsupported, d.ID)
}
