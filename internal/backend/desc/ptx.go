package desc

// This file is the one place where the driver's output is edited.
//
// NVIDIA's OpenCL compiles for sm_90 on Hopper, whatever options it is given, and
// wgmma needs sm_90a. But a program's binary is PTX text, which the driver assembles
// when it loads it. So kernels/primitives/hopper.h writes those instructions as PTX
// comments, and retarget turns them into code. The edited binary is what the program
// cache keeps. If any step fails, the back end logs why and uses the mma.sync kernels.

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// ptxMark starts a line of PTX that only sm_90a assembles.
const ptxMark = "//@sm_90a "

// leastHopperDriver is the first with PTX ISA 8.6. Earlier assemblers take a tensor
// map's strides in another unit, and would give wrong answers without an error.
const leastHopperDriver = 565

var (
	ptxTarget    = regexp.MustCompile(`(?m)^\.target sm_90\b`)
	ptxGroupSize = regexp.MustCompile(`(?m)^\.reqntid .*$`)
)

// retarget edits the PTX that a driver of some version made.
func retarget(ptx []byte, driver string) ([]byte, error) {
	major, _, _ := strings.Cut(driver, ".")
	if version, _ := strconv.Atoi(major); version < leastHopperDriver {
		return nil, fmt.Errorf("the driver is %q, and they need %d or later", driver, leastHopperDriver)
	}
	if !ptxTarget.Match(ptx) || !ptxGroupSize.Match(ptx) || !bytes.Contains(ptx, []byte(ptxMark)) {
		return nil, fmt.Errorf("the driver's binary is not the PTX for sm_90 that was expected: it starts with %.60q", ptx)
	}
	ptx = ptxTarget.ReplaceAll(ptx, []byte(".target sm_90a"))
	// The assembler ignores setmaxnreg unless it knows how many registers a group starts with.
	ptx = ptxGroupSize.ReplaceAll(ptx, []byte("$0\n.minnctapersm 1"))
	return bytes.ReplaceAll(ptx, []byte(ptxMark), nil), nil
}
