// Decode attention in the prompt megakernel, for the plan's decode_rows. The consumers' warps run
// ops/warp_attention.h. The rows are sorted by length, so their tasks go to the groups in turn, and to a
// group's warps forwards in one round and backwards in the next. That balances the load.
#include "ops/hopper/pipeline.h"

#define PAGES_AT_ONCE (HEAD_SIZE == 64 ? 3 : 2)
INLINE void sync_attention_warps(void) { named_sync(WARPGROUP_BARRIER + 2, 32 * CONSUMER_WARPS); }
#include "ops/warp_attention.h"

STATIC_ASSERT(results_fit_the_staging, TASK_HEADS * sizeof(HeadResult) <= STAGING_BYTES);

// The warp's task in a round. The last groups come first, since flash attention gives its longest tasks to
// the first.
INLINE WarpTask decode_task(global const Plan *plan, uint round) {
  const uint warps = plan->prompt_attention.warps, at_once = CONSUMER_WARPS / warps;
  const uint place = round % 2 ? at_once - 1 - WARP / warps : WARP / warps;
  const uint task = (round * at_once + place) * GROUP_COUNT + GROUP_COUNT - 1 - get_group_id(0);
  const bool exists = WARP / warps < at_once && task < plan->decode_row_count * ROW_TASKS;
  return warp_task(plan, exists, exists ? plan_at(plan, plan->decode_rows)[task / ROW_TASKS] : 0,
                   task % ROW_TASKS, WARP % warps, warps);
}

INLINE WarpTask task_of_lane(WarpTask t, int lane) {
  UNROLL
  for (int i = 0; i < sizeof(WarpTask) / 4; i++)
    ((int *)&t)[i] = value_of_lane(((int *)&t)[i], lane);
  return t;
}

// Looking up a task takes three dependent loads. So a warp looks up the tasks of 32 rounds at once, one in
// each lane. This does so for the first 32, and may run before the queries exist.
INLINE WarpTask plan_decode_attention(const WarpAttention *a) {
  const WarpTask lanes_task = decode_task(a->plan, LANE);
  prefetch_first_pages(a->kv, task_of_lane(lanes_task, 0), PAGES_AT_ONCE);
  return lanes_task;
}

INLINE void decode_attention(WarpAttention a, WarpTask lanes_task, global const Operand *queries,
                             global Operand *attended, const Pipeline *pipeline) {
  const uint warps = a.plan->prompt_attention.warps, rounds = a.plan->prompt_attention.rounds,
             nth = WARP % warps;
  local HeadResult *results = (local HeadResult *)(size_t)(staging(pipeline) - WARP * STAGING_BYTES);
#pragma unroll 1
  for (uint round = 0; round < rounds; round++) {
    a.task = task_of_lane(lanes_task, round % 32);
    if (round % 32 == 31)
      lanes_task = decode_task(a.plan, round + 1 + LANE);
    const int first = a.task.row * ATTENTION_WIDTH + a.task.first_head * HEAD_SIZE;
    global const uint4 *head =
        (global const uint4 *)(queries + first + clamp(a.task.heads - 1, 0, LANE / 4) * HEAD_SIZE);
    Chunk query[HEAD_CHUNKS];
    UNROLL
    for (int i = 0; i < HEAD_CHUNKS; i++)
      query[i] = query_chunk(&a, head[i * 8 + LANE % 4], head[i * 8 + 4 + LANE % 4]);
    load_first_pages(&a, filled_positions(&a.task));
    prefetch_first_pages(a.kv, task_of_lane(lanes_task, (round + 1) % 32), PAGES_AT_ONCE);
    attend_to_pages(&a, query, warps, results, 0);
#pragma unroll 1
    for (uint pair = nth * 32 + LANE; pair < a.task.heads * (HEAD_SIZE / 2); pair += warps * 32)
      write2(attended + first + 2 * pair, merge_warps(results, WARP - nth, warps, pair).xy);
    sync_task(warps);
  }
  sync_attention_warps(); // flash attention uses the same memory
}
