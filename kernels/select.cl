// The last step of a cycle: samples or scores the picks from `first` on, a group for
// each, from the rows that the kernel `logit` left. See ops/score.cl for picks that
// need no such row.
#include "ops/sampler.h"

KERNEL void select_picks(int first, global const Plan *plan, global const float *logits, global int *history,
                         global const float *biases, global float *adjusted, global Report *report) {
  local TopKScratch top_k_scratch;
  local Scratch scratch;
  const int index = get_group_id(0);
  logits += (size_t)index * LOGITS;
  select_pick(plan, first + index, logits, argmax_lse(logits, &top_k_scratch),
              (Slots){history, biases, adjusted}, report, &top_k_scratch, &scratch);
}
