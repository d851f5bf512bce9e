// Package kernels holds the OpenCL C sources of a cycle.
//
// The files, the kernels in them and their arguments may change from one
// version to the next. Each opens with what it computes and how the work is
// divided. To follow a cycle, read rows.cl (embed), coil.cl, attention_row.cl,
// logit.cl and select.cl; solo.cl and batch.cl do the same in one launch.
package kernels

import (
	"embed"
	"io/fs"
)

//go:embed *.cl *.h
var sources embed.FS

// Sources returns the kernel files and the headers that they include.
func Sources() fs.FS { return sources }
