// The sampler, the last step of a cycle. Group n samples or scores the pick first + n from its row of LOGITS
// logits, which the kernel `logit` has just computed, or which its slot holds from an earlier cycle.
// ops/sampler.h has the steps. A pick that wants only its target's score is answered by ops/score.cl.
#include "ops/sampler.h"

// The results go to own_report, as in fused/grid.h.
KERNEL void select_picks(int first, global const Plan *plan, global const float *logits, global int *history,
                         global const float *biases, global float *adjusted, global const Report *report,
                         global Report *own_report) {
  local TopKScratch top_k_scratch;
  local Scratch scratch;
  const int index = first + get_group_id(0);
  if (report->stalled && own_report != report)
    own_report->stalled = 1;
  const Slots slots = {history, biases, adjusted};
  logits = plan_picks(plan)[index].want == WANT_SAMPLE_HELD ? held_row(slots, plan_samplers(plan)[index].slot)
                                                            : logits + get_group_id(0) * LOGITS;
  select_pick(plan, index, logits, argmax_lse(logits, &top_k_scratch), slots, report->stalled, own_report,
              &top_k_scratch, &scratch);
}
