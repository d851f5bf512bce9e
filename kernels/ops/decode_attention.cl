// Decode attention as a kernel of its own:
// attended = softmax(scale × query · keys) × values, for the plan's decode_rows.
#include "ops/decode_attention.h"

// Group (x, y) takes the y-th such row, and x counts through its heads and then its splits.
KERNEL void decode_attention(global const Plan *plan, global const Operand *queries, global const Cached *kv,
                             int kv_block, float scale, int windowed, global float4 *partials,
                             global Operand *attended) {
  local TeamResults results;
  local Scratch scratch;
  const Division division = {KV_HEADS < HEADS ? plan->coil_attention.heads : 1, plan->coil_attention.splits};
  const DecodeAttention a = {
      plan, queries, kv + (size_t)kv_block * PAGE_VALUES, scale, windowed, division, partials, attended};
  const uint index = get_group_id(1), x = get_group_id(0), shares = CEIL(HEADS, division.heads);
  attend_row(&a, index, plan_at(plan, plan->decode_rows)[index], x % shares * division.heads,
             SPLITS_KV ? x / shares : 0, &results, &scratch);
}

// Item (x, y) takes the x-th pair of outputs of the y-th row.
KERNEL void merge_attention(global const Plan *plan, int windowed, global float4 *partials,
                            global Operand *attended) {
  const DecodeAttention a = {plan, .windowed = windowed, plan->coil_attention, partials, attended};
  const int index = get_group_id(1);
  if (get_global_id(0) < ATTENTION_WIDTH / 2)
    merge_splits(&a, index, plan_at(plan, plan->decode_rows)[index], get_global_id(0));
}
