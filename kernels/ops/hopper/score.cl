// The kernel score_stats of logit.cl, by Hopper's GEMM. A segment is a tile's columns.
#include "ops/hopper/gemm.h"

INLINE void run_score(int role, const Matmul *p, const Gemm *g, Pipeline *pipeline) {
  if (role == PRODUCER && issues_copies()) {
    acquire_tensor_map(g->maps + inputs_map(LM_HEAD));
    acquire_tensor_map(g->maps + weights_map(LM_HEAD));
  }
  gemm(role, p, *g, LOGIT_STATS, gemm_tasks(role, p, g, LOGIT_STATS), pipeline);
}

// `maps` are those that prompt_phases wrote for this cycle, and read `normed` and `master`.
// Those two are arguments so that the driver keeps them in place.
KERNEL void score_stats(int first, int count, global const Plan *plan, global const TensorMap *maps,
                        global const Operand *normed, global const uchar *master, global float *target_logits,
                        global LogitStats *stats) {
  Pipeline pipeline = start_pipeline();
  const Matmul p = {plan, first + count, .picks = plan_picks(plan), .target_logits = target_logits - first,
                    .stats = stats - (size_t)first * CEIL(LOGITS, TILE_COLUMNS)};
  const Gemm g = {first, TILE_COLUMNS, 1, maps};
  RUN_ROLES(pipeline, run_score(PRODUCER, &p, &g, &pipeline), run_score(CONSUMER, &p, &g, &pipeline))
}
