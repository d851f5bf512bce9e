// The attention phase of the decode megakernel, by ops/warp_attention.h.
//
// A partition's tasks go to its groups in turn. Within a group, the plan says how many warps share each task.
// Where groups are many and contexts long, a task is also split among groups (split-KV, as in
// flash-decoding), and their results take one more hand-off.
//
// Earlier positions do not depend on the cycle, so their pages are loaded before the query has come, and the
// first PREFETCH_PAGES of the next block's are prefetched into the L2 cache. That does not hold for a
// prompt's rows, which see each other: with those, a barrier across all groups comes first.

INLINE int splits_of(const Decode *d) { return d->grid.plan->decode_attention.splits; }

// The warp's task in a round. With splits there is one round, and a task has all warps of so many consecutive
// groups.
INLINE WarpTask task_in_round(const Decode *d, uint round) {
  global const Plan *plan = d->grid.plan;
  const uint warps = plan->decode_attention.warps, splits = splits_of(d), at_once = WARPS / warps;
  const uint task = (round * at_once + WARP / warps) * plan->partition_groups + d->rank / splits;
  const bool exists = WARP / warps < at_once && task < d->rows * ROW_TASKS;
  return warp_task(plan, exists, exists ? d->first_row + task / ROW_TASKS : 0, task % ROW_TASKS,
                   WARP % warps * splits + d->rank % splits, warps * splits);
}

INLINE void prefetch_pages(const Decode *d, int block, local const Shared *shared) {
  if (block < BLOCKS)
    prefetch_first_pages(d->kv + (size_t)block * PAGE_VALUES, shared->first_tasks[WARP], PREFETCH_PAGES);
}

// Returns whether the group takes part in the attention phases.
INLINE bool plan_attention(const Decode *d, local Shared *shared) {
  global const Plan *plan = d->grid.plan;
  if (!QK_NORM && !plan->has_prompts && d->rank >= d->rows * ROW_TASKS * splits_of(d))
    return false;
  const WarpTask t = task_in_round(d, 0);
  if (LANE == 0) {
    shared->first_tasks[WARP] = t;
    const uint warps = plan->decode_attention.warps, first = d->rank / (uint)splits_of(d),
               tasks = d->rows * ROW_TASKS;
    const int rounds = first < tasks ? CEIL(tasks - first, WARPS / warps * plan->partition_groups) : 0;
    shared->attention_plans[WARP] =
        (AttentionPlan){warps, splits_of(d), rounds, WARP % warps, plan->has_prompts};
  }
  sync_warp();
  prefetch_pages(d, 0, shared);
  return true;
}

// QK norm needs whole heads, so it is a phase of its own, which also caches the keys and values. An item
// reads a whole head, and norms and rotates 8 of its values.
INLINE void norm_queries_and_keys(const Decode *d, int block, local const Shared *shared) {
  const uint row_vecs = QKV_WORDS / 4, groups = d->grid.plan->partition_groups;
#pragma unroll 1
  for (uint first = (WARP * groups + d->rank) * 32; first < d->rows * row_vecs;
       first += groups * GROUP_SIZE) {
    const uint n = first + LANE, column = n % row_vecs * 8;
    const bool exists = n < d->rows * row_vecs;
    global RowResults *results = results_of(d, d->first_row + n / row_vecs);
    local const Row *row = shared->rows + n / row_vecs;
    uint4 head[HEAD_SIZE / 8] = {0}; // starts at the item's own values, and wraps round
    RECEIVE(head, HEAD_SIZE / 8, HEAD_SIZE / 8, exists,
            results->qkv[0] + (column / HEAD_SIZE * HEAD_SIZE + (column + 8 * i) % HEAD_SIZE) / 2, &d->grid);
    if (!exists)
      continue;
    float squares = 0;
    UNROLL
    for (int i = 0; i < HEAD_SIZE / 8; i++)
      squares += sum8(widen8(head[i]) * widen8(head[i]));
    if (column < ATTENTION_WIDTH + KV_WIDTH)
      head[0] = narrow8(
          norm_and_rotate8(widen8(head[0]), squares,
                           floats_at(d->master, block, QKV, column < ATTENTION_WIDTH ? QUERY_GAIN : KEY_GAIN),
                           row->position, column % HEAD_SIZE));
    store_relaxed4(results->qkv[QK_NORM] + column / 2, head[0]);
    if (writes_kv(QKV, column))
      *(global uint4 *)(d->kv + kv_column_at(row->page + block, row->position, column)) = head[0];
  }
  sync_warp();
}

// Waits for the task's queries. The row's own key and value may not be visible in the KV cache yet, so they
// come by hand-off too. They also replace the page's later positions, which are uninitialised and may be NaN.
INLINE void receive_query(Chunk query[HEAD_CHUNKS], WarpAttention *a, const Decode *d) {
  const WarpTask *t = &a->task;
  global const uint *qkv = results_of(d, t->row)->qkv[QK_NORM];
  global const uint *q =
      qkv + ((t->first_head + clamp(t->heads - 1, 0, LANE / 4)) * (HEAD_SIZE / 2) + LANE % 4 * 4);
  global const uint *k = qkv + (HEADS + t->kv_head) * (HEAD_SIZE / 2);
  const int own = filled_positions(t) - 1;
  uint4 vecs[5 * HEAD_CHUNKS] = {0};
  // Warp 0 waits even if it has no page, or its group might run ahead of the erasing.
  RECEIVE(vecs, 5 * HEAD_CHUNKS, 5 * HEAD_CHUNKS, sees_page(a, 0) | t->heads > 0 & WARP == 0,
          (i % 5 < 2   ? q + i % 5 * 16
           : i % 5 < 4 ? k + LANE % 4 * 4 + (i % 5 - 2) * 16
                       : k + KV_WIDTH / 2 + LANE / 4 * 4) +
              i / 5 * 32,
          &d->grid);
  UNROLL
  for (int i = 0; i < HEAD_CHUNKS; i++) {
    query[i] = query_chunk(a, vecs[5 * i], vecs[5 * i + 1]);
    UNROLL
    for (int n = 0; n < 4; n++) {
      if (n < 2 && n * 8 + LANE / 4 >= own)
        a->pages[0].keys[n][i] = (Chunk){vecs[5 * i + 2], vecs[5 * i + 3]};
      if (value_position(n) >= own)
        a->pages[0].values[n][i] = vecs[5 * i + 4];
    }
  }
}

// The task's groups take its heads in turn. A group receives all splits' results for a head, a vec in
// each item, and merges them as it does its warps'.
INLINE void merge_splits(const Decode *d, const WarpTask *t, int splits, local HeadResult *results) {
  const int own = d->rank % (uint)splits, vecs = SPLIT_WORDS / 4;
#pragma unroll 1
  for (int head = own; head < t->heads; head += splits) {
#pragma unroll 1
    for (uint first = WARP * 32; first < splits * vecs; first += GROUP_SIZE) {
      const uint split = (first + LANE) / vecs, vec = (first + LANE) % vecs;
      uint4 part[1] = {0};
      RECEIVE(part, 1, 1, split < splits,
              present_generation(d)->splits[GROUP_ID - own + split][head] + 4 * vec, &d->grid);
      if (split >= splits)
        continue;
      if (vec < vecs - 1)
        ((local float8 *)results[split].outputs)[vec] = widen8(part[0]);
      else
        results[split].softmax = (float2)(as_float(part[0].x), 1);
    }
    sync_group();
    if (ITEM < HEAD_SIZE / 2)
      store_relaxed(results_of(d, t->row)->attended + (t->first_head + head) * (HEAD_SIZE / 2) +
                        swapped_word(ITEM),
                    pack(merge_results(results, splits, 1, ITEM).xy));
    sync_group();
  }
}

INLINE void attention(Decode *d, int block, local Shared *shared) {
  const AttentionPlan plan = shared->attention_plans[WARP];
  if (QK_NORM)
    norm_queries_and_keys(d, block, shared);
  if (UNLIKELY(plan.has_prompts)) {
    barrier_arrive(&d->grid);
    barrier_wait(&d->grid);
  }
#pragma unroll 1
  for (int round = 0; round < plan.rounds; round++) {
    WarpAttention a = {d->grid.plan, d->kv + (size_t)block * PAGE_VALUES, attention_scale(block),
                       has_window(block),
                       UNLIKELY(round > 0) ? task_in_round(d, round) : shared->first_tasks[WARP]};
    Chunk query[HEAD_CHUNKS];
    load_first_pages(&a, PAGE);
    // Where the item's first pair of outputs goes is worked out while the query is on its way.
    const uint first_pair = plan.nth * 32 + LANE;
    global uint *to =
        opaque_pointer(plan.splits > 1 ? present_generation(d)->splits[GROUP_ID][0] + first_pair
                                       : results_of(d, a.task.row)->attended +
                                             a.task.first_head * (HEAD_SIZE / 2) + swapped_word(first_pair));
    receive_query(query, &a, d);
    attend_to_pages(&a, query, plan.warps, shared->overlay.attention, &shared->scratch);

#pragma unroll 1
    for (uint pair = first_pair; pair < a.task.heads * (HEAD_SIZE / 2);
         pair += plan.warps * 32, to += plan.warps * 32) {
      const float4 merged = merge_warps(shared->overlay.attention, WARP - plan.nth, plan.warps, pair);
      const uint head = pair / (HEAD_SIZE / 2);
      if (UNLIKELY(plan.splits > 1)) {
        store_relaxed(to + head * (SPLIT_WORDS - HEAD_SIZE / 2), pack(merged.xy));
        if (pair % (HEAD_SIZE / 2) == 0)
          store_relaxed4(present_generation(d)->splits[GROUP_ID][head] + HEAD_SIZE / 2, as_uint(merged.z));
      } else {
        store_relaxed(to, pack(merged.xy));
      }
    }
    sync_task(plan.warps);
    if (UNLIKELY(plan.splits > 1))
      merge_splits(d, &a.task, plan.splits, shared->overlay.attention);
  }
  if (plan.rounds > 0) {
    prefetch_pages(d, block + 1, shared);
    if (plan.warps == 1)
      sync_group(); // the matmuls use the same local memory
  }
  prefetch_vectors(d->master, block + 1);
}
