// The reductions of portable.h by sub-groups, for a driver that has them.
//
// SUB_GROUPS is 1 where a driver can reduce over a sub-group (cl_khr_subgroups or
// cl_intel_subgroups). SHUFFLE_XOR names its function that exchanges values in one, if it has
// any. OpenCL does not promise that a sub-group is consecutive items, which the exchanges
// assume: where it is not, the known-answer check fails and the host builds without this file.
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

INLINE float2 group_sum(float2 v, local Scratch *scratch) {
  v = (float2)(sub_group_reduce_add(v.x), sub_group_reduce_add(v.y));
  if (get_sub_group_local_id() == 0)
    scratch->all.sums[get_sub_group_id()] = v;
  sync_group();
  v = 0;
  for (uint i = 0; i < get_num_sub_groups(); i++)
    v += scratch->all.sums[i];
  sync_group();
  return v;
}

INLINE ulong group_max(ulong v, local Scratch *scratch) {
  v = sub_group_reduce_max(v);
  if (get_sub_group_local_id() == 0)
    scratch->all.maxima[get_sub_group_id()] = v;
  sync_group();
  for (uint i = 0; i < get_num_sub_groups(); i++)
    v = max(v, scratch->all.maxima[i]);
  sync_group();
  return v;
}

#ifdef SHUFFLE_XOR
INLINE float4 lanes_sum(float4 v, int lanes, local Scratch *scratch) {
  if (get_max_sub_group_size() < lanes)
    return lanes_sum_in_memory(v, lanes, scratch);
  UNROLL
  for (uint mask = 1; mask < 32; mask *= 2) {
    if (mask < lanes)
      v += (float4)(SHUFFLE_XOR(v.x, mask), SHUFFLE_XOR(v.y, mask), SHUFFLE_XOR(v.z, mask),
                    SHUFFLE_XOR(v.w, mask));
  }
  return v;
}

INLINE float2 lanes_max(float2 v, int lanes, local Scratch *scratch) {
  if (get_max_sub_group_size() < lanes)
    return lanes_max_in_memory(v, lanes, scratch);
  UNROLL
  for (uint mask = 1; mask < 32; mask *= 2) {
    if (mask < lanes)
      v = fmax(v, (float2)(SHUFFLE_XOR(v.x, mask), SHUFFLE_XOR(v.y, mask)));
  }
  return v;
}
#endif
