package pipe

import (
	"fmt"

	"github.com/gptpipe/gptpipe/internal/backend"
	"github.com/gptpipe/gptpipe/model"
)

func thisMachine() machine { return machine{openCL: openCLDevices, open: openDevice} }

func openCLDevices() ([]Device, string) { return nil, "this build has no OpenCL back end" }

func openDevice(d Device, _ *model.Checkpoint, _ backend.Config, _ Config) (backend.Backend, error) {
	return nil, fmt.Errorf("%w: this build has no back end for %s", ErrUnsupported, d.ID)
}
