// The norm as kernels of its own, for the GEMMs: a group for each row or pick.
#include "ops/layer_norm.h"
#include "plan.h"

// normed = norm(residual)
KERNEL void norm(global const float *residual, global const float *gain, global const float *shift,
                 global Operand *normed) {
  local Scratch scratch;
  const int row = get_group_id(0);
  norm_row(normed + row * WIDTH, 0, residual + row * WIDTH, gain, shift, &scratch);
}

// normed[pick] = norm(residual[its row]), which also answers a pick that wants the hidden state
KERNEL void norm_picks(global const Plan *plan, global const float *residual, global const float *gain,
                       global const float *shift, global Operand *normed, global Report *report) {
  local Scratch scratch;
  const int index = get_group_id(0);
  global const Pick *pick = plan_picks(plan) + index;
  global float *hidden = pick->want == WANT_HIDDEN ? (global float *)report_at(report, pick->output) : 0;
  norm_row(normed + index * WIDTH, hidden, residual + pick->row * WIDTH, gain, shift, &scratch);
}
