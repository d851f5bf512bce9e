// Attention for one row, where reading the cache is all the work.
//
// A team of 8 lanes takes one position at a time, an octet of every 64 values to
// a lane, and keeps a running softmax of its own. In one sweep each of the teams
// that share a head takes TAKE positions. At the end their softmaxes are merged.
#include "kv.h"

#define TEAM (ITEM / 8)
#define TEAMS (GROUP / 8)
#define TEAM_LANE (ITEM % 8)
#define OCTETS (HEAD / 64)
#define TAKE 4 // so that their scores are a float4

typedef struct {
  Cached8 keys[TAKE][OCTETS], values[TAKE][OCTETS];
} Sweep;

typedef struct {
  float top, mass;
  float8 sums[OCTETS];
} Running;

typedef struct {
  float sums[TEAMS][HEAD + 4] ALIGNED; // the spare values put the teams in different banks
  float2 softmax[TEAMS];               // top and mass
} Merge;

INLINE Running start_running(void) {
  Running running = {ABSENT, 0};
  UNROLL
  for (int i = 0; i < OCTETS; i++)
    running.sums[i] = 0;
  return running;
}

// Loads positions first, first + stride, …. Those past `last` repeat it, since
// what lies behind it in the page may be anything, even NaN.
INLINE void load_sweep(Sweep *sweep, global const Cached *kv, global const int *pages, int head, int first,
                       int stride, int last) {
  UNROLL
  for (int n = 0; n < TAKE; n++) {
    const uint position = min(first + n * stride, last);
    global const Cached8 *key =
        (global const Cached8 *)(kv + kv_at(pages[position / PAGE], position, head, KEYS));
    UNROLL
    for (int i = 0; i < OCTETS; i++) {
      sweep->keys[n][i] = key[i * 8 + TEAM_LANE];
      sweep->values[n][i] = key[PAGE * HEAD / 8 + i * 8 + TEAM_LANE];
    }
  }
}

INLINE void absorb_sweep(Running *running, const Sweep *sweep, const float8 query[OCTETS], float scale,
                         int first, int stride, int last, local Scratch *scratch) {
  float dots[TAKE];
  UNROLL
  for (int n = 0; n < TAKE; n++) {
    dots[n] = 0;
    UNROLL
    for (int i = 0; i < OCTETS; i++)
      dots[n] += sum8(query[i] * from_cached(sweep->keys[n][i]));
  }
  const int4 past = first + stride * (int4)(0, 1, 2, 3) > last;
  const float4 scores = select(scale * lanes_sum((float4)(dots[0], dots[1], dots[2], dots[3]), 8, scratch),
                               (float4)ABSENT, past);
  const float top = fmax(running->top, max8((float8)(scores, scores)));
  const float fade = native_exp(running->top - top);
  const float4 weights = select(native_exp(scores - top), (float4)0, past);

  running->top = top;
  running->mass = running->mass * fade + (weights.x + weights.y) + (weights.z + weights.w);
  UNROLL
  for (int i = 0; i < OCTETS; i++) {
    running->sums[i] = running->sums[i] * fade + weights.x * from_cached(sweep->values[0][i]) +
                       weights.y * from_cached(sweep->values[1][i]) +
                       weights.z * from_cached(sweep->values[2][i]) +
                       weights.w * from_cached(sweep->values[3][i]);
  }
}

INLINE void share_running(const Running *running, local Merge *merge) {
  UNROLL
  for (int i = 0; i < OCTETS; i++) {
    local float4 *to = (local float4 *)(merge->sums[TEAM] + i * 64 + TEAM_LANE * 8);
    to[0] = running->sums[i].lo;
    to[1] = running->sums[i].hi;
  }
  if (TEAM_LANE == 0)
    merge->softmax[TEAM] = (float2)(running->top, running->mass);
  meet();
}

// Merges one pair of outputs over `teams` teams, by one team. It returns the
// pair, then the logarithm of the softmax's denominator.
INLINE float4 merge_pair(local const Merge *merge, int first_team, int teams, int pair,
                         local Scratch *scratch) {
  float top = ABSENT;
  UNROLL
  for (int team = 0; team < TEAMS; team += 8) {
    if (team + TEAM_LANE < teams)
      top = fmax(top, merge->softmax[first_team + team + TEAM_LANE].x);
  }
  top = lanes_max((float2)top, 8, scratch).x;
  float4 sums = 0;
  UNROLL
  for (int team = 0; team < TEAMS; team += 8) {
    if (team + TEAM_LANE < teams) {
      const int from = first_team + team + TEAM_LANE;
      const float2 softmax = merge->softmax[from], outputs = ((local const float2 *)merge->sums[from])[pair];
      sums += native_exp(softmax.x - top) * (float4)(outputs, softmax.y, 0);
    }
  }
  sums = lanes_sum(sums, 8, scratch);
  return (float4)(sums.xy * native_recip(sums.z), top + native_log(sums.z), 0);
}

// Attends for `heads` heads of one row, by one group. `heads` divides TEAMS.
INLINE void attend_row(global const Plan *plan, int row, int first_head, int heads,
                       global const Operand *queries, global const Cached *kv, float scale,
                       global Operand *attended, local Merge *merge, local Scratch *scratch) {
  const int teams = TEAMS / heads, head = min(first_head + TEAM / teams, HEADS - 1);
  const int last = plan_rows(plan)[row].position;
  global const int *pages = plan_at(plan, plan_rows(plan)[row].pages);

  float8 query[OCTETS];
  UNROLL
  for (int i = 0; i < OCTETS; i++) {
    query[i] = read8(queries + row * ATTENDED + head * HEAD + i * 64 + TEAM_LANE * 8);
  }
  Running running = start_running();
  for (int base = 0; base <= last; base += TAKE * teams) {
    Sweep sweep;
    load_sweep(&sweep, kv, pages, head, base + TEAM % teams, teams, last);
    absorb_sweep(&running, &sweep, query, scale, base + TEAM % teams, teams, last, scratch);
  }
  share_running(&running, merge);

  const int pairs = min(heads, HEADS - first_head) * (HEAD / 2);
  for (int base = 0; base < pairs; base += TEAMS) {
    const uint pair = min(base + TEAM, pairs - 1);
    const float4 merged = merge_pair(merge, pair / (HEAD / 2) * teams, teams, pair % (HEAD / 2), scratch);
    if (TEAM_LANE == 0 && base + TEAM < pairs)
      write2(attended + row * ATTENDED + first_head * HEAD + 2 * pair, merged.xy);
  }
}
