// A whole cycle for one row in one launch: embed, every coil, logit, select.
//
// With one row, time goes to waiting: for weights, and for the previous phase.
// So every phase first starts to load what does not depend on the row, and only
// then waits for its mail. The group that computes a column of the residual
// stream does so in every block, and keeps it.
#include "embed.h"
#include "solo_attention.h"
#include "solo_product.h"

// Starts the group's own columns of the residual stream.
INLINE void embed_own(const Solo *solo, global const Plan *plan, global const int *history,
                      local Shared *shared) {
  for (int own = ITEM; own < share_of(DOWN) * 4 && is_busy(DOWN); own += GROUP) {
    const uint pair = first_tile(DOWN) * 4 + own;
    const float8 octet = embed8(plan_rows(plan), history, solo->master + AT_TOKENS,
                                vector_at(solo->master, AT_POSITIONS), pair / 4 * 8);
    const float4 quad = pair & 2 ? octet.hi : octet.lo;
    shared->stream[own] = pair & 1 ? quad.hi : quad.lo;
    if (pair >= UNIT * share_of(DOWN) * 4)
      send_stream(solo->mail->stream, pair, shared->stream[own], solo->tag);
  }
}

INLINE void coil(Solo *solo, int block, Grid *grid, local Shared *shared) {
  Ahead qkv, projection, up, down;
  product(&qkv, solo, block, QKV, grid, shared);
  stamp(grid);

  // The last groups attend, since they have the least share in the products.
#pragma unroll 1
  for (uint task = GROUPS - 1 - UNIT; task < HEADS * solo->splits; task += GROUPS)
    attend(solo, block, task % HEADS, task / HEADS, grid, shared);
  prefetch_vectors(solo->master, block + 1);
  load_ahead(&projection, solo, block, PROJECTION);
  if (loads_early(UP))
    load_ahead(&up, solo, block, UP);
  if (loads_early(DOWN))
    load_ahead(&down, solo, block, DOWN);

  product(&projection, solo, block, PROJECTION, grid, shared);
  product(&up, solo, block, UP, grid, shared);
  prefetch_sweep(solo, grid->plan, block + 1);
  product(&down, solo, block, DOWN, grid, shared);
}

// The groups' surveys spare a greedy pick from reading the logits again.
INLINE Survey gather_surveys(global const Mail *mail) {
  Survey mine = no_survey();
  for (int group = ITEM; group < GROUPS; group += GROUP)
    mine = join(mine, mail->surveys[group]);
  return mine;
}

KERNEL void solo_cycle(global Plan *plan, global const uchar *master, global Cached *kv, global Mail *mail,
                       global float *logits, global int *history, global const float *biases,
                       global float *adjusted, global Report *report) {
  local Shared shared;
  Grid grid = join_grid(plan, report);
  stamp(&grid);
  Solo solo = {master, mail, kv, logits, *plan_rows(plan), .tag = plan->tag, .survey = no_survey()};
  solo.splits = min(CEIL(solo.row.position + 1, TAKE * TEAMS), clamp(GROUPS / HEADS, 1, SPLITS));
  prefetch_product(&solo, 0, QKV);
  prefetch_vectors(master, 0);
  embed_own(&solo, plan, history, &shared);

#pragma unroll 1
  for (int block = 0; block < BLOCKS; block++)
    coil(&solo, block, &grid, &shared);

  Ahead head;
  product(&head, &solo, BLOCKS, LOGIT, &grid, &shared);
  const Survey own = join_group(solo.survey, &shared.scratch);
  if (ITEM == 0)
    mail->surveys[UNIT] = own;
  reach_barrier(&grid);
  if (UNIT != 0)
    return;

  const bool ranked = ranks(plan_picks(plan));
  if (!pass_last_barrier(&grid, &shared.scratch))
    return;
  select_pick(plan, 0, logits, ranked ? survey(logits, &shared.phase.ranking) : gather_surveys(mail),
              (Slots){history, biases, adjusted}, report, &shared.phase.ranking, &shared.scratch);
  stamp(&grid);
}
