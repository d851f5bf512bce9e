// The attention phase of the one-row megakernel: ops/decode_attention.h with split-KV,
// as in flash-decoding.
//
// A group takes one head. Once the context is longer than TILE_POSITIONS, up to SPLITS
// groups share a head and take its tiles in turn. Split 0 then receives the others'
// outputs, weights each by its log-sum-exp, and sends the result to PROJECTION.
//
// Heads that share a KV head still have groups of their own, since that is the shorter wait.
// They read its keys at the same time, so all but one find them in the L2 cache.

#define TILE_POSITIONS (TEAM_POSITIONS * TEAMS)       // that a group takes in one step
#define QKV_WORDS CEIL(3 * HEAD_SIZE / 2, GROUP_SIZE) // that an item receives
#define WARP_TEAMS 4 // their positions interleave, so that a warp's are consecutive
#define WARP_POSITIONS (WARP_TEAMS * TEAM_POSITIONS)

// The groups that attend for one head.
INLINE int splits_of(const OneRow *state, int block) {
  const uint seen = state->row.position + 1 - first_seen(state->row.position, has_window(block));
  return min((int)CEIL(seen, TILE_POSITIONS), clamp(GROUP_COUNT / HEADS, 1, SPLITS));
}

// Where the hand-off has a head's n-th word: those of its query, then its key's, then its value's.
INLINE uint qkv_word(uint head, uint n) {
  const uint part = n / (HEAD_SIZE / 2);
  return (part == 0 ? head : HEADS + (part - 1) * KV_HEADS + kv_head_of(head)) * (HEAD_SIZE / 2) +
         n % (HEAD_SIZE / 2);
}

// Applies QK norm to the query and the key that have come. The first group that has the key caches it.
INLINE void norm_query_and_key(const OneRow *state, int block, uint head, int split, local Shared *shared) {
  const bool is_key = TEAM % 2;
  local uint4 *vecs = (local uint4 *)shared->qkv + is_key * (HEAD_SIZE / 8) + TEAM_LANE;
  float8 x[HEAD_VECS];
  float squares = 0;
  UNROLL
  for (int i = 0; i < HEAD_VECS; i++)
    x[i] = widen8(vecs[i * 8]), squares += sum8(x[i] * x[i]);
  squares = lanes_sum((float4)(squares, 0, 0, 0), 8, &shared->scratch).x;
  sync_group();
  UNROLL
  for (int i = 0; i < HEAD_VECS && TEAM < 2; i++) {
    const int column = i * 64 + TEAM_LANE * 8, position = state->row.position;
    const uint4 normed = narrow8(
        norm_and_rotate8(x[i], squares, floats_at(state->master, block, QKV, is_key ? KEY_GAIN : QUERY_GAIN),
                         position, column));
    vecs[i * 8] = normed;
    if (is_key && split == 0 && head % (HEADS / KV_HEADS) == 0)
      *(global uint4 *)(state->kv + kv_at(state->row.page + block, position, kv_head_of(head), KEYS) +
                        column) = normed;
  }
  sync_group();
}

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
  if (split >= splits_of(state, block) || block == BLOCKS)
    return;
  UNROLL
  for (int at = 0; at < HEAD_SIZE; at += 64) {
    const int position =
        first_seen(state->row.position, has_window(block)) + split * TILE_POSITIONS + ITEM / 2;
    if (position < state->row.position)
      prefetch_line(state->kv + at +
                    kv_at(plan_at(plan, state->row.pages)[position / PAGE] + block, position,
                          kv_head_of(task % HEADS), ITEM % 2));
  }
}

#define LANE_SPLITS CEIL(SPLITS, 8)

// Merges the first split's result for a pair with those of the others, which the lanes of
// the team take in turn. `first` is from merge_pair: the pair, then its log-sum-exp.
INLINE float4 receive_splits(const OneRow *state, int splits, uint head, int pair, float4 first, uint tag,
                             const Grid *grid, local Scratch *scratch) {
  uint words[2 * LANE_SPLITS];
  RECEIVE(words, 2 * LANE_SPLITS, i / 2 * 8 + TEAM_LANE > 0 && i / 2 * 8 + TEAM_LANE < splits,
          state->hand_off->splits[head][i / 2 * 8 + TEAM_LANE] + (i % 2 ? HEAD_SIZE / 2 : pair), tag, grid);
  float4 parts[LANE_SPLITS], sums = 0;
  float maximum = MASKED;
  UNROLL
  for (int n = 0; n < LANE_SPLITS; n++) {
    const int split = n * 8 + TEAM_LANE;
    parts[n] = split == 0
                   ? first
                   : (float4)(unpack(words[2 * n]), split < splits ? as_float(words[2 * n + 1]) : MASKED, 0);
    maximum = fmax(maximum, parts[n].z);
  }
  maximum = lanes_max((float2)maximum, 8, scratch).x;
  UNROLL
  for (int n = 0; n < LANE_SPLITS; n++)
    sums += fast_exp(parts[n].z - maximum) * (float4)(parts[n].xy, 1, 0);
  sums = lanes_sum(sums, 8, scratch);
  return sums * fast_recip(sums.z);
}

// Attends for one split of one head.
INLINE void attend(const OneRow *state, int block, uint head, int split, const Grid *grid,
                   local Shared *shared) {
  const int last = state->row.position, splits = splits_of(state, block), stride = splits * TILE_POSITIONS;
  const uint tag = state->tag + block;
  global HandOff *hand_off = state->hand_off;
  global const int *pages = plan_at(grid->plan, state->row.pages);
  global const Cached *kv = state->kv + (size_t)block * PAGE_VALUES;

  // Earlier positions do not depend on this row, so their load starts before the wait.
  KvTile tile;
  int base = first_seen(last, has_window(block)) + split * TILE_POSITIONS;
  const int place = WARP * WARP_POSITIONS + TEAM % WARP_TEAMS;
  load_kv_tile(&tile, kv, pages, head, base + place, WARP_TEAMS, last);

  uint words[QKV_WORDS];
  RECEIVE(words, QKV_WORDS, ITEM + i * GROUP_SIZE < 3 * HEAD_SIZE / 2,
          hand_off->qkv + qkv_word(head, ITEM + i * GROUP_SIZE), tag, grid);
  UNROLL
  for (int i = 0; i < QKV_WORDS; i++) {
    if (ITEM + i * GROUP_SIZE < 3 * HEAD_SIZE / 2)
      shared->qkv[ITEM + i * GROUP_SIZE] = words[i];
  }
  sync_group();
  if (QK_NORM)
    norm_query_and_key(state, block, head, split, shared);

  float8 query[HEAD_VECS];
  UNROLL
  for (int i = 0; i < HEAD_VECS; i++)
    query[i] = widen8(((local const uint4 *)shared->qkv)[i * 8 + TEAM_LANE]);
  OnlineSoftmax softmax = start_softmax();
  for (;;) {
    if (COMPUTE_CAPABILITY == 0 ||
        base + WARP * WARP_POSITIONS <= last) { // portable.h's reductions need all warps
      if (!SPLITS_KV || base + TILE_POSITIONS > last)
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
    if (splits > 1)
      merged = receive_splits(state, splits, head, own, merged, tag, grid, &shared->scratch);
    if (TEAM_LANE == 0 && pair == own)
      send(hand_off->attended, head * (HEAD_SIZE / 2) + pair, pack(merged.xy), tag);
  }
}
