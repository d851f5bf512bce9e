// Package kernels holds the OpenCL C sources of a cycle.
//
// The files, the kernels in them and their arguments may change from one
// version to the next. Each opens with what it computes and how the work is
// divided. To follow a cycle, read embed.cl, coil.cl, logit.cl and select.cl.
// They are built from three folders:
//
//	ops/         GEMM and GEMV with their epilogues, LayerNorm, attention, sampling
//	fused/       the megakernels, which run a cycle in one launch
//	primitives/  what a vendor can do faster than plain OpenCL C, with portable twins
package kernels

import (
	"embed"
	"io/fs"
)

//go:embed *.cl *.h ops fused primitives
var sources embed.FS

// Sources returns the kernel files and the headers that they include.
func Sources() fs.FS { return sources }
