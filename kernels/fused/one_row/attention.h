// The attention phase of the one-row megakernel: ops/decode_attention.h with split-KV,
// as in flash-decoding.
//
// A group takes one head. Once the context is longer than TILE_POSITIONS, up to SPLITS
// groups share a head and take its tiles in turn. Split 0 then receives the others'
// outputs, weights each by its log-sum-exp, and sends the result to PROJECTION.

#define TILE_POSITIONS (TEAM_POSITIONS * TEAMS)       // that a group takes in one step
#define QKV_WORDS CEIL(3 * HEAD_SIZE / 2, GROUP_SIZE) // that an item receives
#define WARP_TEAMS 4 // their positions interleave, so that a warp's are consecutive
#define WARP_POSITIONS (WARP_TEAMS * TEAM_POSITIONS)

// Puts this position's key and value, which the cache may not show yet, into a tile.
INLINE void insert_new_kv(KvTile *tile, int first, int last, local const Shared *shared) {
  UNROLL
  for (int n = 0; n < TEAM_POSITIONS; n++) {
    UNROLL
    for (int i = 0; i < HEAD_VECS; i++) {
      if (first + n * WARP_TEAMS >= last) {
        tile->keys[n][i] = ((local const uint4 *)shared->qkv)[HEAD_SIZE / 8 + i * 8 + TEAM_LANE];
        tile->values[n][i] = ((local const uint4 *)shared->qkv)[HEAD_SIZE / 4 + i * 8 + TEAM_LANE];
      }
    }
  }
}

// Prefetches the first tile of the group's first task, a cache line for each item in turn.
INLINE void prefetch_kv_tile(const OneRow *state, global const Plan *plan, int block) {
  const uint task = GROUP_COUNT - 1 - GROUP_ID, split = task / HEADS;
  if (split >= state->splits || block == BLOCKS)
    return;
  UNROLL
  for (int at = 0; at < HEAD_SIZE; at += 64) {
    const int position = split * TILE_POSITIONS + ITEM / 2;
    if (position < state->row.position)
      prefetch_line(
          state->kv + at +
          kv_at(plan_at(plan, state->row.pages)[position / PAGE] + block, position, task % HEADS, ITEM % 2));
  }
}

// Merges the first split's result for a pair with those of the others, a lane of
// the team (8 lanes) for each. `first` is from merge_pair: the pair, then its log-sum-exp.
INLINE float4 merge_splits(const OneRow *state, uint head, int pair, float4 first, uint tag, const Grid *grid,
                           local Scratch *scratch) {
  const bool other = TEAM_LANE > 0 && TEAM_LANE < state->splits;
  uint words[2];
  RECEIVE(words, 2, other, state->hand_off->splits[head][TEAM_LANE] + (i ? HEAD_SIZE / 2 : pair), tag, grid);
  const float log_sum_exp = TEAM_LANE == 0 ? first.z : other ? as_float(words[1]) : MASKED;
  const float weight = fast_exp(log_sum_exp - lanes_max((float2)log_sum_exp, 8, scratch).x);
  const float4 sums =
      lanes_sum(weight * (float4)(TEAM_LANE == 0 ? first.xy : unpack(words[0]), 1, 0), 8, scratch);
  return sums * fast_recip(sums.z);
}

// Attends for one split of one head.
INLINE void attend(const OneRow *state, int block, uint head, int split, const Grid *grid,
                   local Shared *shared) {
  const int last = state->row.position, stride = state->splits * TILE_POSITIONS;
  const uint tag = state->tag + block;
  global HandOff *hand_off = state->hand_off;
  global const int *pages = plan_at(grid->plan, state->row.pages);
  global const Cached *kv = state->kv + (size_t)block * PAGE_VALUES;

  // Earlier positions do not depend on this row, so their load starts before the wait.
  KvTile tile;
  int base = split * TILE_POSITIONS;
  const int place = WARP * WARP_POSITIONS + TEAM % WARP_TEAMS;
  load_kv_tile(&tile, kv, pages, head, base + place, WARP_TEAMS, last);

  uint words[QKV_WORDS];
  RECEIVE(words, QKV_WORDS, ITEM + i * GROUP_SIZE < 3 * HEAD_SIZE / 2,
          hand_off->qkv + ((uint)(ITEM + i * GROUP_SIZE) / (HEAD_SIZE / 2) * HEADS + head) * (HEAD_SIZE / 2) +
              (uint)(ITEM + i * GROUP_SIZE) % (HEAD_SIZE / 2),
          tag, grid);
  UNROLL
  for (int i = 0; i < QKV_WORDS; i++) {
    if (ITEM + i * GROUP_SIZE < 3 * HEAD_SIZE / 2)
      shared->qkv[ITEM + i * GROUP_SIZE] = words[i];
  }
  sync_group();

  float8 query[HEAD_VECS];
  UNROLL
  for (int i = 0; i < HEAD_VECS; i++)
    query[i] = widen8(((local const uint4 *)shared->qkv)[i * 8 + TEAM_LANE]);
  OnlineSoftmax softmax = start_softmax();
  for (;;) {
    if (COMPUTE_CAPABILITY == 0 ||
        base + WARP * WARP_POSITIONS <= last) { // portable.h's reductions need all warps
      insert_new_kv(&tile, base + place, last, shared);
      attend_to_tile(&softmax, &tile, query, attention_scale(block), base + place, WARP_TEAMS, last,
                     &shared->scratch);
    }
    base += stride;
    if (base > last)
      break;
    load_kv_tile(&tile, kv, pages, head, base + place, WARP_TEAMS, last);
  }
  share_softmax(&softmax, &shared->overlay.results);

  UNROLL
  for (int first_pair = 0; first_pair < HEAD_SIZE / 2; first_pair += TEAMS) {
    const int pair = first_pair + TEAM;
    // NVIDIA's shuffles stay within a warp, so one may leave. The portable ones need every item.
    if (COMPUTE_CAPABILITY != 0 && pair >= HEAD_SIZE / 2)
      break;
    const int own = min(pair, HEAD_SIZE / 2 - 1);
    float4 merged = merge_pair(&shared->overlay.results, 0, TEAMS, own, &shared->scratch);
    if (split > 0) {
      if (TEAM_LANE == 0 && pair == own)
        send(hand_off->splits[head][split], pair, pack(merged.xy), tag);
      if (TEAM_LANE == 0 && pair == 0)
        send(hand_off->splits[head][split], HEAD_SIZE / 2, as_uint(merged.z), tag);
      continue;
    }
    if (state->splits > 1)
      merged = merge_splits(state, head, own, merged, tag, grid, &shared->scratch);
    if (TEAM_LANE == 0 && pair == own)
      send(hand_off->attended, head * (HEAD_SIZE / 2) + pair, pack(merged.xy), tag);
  }
}
