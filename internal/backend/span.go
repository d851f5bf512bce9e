package backend

import "time"

// Phase names a part of a cycle.
type Phase uint8

// The phases, in the order in which they run. QKV to Down make up a coil.
const (
	Upload     Phase = iota // the cycle's plan goes to the device
	Embed                   // token and position embeddings
	QKV                     // first norm, then queries, keys and values
	Attention               // over the KV pages
	Projection              // attention's output joins the residual stream
	Up                      // second norm, the MLP's first layer and its activation
	Down                    // the MLP's output joins the residual stream
	Logit                   // last norm and the LM head
	Select                  // softmax, filters and the draw
	Download                // results come back to the host
)

var phaseNames = [...]string{
	"upload", "embed", "qkv", "attention", "projection", "up", "down", "logit", "select", "download",
}

func (p Phase) String() string { return phaseNames[p] }

// InCoil reports whether the phase belongs to a block.
func (p Phase) InCoil() bool { return p >= QKV && p <= Down }

// A Span is the time that a device spent on one phase, or on one launch of a
// phase that takes several. A device's spans are in order and do not overlap.
// All times are on the host's clock.
type Span struct {
	Phase Phase
	Block int // in the whole model, for a phase of a coil
	Stage int // which of several chained back ends ran it

	// Queued and Submitted are set where the span is an OpenCL command, or the
	// first phase of a megakernel.
	Queued, Submitted time.Time
	Start, End        time.Time
}
