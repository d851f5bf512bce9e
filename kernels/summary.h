// What scoring needs to know of a range of logits. Summaries of ranges merge,
// so a row's logits need never be stored.
#include "plan.h"
#include "primitives.h"

typedef struct {
  float top;    // the highest logit
  float mass;   // the sum of exp(logit − top)
  float moment; // the sum of exp(logit − top) × (logit − top)
  float ahead;  // how many logits rank before the target's
} Summary;

#define NO_SUMMARY ((Summary){-FLT_MAX, 0, 0, 0})

// The mass, moment and count of 8 logits from id `first` on, against a given top.
INLINE float4 weigh8(float8 logits, int first, float top, int target, float target_logit) {
  const float8 below = logits - top, weights = native_exp(below);
  const int8 ahead = select(logits > target_logit, logits >= target_logit, count_from(first) < target);
  return (float4)(sum8(weights), sum8(weights * below), sum8(select((float8)0, (float8)1, ahead)), 0);
}

// The same three of a summary, against a higher top.
INLINE float4 rebase(Summary s, float top) {
  const float drop = fmax(s.top - top, ABSENT), factor = native_exp(drop);
  return (float4)(factor * s.mass, factor * s.moment + factor * s.mass * drop, s.ahead, 0);
}

INLINE Summary summary_of(float top, float4 sums) { return (Summary){top, sums.x, sums.y, sums.z}; }

INLINE Summary merge(Summary a, Summary b) {
  const float top = fmax(a.top, b.top);
  return summary_of(top, rebase(a, top) + rebase(b, top));
}

INLINE Summary summarise8(float8 logits, int first, int target, float target_logit) {
  const float top = max8(logits);
  return summary_of(top, weigh8(logits, first, top, target, target_logit));
}

// A key orders tokens as integers: by logit, with ties to the lowest id.
INLINE ulong key_of(float logit, int id) {
  const uint bits = as_uint(logit + 0.0f); // −0 ties with +0
  return upsample(bits ^ (bits >> 31 ? 0xffffffff : 0x80000000), ~(uint)id);
}

INLINE int key_id(ulong key) { return ~(uint)key; }

INLINE float key_logit(ulong key) {
  const uint bits = key >> 32;
  return as_float(bits ^ (bits >> 31 ? 0x80000000 : 0xffffffff));
}

// Merges a summary from each item of the group into the verdict on the target.
INLINE Result verdict(Summary mine, int target, float target_logit, local Scratch *scratch) {
  const float top = key_logit(group_max(key_of(mine.top, 0), scratch));
  const float4 rebased = rebase(mine, top);
  const float2 sums = group_sum(rebased.xy, scratch);
  const float ahead = group_sum(rebased.zw, scratch).x, log_mass = log(sums.x);
  return (Result){target, (target_logit - top) - log_mass, 1 + (int)ahead, log_mass - sums.y / sums.x};
}
