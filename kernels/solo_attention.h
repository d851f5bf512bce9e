// Attention for the one row of a solo launch: a group for each head, or up to
// SPLITS of them that take the sweeps in turn once the context is long. Then the
// first gathers what the others found.
#include "solo.h"

#define QKV_LETTERS CEIL(3 * HEAD / 2, GROUP)
#define WARP_TEAMS 4 // they take turns, so a warp has consecutive positions of a sweep
#define WARP_POSITIONS (WARP_TEAMS * TAKE)

// Puts this position's key and value, which the cache may not show yet, into a sweep.
INLINE void complete_sweep(Sweep *sweep, int first, int last, local const Shared *shared) {
  UNROLL
  for (int n = 0; n < TAKE; n++) {
    UNROLL
    for (int i = 0; i < OCTETS; i++) {
      if (first + n * WARP_TEAMS >= last) {
        sweep->keys[n][i] = ((local const uint4 *)shared->qkv)[HEAD / 8 + i * 8 + TEAM_LANE];
        sweep->values[n][i] = ((local const uint4 *)shared->qkv)[HEAD / 4 + i * 8 + TEAM_LANE];
      }
    }
  }
}

// Asks for the first sweep of the group's first task, a cache line for each item in turn.
INLINE void prefetch_sweep(const Solo *solo, global const Plan *plan, int block) {
  const uint task = GROUPS - 1 - UNIT, split = task / HEADS;
  if (split >= solo->splits || block == BLOCKS)
    return;
  UNROLL
  for (int at = 0; at < HEAD; at += 64) {
    const int position = split * TAKE * TEAMS + ITEM / 2;
    if (position < solo->row.position)
      prefetch_line(
          solo->kv + at +
          kv_at(plan_at(plan, solo->row.pages)[position / PAGE] + block, position, task % HEADS, ITEM % 2));
  }
}

// Merges the first split's result for a pair with those of the others, a lane of
// the team for each.
INLINE float4 merge_splits(const Solo *solo, uint head, int pair, float4 first, uint tag, const Grid *grid,
                           local Scratch *scratch) {
  const bool other = TEAM_LANE > 0 && TEAM_LANE < solo->splits;
  uint words[2];
  RECEIVE(words, 2, other, solo->mail->splits[head][TEAM_LANE] + (i ? HEAD / 2 : pair), tag, grid);
  const float log_mass = TEAM_LANE == 0 ? first.z : other ? as_float(words[1]) : ABSENT;
  const float weight = native_exp(log_mass - lanes_max((float2)log_mass, 8, scratch).x);
  const float4 sums =
      lanes_sum(weight * (float4)(TEAM_LANE == 0 ? first.xy : unpack(words[0]), 1, 0), 8, scratch);
  return sums * native_recip(sums.z);
}

INLINE void attend(const Solo *solo, int block, uint head, int split, const Grid *grid,
                   local Shared *shared) {
  const int last = solo->row.position, stride = solo->splits * TAKE * TEAMS;
  const uint tag = solo->tag + block;
  global Mail *mail = solo->mail;
  global const int *pages = plan_at(grid->plan, solo->row.pages);
  global const Cached *kv = solo->kv + (size_t)block * PAGE_VALUES;

  Sweep sweep;
  int base = split * TAKE * TEAMS;
  const int place = WARP * WARP_POSITIONS + TEAM % WARP_TEAMS;
  load_sweep(&sweep, kv, pages, head, base + place, WARP_TEAMS, last);

  uint words[QKV_LETTERS];
  RECEIVE(words, QKV_LETTERS, ITEM + i * GROUP < 3 * HEAD / 2,
          mail->qkv + ((uint)(ITEM + i * GROUP) / (HEAD / 2) * HEADS + head) * (HEAD / 2) +
              (uint)(ITEM + i * GROUP) % (HEAD / 2),
          tag, grid);
  UNROLL
  for (int i = 0; i < QKV_LETTERS; i++) {
    if (ITEM + i * GROUP < 3 * HEAD / 2)
      shared->qkv[ITEM + i * GROUP] = words[i];
  }
  meet();

  float8 query[OCTETS];
  UNROLL
  for (int i = 0; i < OCTETS; i++)
    query[i] = widen8(((local const uint4 *)shared->qkv)[i * 8 + TEAM_LANE]);
  Running running = start_running();
  for (;;) {
    if (VENDOR == 0 || base + WARP * WARP_POSITIONS <= last) { // the twins need all warps
      complete_sweep(&sweep, base + place, last, shared);
      absorb_sweep(&running, &sweep, query, attention_scale(block), base + place, WARP_TEAMS, last,
                   &shared->scratch);
    }
    base += stride;
    if (base > last)
      break;
    load_sweep(&sweep, kv, pages, head, base + place, WARP_TEAMS, last);
  }
  share_running(&running, &shared->phase.merge);

  UNROLL
  for (int first_pair = 0; first_pair < HEAD / 2; first_pair += TEAMS) {
    const int pair = first_pair + TEAM;
    if (VENDOR != 0 && pair >= HEAD / 2) // whole warps; the twins need them all
      break;
    const int own = min(pair, HEAD / 2 - 1);
    float4 merged = merge_pair(&shared->phase.merge, 0, TEAMS, own, &shared->scratch);
    if (split > 0) {
      if (TEAM_LANE == 0 && pair == own)
        send(mail->splits[head][split], pair, pack(merged.xy), tag);
      if (TEAM_LANE == 0 && pair == 0)
        send(mail->splits[head][split], HEAD / 2, as_uint(merged.z), tag);
      continue;
    }
    if (solo->splits > 1)
      merged = merge_splits(solo, head, own, merged, tag, grid, &shared->scratch);
    if (TEAM_LANE == 0 && pair == own)
      send(mail->attended, head * (HEAD / 2) + pair, pack(merged.xy), tag);
  }
}
