// The last step of scoring: group n merges the LogitStats that the kernel
// `score_stats` left for pick first + n, and answers that pick.
#include "ops/logit_stats.h"

KERNEL void score(int first, int segments, global const Plan *plan, global const float *target_logits,
                  global const LogitStats *stats, global Report *report) {
  local Scratch scratch;
  const int index = get_group_id(0);
  LogitStats mine = NO_STATS;
  for (int segment = ITEM; segment < segments; segment += GROUP_SIZE)
    mine = merge_stats(mine, stats[index * segments + segment]);
  const Result result =
      score_result(mine, plan_picks(plan)[first + index].target, target_logits[index], &scratch);
  if (ITEM == 0)
    report_results(report)[first + index] = result;
}
