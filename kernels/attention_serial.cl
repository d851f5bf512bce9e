// attended = softmax(scale × query · keys) × values, on a CPU.
// A group is one item. Item (x, y) takes head x of the y-th row that attends
// alone, 8 positions at a time, with a running softmax.
#include "kv.h"

#define VECTORS (HEAD / 16)

INLINE float16 cached16(global const Cached *from, int vector) {
  return weights16((global const uchar *)from, PRECISION == F32 ? F32 : F16, HEAD, vector * 16);
}

KERNEL void attention_row(global const Plan *plan, global const Operand *queries, global const Cached *kv,
                          int layer, float scale, global Operand *attended) {
  const int head = get_group_id(0), row = plan_at(plan, plan->singles)[get_group_id(1)];
  const int last = plan_rows(plan)[row].position, at = row * ATTENDED + head * HEAD;
  global const int *pages = plan_at(plan, plan_rows(plan)[row].pages);
  global const float16 *query = (global const float16 *)(queries + at);

  float top = ABSENT, mass = 0;
  float16 sums[VECTORS];
  UNROLL
  for (int i = 0; i < VECTORS; i++)
    sums[i] = 0;

  for (int first = 0; first <= last; first += 8) {
    global const Cached *keys = kv + kv_at(pages[first / PAGE] + layer, first, head, KEYS);
    const int count = min(8, last + 1 - first);
    float each[8];
    UNROLL
    for (int n = 0; n < 8; n++) {
      float16 dot = 0;
      UNROLL
      for (int i = 0; i < VECTORS; i++)
        dot += query[i] * cached16(keys + min(n, count - 1) * HEAD, i);
      each[n] = scale * sum8(dot.lo + dot.hi);
    }
    const float8 scores = vload8(0, each);
    const float new_top = fmax(top, max8(scores));
    if (new_top > top) {
      const float fade = exp(top - new_top);
      mass *= fade;
      UNROLL
      for (int i = 0; i < VECTORS; i++)
        sums[i] *= fade;
      top = new_top;
    }
    vstore8(exp(scores - top), 0, each);
    for (int n = 0; n < count; n++) {
      mass += each[n];
      UNROLL
      for (int i = 0; i < VECTORS; i++)
        sums[i] += each[n] * cached16(keys + (PAGE + n) * HEAD, i);
    }
  }
  UNROLL
  for (int i = 0; i < VECTORS; i++)
    ((global float16 *)(attended + at))[i] = sums[i] / mass;
}
