package tuning

import (
	"maps"
	"slices"
	"strings"
)

// portableSpace has two sets of defaults. NVIDIA's were timed on an H200, and take most of
// an item's 255 registers and of a group's 48 KiB of local memory. The others keep to 32 KiB,
// and spill no register on Intel's and AMD's GPUs.
func portableSpace(vendor string) []Setting {
	small, large := tile{32, 64, 32, 32, 16, 2}, tile{64, 128, 32, 32, 16, 2}
	smallSlices, largeSlices, keys := 2, 1, 32
	if strings.HasPrefix(vendor, "NVIDIA") {
		small, large = tile{32, 64, 32, 64, 32, 2}, tile{96, 64, 48, 64, 32, 2}
		smallSlices, largeSlices, keys = 4, 4, 64
	}
	return slices.Concat(coilSpace(256, 32),
		portableGEMMSpace("small", Batch, small, smallSlices),
		portableGEMMSpace("large", Prefill, large, largeSlices),
		flashAttentionSpace(4, keys),
		[]Setting{
			// Query rows of a warp in flash attention. An item has 4 of them.
			{"attention_warp_rows", Prefill, 8, []int{8, 16}},
			// Whether reductions use sub-groups, where the driver has them.
			{"sub_groups", Decode, 1, []int{0, 1}},
		})
}

// portableGEMMSpace adds what only the GEMM without tensor cores can do.
func portableGEMMSpace(name string, workload Workload, t tile, depthSlices int) []Setting {
	space := gemmSpace(name, workload, t)
	for i, s := range space {
		if more, ok := map[string]int{name + "_rows": 96, name + "_warp_rows": 48}[s.Name]; ok {
			space[i].Values = slices.Sorted(slices.Values(append(s.Values, more)))
		}
	}
	// Sliced-K: the most warps that share the same sums. See [Settings.GEMMWarps].
	return append(space, Setting{name + "_slices", workload, depthSlices, []int{1, 2, 4}})
}

// GEMMWarps returns the warps in a group of the "small" or the "large" GEMM, and into how
// many slices they split the depth. Those are as many as the setting allows, divide an item's
// rows, and keep the group to 256 items.
func (s Settings) GEMMWarps(name string) (warps, depthSlices int) {
	warpRows, warpColumns := s[name+"_warp_rows"], s[name+"_warp_columns"]
	warps = s[name+"_rows"] / warpRows * (s[name+"_columns"] / warpColumns)
	itemRows := warpRows * warpColumns / (32 * 8)
	depthSlices = max(s[name+"_slices"], 1)
	for depthSlices > 1 && (warps*depthSlices > 8 || itemRows%depthSlices != 0) {
		depthSlices /= 2
	}
	return warps * depthSlices, depthSlices
}

// LeastGroup is the fewest items in a group with which the kernels for a GPU can run.
const LeastGroup = 32

// WithinGroups returns complete settings for a GPU, changed so that no group of a coil has
// more than so many items, which is at least [LeastGroup].
func (s Settings) WithinGroups(items int) Settings {
	s = maps.Clone(s)
	warps := 1
	for 2*32*warps <= items {
		warps *= 2
	}
	for _, name := range []string{"vector_group", "attention_group", "select_group", "norm_group"} {
		s[name] = min(s[name], 32*warps)
	}
	s["attention_warps"] = min(s["attention_warps"], warps)
	for _, name := range []string{"small", "large"} {
		for {
			used, depthSlices := s.GEMMWarps(name)
			if used <= warps {
				break
			}
			switch {
			case depthSlices > 1:
				s[name+"_slices"] = depthSlices / 2
			case s[name+"_columns"] > s[name+"_warp_columns"]:
				s[name+"_columns"] /= 2
			default:
				s[name+"_rows"], s[name+"_warp_rows"] = 32, 32
			}
		}
	}
	return s
}
