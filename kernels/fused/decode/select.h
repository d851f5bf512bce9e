// The last phase of the decode megakernel: a barrier across all groups, and then a group for each pick, by
// ops/sampler.h.

// Where the argmax and log-sum-exp of the first item that stores a row's logits are.
INLINE global const ArgmaxLse *first_argmax_lse(const Decode *d, uint row) {
  const uint rows = d->grid.plan->partition_rows;
  return d->hand_off->argmax_lse[row / rows * d->grid.plan->partition_groups] + row % rows * 4;
}

// Merges those of all such items, so that select need not read the logits again unless it wants top-k.
INLINE ArgmaxLse gather_argmax_lse(global const ArgmaxLse *first, uint groups) {
  const uint items = 4 * PASS_TILES;
  ArgmaxLse mine = no_argmax_lse();
#pragma unroll 1
  for (uint from = ITEM; from < groups * items; from += 6 * GROUP_SIZE) {
    ArgmaxLse parts[6];
    UNROLL
    for (uint i = 0, n = from; i < 6; i++, n += GROUP_SIZE)
      parts[i] = n < groups * items ? first[n / items * GROUP_SIZE + n % items / 4 * TILE_ROWS * 4 + n % 4]
                                    : no_argmax_lse();
    UNROLL
    for (int i = 0; i < 6; i++)
      mine = merge_argmax_lse(mine, parts[i]);
  }
  return mine;
}

// Waits for the logits, and answers the group's picks. It returns false if any wait of the cycle has timed
// out.
//
// Every jump through the sampler's long code misses the instruction cache, so a plain greedy pick is answered
// here. What it needs of the plan is read before the barrier, which empties the L1 cache.
INLINE bool select_phase(Decode *d, Slots slots, local Shared *shared) {
  global const Plan *plan = d->grid.plan;
  global Report *own_report = d->grid.own_report;
  local TopKScratch *top_k_scratch = &shared->overlay.top_k_scratch;
  const int count = plan->pick_count, groups = plan->partition_groups;
  barrier_arrive(&d->grid);
  int pick = GROUP_ID;
  const bool greedy = pick < count && is_plain_greedy(plan, pick);
  global const ArgmaxLse *first = greedy ? first_argmax_lse(d, plan_picks(plan)[pick].row) : 0;
  global int *next_token = greedy ? next_in_history(plan_samplers(plan) + pick, slots) : 0;
  uint failed = barrier_wait(&d->grid);
  failed |= *(volatile global uint *)&d->grid.report->stalled;
  const ArgmaxLse mine = gather_argmax_lse(first, greedy ? groups : 0);
  // After a timeout the logits may still change, which select must not see.
  if (group_max(failed, &shared->scratch))
    return false;
  if (greedy) {
    const ArgmaxLse all = group_argmax_lse(mine, &shared->scratch);
    const Result result = {min(key_id(all.best), VOCAB - 1), -log(all.sum_exp)};
    if (ITEM == 0)
      *next_token = result.token, report_results(own_report)[pick] = result;
    pick += GROUP_COUNT;
  }
  for (; UNLIKELY(pick < count); pick += GROUP_COUNT) {
    const int row = plan_picks(plan)[pick].row;
    global const float *logits = d->logits + (size_t)row * LOGITS;
    select_pick(plan, pick, logits,
                needs_top_k(plan, pick) ? argmax_lse(logits, top_k_scratch)
                                        : gather_argmax_lse(first_argmax_lse(d, row), groups),
                slots, false, own_report, top_k_scratch, &shared->scratch);
  }
  return true;
}
