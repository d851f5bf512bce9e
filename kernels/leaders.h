// Finding the best tokens in a row of logits, by one group, without sorting it.
#include "summary.h"

#define SHORTLIST 512
#define BUCKETS (GROUP * CEIL(256, GROUP)) // the row's octets are dealt to them in turn

typedef struct {
  ulong bests[BUCKETS]; // 0 for an empty bucket
  ulong merged[BUCKETS];
  ulong shortlist[SHORTLIST];
  int chosen[BUCKETS];
  ulong floor;
  int listed, reported;
} Ranking;

// The tokens whose keys are at least `floor`. They are all among the first
// `listed` keys of the shortlist or, where that is 0, anywhere in the row.
typedef struct {
  global const float *logits;
  local const ulong *shortlist;
  int listed;
  ulong floor;
} Leaders;

INLINE int candidates(const Leaders *leaders) { return leaders->listed ? leaders->listed : LOGITS; }

INLINE ulong candidate(const Leaders *leaders, int i) {
  return leaders->listed ? leaders->shortlist[i] : key_of(leaders->logits[i], i);
}

// What softmax and a greedy pick need to know of some logits.
typedef struct {
  ulong best;
  float top, mass; // the highest logit, and the sum of exp(logit − top)
} Survey;

INLINE Survey no_survey(void) { return (Survey){key_of(-FLT_MAX, LOGITS - 1), -FLT_MAX, 0}; }
INLINE Survey survey_of(float logit, int id) { return (Survey){key_of(logit, id), logit, 1}; }

INLINE Survey join(Survey a, Survey b) {
  const float top = fmax(a.top, b.top);
  return (Survey){max(a.best, b.best), top,
                  a.mass * native_exp(a.top - top) + b.mass * native_exp(b.top - top)};
}

INLINE Survey join_group(Survey mine, local Scratch *scratch) {
  const ulong best = group_max(mine.best, scratch);
  const float top = key_logit(best);
  return (Survey){best, top, group_sum((float2)(mine.mass * native_exp(mine.top - top), 0), scratch).x};
}

// One pass over the item's buckets, which also leaves the best key of each.
INLINE Survey survey(global const float *logits, local Ranking *ranking) {
  global const float8 *octets = (global const float8 *)logits;
  Survey mine = no_survey();
  for (int bucket = ITEM; bucket < BUCKETS; bucket += GROUP) {
    int best_octet = bucket;
    float best_logit = -INFINITY;
#pragma unroll 8
    for (int base = 0; base < LOGITS / 8; base += BUCKETS) {
      const int octet = base + bucket;
      const float8 loaded = octets[min(octet, LOGITS / 8 - 1)], x = octet < LOGITS / 8 ? loaded : -INFINITY;
      best_octet = max8(x) > best_logit ? octet : best_octet;
      best_logit = fmax(best_logit, max8(x));
      const float top = fmax(mine.top, best_logit);
      mine.mass = mine.mass * native_exp(mine.top - top) + sum8(native_exp(x - top));
      mine.top = top;
    }
    ulong best = 0;
    if (bucket < LOGITS / 8) {
      UNROLL
      for (int i = 0; i < 8; i++)
        best = max(best, key_of(logits[best_octet * 8 + i], best_octet * 8 + i));
    }
    ranking->bests[bucket] = best;
    mine.best = max(mine.best, best);
  }
  return mine;
}

INLINE int count_above(local const ulong *keys, int count, ulong key) {
  int above = 0;
#pragma unroll 8
  for (int i = 0; i < count; i++)
    above += keys[i] > key;
  return above;
}

// Lists a few more than the best k tokens, or none if k is too large for that.
//
// The k-th best of the buckets' bests is a floor for the k-th best token, and
// only k buckets reach it. They are first merged to a few times k.
INLINE void list_leaders(global const float *logits, int k, local Ranking *ranking) {
  int buckets = BUCKETS;
  while (buckets >= 6 * k && buckets % 8 == 0)
    buckets /= 2;
  const int chosen = k <= min(buckets, LOGITS / 8) ? k : 0, octets_each = CEIL(LOGITS / 8, buckets);

  meet();
  if (ITEM == 0)
    ranking->listed = ranking->reported = 0;
  for (int bucket = ITEM; bucket < buckets; bucket += GROUP) {
    ulong best = 0;
    for (int part = bucket; part < BUCKETS; part += buckets)
      best = max(best, ranking->bests[part]);
    ranking->merged[bucket] = best;
  }
  meet();
  for (int bucket = ITEM; bucket < buckets; bucket += GROUP) {
    const int place = count_above(ranking->merged, buckets, ranking->merged[bucket]);
    if (place < chosen)
      ranking->chosen[place] = bucket;
    if (place == chosen - 1)
      ranking->floor = ranking->merged[bucket];
  }
  meet();
  for (int i = ITEM; i < chosen * octets_each; i += GROUP) {
    const int octet = ranking->chosen[i % chosen] + i / chosen * buckets;
    if (octet >= LOGITS / 8 || max8(((global const float8 *)logits)[octet]) < key_logit(ranking->floor))
      continue;
    for (int id = octet * 8; id < octet * 8 + 8; id++) {
      const ulong key = key_of(logits[id], id);
      const int at = key >= ranking->floor ? atomic_inc(&ranking->listed) : SHORTLIST;
      if (at < SHORTLIST)
        ranking->shortlist[at] = key;
    }
  }
  meet();
}

// Finds exactly the best k tokens of the row that was last surveyed.
INLINE Leaders find_leaders(global const float *logits, int k, local Ranking *ranking,
                            local Scratch *scratch) {
  list_leaders(logits, k, ranking);
  const int listed = ranking->listed >= k && ranking->listed <= SHORTLIST ? ranking->listed : 0;
  ulong floor = 0;
  for (int i = ITEM; i < listed; i += GROUP) {
    if (count_above(ranking->shortlist, listed, ranking->shortlist[i]) == k - 1)
      floor = ranking->shortlist[i];
  }
  floor = group_max(floor, scratch);

  // With no shortlist, the floor is found bit by bit, a pass over the row for each.
  for (int bit = 63, kept = listed ? k : LOGITS; bit >= 0 && kept != k; bit--) {
    const ulong trial = floor | 1UL << bit;
    int count = 0;
    for (int id = ITEM; id < LOGITS; id += GROUP)
      count += key_of(logits[id], id) >= trial;
    count = group_sum((float2)(count, 0), scratch).x;
    floor = count >= k ? trial : floor;
    kept = count >= k ? count : kept;
  }
  return (Leaders){logits, ranking->shortlist, listed, floor};
}
