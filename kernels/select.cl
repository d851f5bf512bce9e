// Answers the picks from `first` on, a group for each, from the rows that the kernel `logit` left.
#include "select.h"

KERNEL void select_picks(int first, global const Plan *plan, global const float *logits, global int *history,
                         global const float *biases, global float *adjusted, global Report *report) {
  local Ranking ranking;
  local Scratch scratch;
  const int index = get_group_id(0);
  logits += (size_t)index * LOGITS;
  select_pick(plan, first + index, logits, survey(logits, &ranking), (Slots){history, biases, adjusted},
              report, &ranking, &scratch);
}
