// Decode attention as a kernel of its own:
// attended = softmax(scale × query · keys) × values, for the plan's decode_rows.
// Group (x, y) takes head x of the y-th such row.
#include "ops/decode_attention.h"

KERNEL void decode_attention(global const Plan *plan, global const Operand *queries, global const Cached *kv,
                             int kv_block, float scale, global Operand *attended) {
  local TeamResults results;
  local Scratch scratch;
  attend_row(plan, plan_at(plan, plan->decode_rows)[get_group_id(1)], get_group_id(0), 1, queries,
             kv + (size_t)kv_block * PAGE_VALUES, scale, attended, &results, &scratch);
}
