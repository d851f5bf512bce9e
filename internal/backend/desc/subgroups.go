package desc

import (
	"maps"
	"slices"
	"strings"

	"github.com/gptpipe/gptpipe/internal/backend/desc/tuning"
)

// subGroups returns the constants of kernels/primitives/sub_groups.h and the version of
// OpenCL C that it needs, or nil if the driver has no sub-groups worth using.
func (d Device) subGroups() (c constants, language string) {
	has := func(extension string) bool { return slices.Contains(d.cl.Extensions, extension) }
	switch {
	case d.isPoCL(): // it imitates them with barriers, which gains nothing
		return nil, ""
	case has("cl_intel_subgroups"):
		return constants{"SUB_GROUPS": 1, "SHUFFLE_XOR": "intel_sub_group_shuffle_xor"}, baseLanguage
	case !has("cl_khr_subgroups"):
		return nil, ""
	case strings.HasPrefix(d.cl.Version, "OpenCL 2."):
		language = "CL2.0"
	case strings.HasPrefix(d.cl.Version, "OpenCL 3."):
		language = "CL3.0"
	default:
		return nil, ""
	}
	c = constants{"SUB_GROUPS": 1}
	if has("cl_khr_subgroup_shuffle") {
		c["SHUFFLE_XOR"] = "sub_group_shuffle_xor"
	}
	return c, language
}

// useSubGroups lets programs reduce by sub-groups, where the driver and the settings allow.
func (d *design) useSubGroups(programs ...*program) {
	if d.path != tuning.Portable || d.settings["sub_groups"] == 0 {
		return
	}
	c, language := d.device.subGroups()
	for _, p := range programs {
		if c != nil && p.group > 1 {
			own := maps.Clone(c)
			maps.Copy(own, p.constants)
			p.constants, p.language = own, language
		}
	}
}
