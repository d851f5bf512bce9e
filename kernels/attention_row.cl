// attended = softmax(scale × query · keys) × values, for the rows that attend alone.
// Group (x, y) takes head x of the y-th such row.
#include "attend.h"

KERNEL void attention_row(global const Plan *plan, global const Operand *queries, global const Cached *kv,
                          int layer, float scale, global Operand *attended) {
  local Merge merge;
  local Scratch scratch;
  attend_row(plan, plan_at(plan, plan->singles)[get_group_id(1)], get_group_id(0), 1, queries,
             kv + (size_t)layer * PAGE_VALUES, scale, attended, &merge, &scratch);
}
