// The light kernels: a group for each row or pick.
#include "embed.h"
#include "norm.h"
#include "summary.h"

// residual = tokens[token] + positions[position]
KERNEL void embed(global const Plan *plan, global const int *history, global const uchar *tokens,
                  global const float *positions, global float *residual) {
  embed_row(plan, get_group_id(0), history, tokens, positions, residual);
}

// normed = norm(residual)
KERNEL void norm(global const float *residual, global const float *gain, global const float *shift,
                 global Operand *normed) {
  local Scratch scratch;
  const int row = get_group_id(0);
  norm_row(normed + row * STREAM, 0, residual + row * STREAM, gain, shift, &scratch);
}

// normed[pick] = norm(residual[its row]), which also answers a pick that wants the hidden state
KERNEL void norm_picks(global const Plan *plan, global const float *residual, global const float *gain,
                       global const float *shift, global Operand *normed, global Report *report) {
  local Scratch scratch;
  const int index = get_group_id(0);
  global const Pick *pick = plan_picks(plan) + index;
  global float *hidden = pick->want == WANT_HIDDEN ? (global float *)report_at(report, pick->output) : 0;
  norm_row(normed + index * STREAM, hidden, residual + pick->row * STREAM, gain, shift, &scratch);
}

// Answers the picks from `first` on, from what score_targets and score_segments left.
KERNEL void judge(int first, int segments, global const Plan *plan, global const float *target_logits,
                  global const Summary *summaries, global Report *report) {
  local Scratch scratch;
  const int index = get_group_id(0);
  Summary mine = NO_SUMMARY;
  for (int segment = ITEM; segment < segments; segment += GROUP)
    mine = merge(mine, summaries[index * segments + segment]);
  const Result result = verdict(mine, plan_picks(plan)[first + index].target, target_logits[index], &scratch);
  if (ITEM == 0)
    report_results(report)[first + index] = result;
}

// Reads `count` 64-byte lines for each group, to measure the memory's bandwidth.
KERNEL void read_memory(global const uint4 *memory, int count, global uint *sink) {
  global const uint4 *mine = memory + get_group_id(0) * count * 4;
  uint4 bits[4] = {0, 0, 0, 0};
  for (int at = ITEM; at < count * 4; at += 4 * GROUP) {
    UNROLL
    for (int i = 0; i < 4; i++)
      bits[i] ^= mine[at + i * GROUP];
  }
  const uint4 all = bits[0] ^ bits[1] ^ bits[2] ^ bits[3];
  if ((all.x ^ all.y ^ all.z ^ all.w) == 1) // never, but the compiler cannot know
    *sink = 1;
}
