// Package tuning holds the settings of the OpenCL kernels: their ranges, the
// shipped values and the user's saved ones.
package tuning

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Path is a family of kernels. Each has settings of its own.
type Path int

// The paths.
const (
	Serial   Path = iota // for a CPU device: one item in a group, long vector loops
	Portable             // for any GPU, in plain OpenCL C
	Tensor               // for NVIDIA's tensor cores, with the fused launches
)

// A Workload is the kind of cycle that a setting matters most to.
type Workload string

// The workloads.
const (
	Decode  Workload = "decode"
	Batch   Workload = "batch"
	Prefill Workload = "prefill"
)

// A Setting is one dimension of the search space.
type Setting struct {
	Name     string
	Workload Workload
	Default  int
	Values   []int // rising; Default is among them
}

// Settings gives values by name. A setting that is absent has its default.
type Settings map[string]int

// ErrUnfit means that settings break a constraint.
var ErrUnfit = errors.New("kernel settings do not fit")

// Space returns the settings of a path. The defaults keep to 256 items and 32 KiB
// of local memory in a group, or to 48 KiB on the Tensor path.
func Space(path Path) []Setting {
	return append(kernelSpace(path),
		Setting{"queue_depth", Decode, 2, []int{1, 2, 3, 4}},
		Setting{"flush_every", Decode, 0, []int{0, 1, 2}})
}

func kernelSpace(path Path) []Setting {
	switch path {
	case Serial:
		return []Setting{
			{"tile_columns", Decode, 64, []int{8, 16, 32, 64}},
			{"vector", Decode, 16, []int{8, 16}},
			{"rows_at_once", Batch, 2, []int{1, 2, 3, 4}},
			{"tile_rows", Prefill, 48, []int{2, 6, 12, 24, 48, 96, 192}},
		}
	case Portable:
		return slices.Concat(coilSpace(256, 32),
			tileSpace("small", Batch, tile{64, 64, 32, 32, 32, 1}),
			tileSpace("large", Prefill, tile{64, 128, 32, 32, 32, 1}),
			attentionSpace(2, 32))
	}
	return slices.Concat(coilSpace(1024, 8),
		tileSpace("small", Prefill, tile{64, 64, 32, 32, 64, 2}),
		tileSpace("large", Prefill, tile{128, 128, 64, 64, 32, 2}),
		attentionSpace(4, 64),
		[]Setting{
			{"solo", Decode, 1, []int{0, 1}},                    // 0 launches one row as a batch, or as coils
			{"solo_warps", Decode, 12, []int{4, 6, 12, 16, 25}}, // at most
			{"solo_ring", Decode, 12, []int{1, 2, 3, 4, 6, 8, 12}},
			{"solo_splits", Decode, 6, []int{1, 2, 3, 4, 6}},
			{"solo_prefetch", Decode, 2, []int{0, 1, 2, 3}},      // rounds of weights asked for ahead
			{"solo_early", Decode, 1, []int{0, 1, 2}},            // more products whose weights load during attention
			{"batch_rows", Batch, 64, []int{0, 16, 32, 64, 128}}, // the most rows in a fused launch
			{"batch_warps", Batch, 12, []int{4, 8, 12, 16}},
			{"batch_ring", Batch, 8, []int{1, 2, 4, 6, 8, 12}},
			{"batch_strip", Batch, 6, []int{1, 2, 3, 4, 6, 8}},
		})
}

func coilSpace(selectGroup, vectorRows int) []Setting {
	return []Setting{
		{"vector_group", Decode, 128, []int{64, 128, 192, 256, 384}},
		{"attention_group", Decode, 256, []int{64, 128, 256, 512}},
		{"select_group", Decode, selectGroup, []int{64, 128, 256, 512, 1024}},
		{"vector_rows", Batch, vectorRows, []int{1, 2, 4, 8, 16, 32}}, // the most rows without tiles
		{"norm_group", Prefill, 128, []int{32, 64, 128, 256}},
	}
}

type tile struct{ rows, columns, warpRows, warpColumns, depth, stages int }

func tileSpace(name string, workload Workload, t tile) []Setting {
	return []Setting{
		{name + "_rows", workload, t.rows, []int{32, 64, 128, 256}},
		{name + "_columns", workload, t.columns, []int{32, 64, 128, 256}},
		{name + "_warp_rows", workload, t.warpRows, []int{16, 32, 64}},
		{name + "_warp_columns", workload, t.warpColumns, []int{32, 64}},
		{name + "_depth", workload, t.depth, []int{16, 32, 64}},
		{name + "_stages", workload, t.stages, []int{1, 2, 3, 4}},
	}
}

func attentionSpace(warps, keys int) []Setting {
	return []Setting{
		{"attention_warps", Prefill, warps, []int{1, 2, 4, 8}},
		{"attention_keys", Prefill, keys, []int{16, 32, 64, 128}},
	}
}

// Complete returns the settings with every default filled in, or an error that
// wraps [ErrUnfit]. Whether they fit a device shows only when they are built.
func (s Settings) Complete(path Path) (Settings, error) {
	all := make(Settings)
	for _, setting := range Space(path) {
		value, given := s[setting.Name]
		if !given {
			value = setting.Default
		} else if !slices.Contains(setting.Values, value) {
			return nil, fmt.Errorf("%w: %s is %d, not one of %v", ErrUnfit, setting.Name, value, setting.Values)
		}
		all[setting.Name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if _, known := all[name]; !known {
			return nil, fmt.Errorf("%w: there is no setting %q", ErrUnfit, name)
		}
	}
	return all, all.check(path)
}

// Idle reports whether the other settings of its workload leave a setting with
// no effect on that workload.
func (s Settings) Idle(name string, fused bool) bool {
	switch name {
	case "solo", "batch_rows":
		return !fused
	case "vector_group", "attention_group", "select_group":
		return fused && s["solo"] > 0
	case "flush_every": // the wait that follows each cycle flushes
		return s["queue_depth"] == 1
	}
	return strings.HasPrefix(name, "solo_") && (!fused || s["solo"] == 0) ||
		strings.HasPrefix(name, "batch_") && (!fused || s["batch_rows"] == 0)
}

func (s Settings) check(path Path) error {
	if path == Serial {
		return nil
	}
	for _, name := range []string{"small", "large"} {
		down, across := s[name+"_rows"]/s[name+"_warp_rows"], s[name+"_columns"]/s[name+"_warp_columns"]
		if warps := down * across; warps < 1 || warps > 16 {
			return fmt.Errorf("%w: the %s tile holds %d warps' tiles, not 1 to 16", ErrUnfit, name, warps)
		}
	}
	if s["batch_strip"] > s["batch_ring"] {
		return fmt.Errorf("%w: batch_strip is more than batch_ring", ErrUnfit)
	}
	return nil
}
