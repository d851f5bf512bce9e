// Decode attention on tensor cores: one query against the paged KV cache, a page at a time in each warp.
//
// A task is one row's heads that share a KV head, so that each key is fetched once. They are the rows of
// an MMA for the scores, and its columns for the outputs. Keys and values go from memory straight into MMA
// fragments, PAGES_AT_ONCE pages ahead.
//
// Several warps may share a task's pages, each with an online softmax of its own, and then merge their
// results through local memory. A warp goes from the latest page back, so only its first page can be
// incomplete.
//
// A program defines PAGES_AT_ONCE, and sync_attention_warps: a barrier among the group's warps that attend.
// The host defines KV_HEAD_TASKS, the tasks for one KV head. It is above 1 where the results of all that
// head's queries would take too much local memory.
#include "ops/kv_cache.h"
#include "primitives/chunk.h"

#define HEAD_CHUNKS (HEAD_SIZE / CHUNK)
#define HEADS_PER_KV (HEADS / KV_HEADS) // query heads for each KV head
#define TASK_HEADS CEIL(HEADS_PER_KV, KV_HEAD_TASKS)
#define ROW_TASKS (KV_HEADS * KV_HEAD_TASKS)

// One warp's part of a task.
typedef struct {
  int row, position, pages; // as in Row
  int kv_head, first_head;
  int heads;              // 0 if the warp has no task
  int latest, stride;     // it takes the sequence's pages latest, latest − stride, …
  int ids[PAGES_AT_ONCE]; // the first of those pages' numbers in the KV cache
} WarpTask;

INLINE int page_id(global const Plan *plan, const WarpTask *t, int nth) {
  return plan_at(plan, t->pages)[max(t->latest - nth * t->stride, 0)];
}

// The part of a row's `task` that the nth of `warps` warps takes.
INLINE WarpTask warp_task(global const Plan *plan, bool exists, int row, uint task, int nth, int warps) {
  const Row r = plan_rows(plan)[row];
  const int kv_head = task / KV_HEAD_TASKS, skipped = task % KV_HEAD_TASKS * TASK_HEADS;
  WarpTask t = {row,
                r.position,
                r.pages,
                kv_head,
                kv_head * HEADS_PER_KV + skipped,
                exists ? min(TASK_HEADS, HEADS_PER_KV - skipped) : 0,
                exists ? r.position / PAGE - nth : -1,
                warps};
  UNROLL
  for (int n = 0; n < PAGES_AT_ONCE; n++)
    t.ids[n] = page_id(plan, &t, n);
  return t;
}

// A page as MMA fragments. Of the keys at the positions LANE / 4 and LANE / 4 + 8, a lane has 16 of each 64
// dimensions. Of the values at its four value_position(n), it has 8 of each 64, from LANE / 4 × 8 on.
typedef struct {
  Chunk keys[2][HEAD_CHUNKS];
  uint4 values[4][HEAD_CHUNKS];
} KvPage;

INLINE int value_position(int n) { return LANE % 4 * 2 + n % 2 + n / 2 * 8; }

typedef struct {
  global const Plan *plan;
  global const Cached *kv; // of the block
  float scale;
  bool windowed;
  WarpTask task;
  global const Cached *keys, *values; // the lane's first of the task's head, in page 0
  KvPage pages[PAGES_AT_ONCE];
} WarpAttention;

INLINE bool sees_page(const WarpAttention *a, int nth) {
  return a->task.latest - nth * a->task.stride >= first_seen(a->task.position, a->windowed) / PAGE;
}

// How many positions of the warp's first page are filled. It may be above PAGE, which means all.
INLINE int filled_positions(const WarpTask *t) { return t->position + 1 - t->latest * PAGE; }

INLINE void prefetch_page(global const Cached *kv, const WarpTask *t, int n, int positions) {
  global const Cached *keys = kv + kv_at(t->ids[n], 0, t->kv_head, KEYS);
  if (positions < PAGE)
    prefetch_by_warp(keys + PAGE * HEAD_SIZE, positions * HEAD_SIZE * sizeof(Cached));
  prefetch_by_warp(keys, (positions < PAGE ? positions : 2 * PAGE) * HEAD_SIZE * sizeof(Cached));
}

// Prefetches up to so many of the pages that the warp starts with.
INLINE void prefetch_first_pages(global const Cached *kv, WarpTask t, int pages) {
  UNROLL
  for (int n = 0; n < PAGES_AT_ONCE; n++) {
    if (n < pages && t.latest >= n * t.stride)
      prefetch_page(kv, &t, n, n == 0 ? filled_positions(&t) : PAGE);
  }
}

// Starts to load the warp's nth page into pages[n], and the id of the one that will replace it. A megakernel
// leaves the L1 cache too little room for enough loads from DRAM, so the page after it is prefetched into L2.
//
// Only the first `positions` are loaded, and the others are 0. Past a sequence's end its page is
// uninitialised, and may be NaN, which a weight of 0 would not cancel.
INLINE void load_page(WarpAttention *a, int n, int nth, int positions) {
  if (!sees_page(a, nth))
    return;
  if (PAGES_AT_ONCE > 1 && sees_page(a, nth + 1))
    prefetch_page(a->kv, &a->task, (n + 1) % PAGES_AT_ONCE, PAGE);
  const size_t page = (size_t)(uint)a->task.ids[n] * PAGE_VALUES;
  global const Cached *keys = a->keys + page, *values = a->values + page;
  a->task.ids[n] = page_id(a->plan, &a->task, nth + PAGES_AT_ONCE);
  UNROLL
  for (int i = 0; i < 2 * HEAD_CHUNKS; i++) {
    global const Cached *key = keys + (i % 2 * 8 * HEAD_SIZE + i / 2 * CHUNK);
    const bool exists = i % 2 * 8 + LANE / 4 < positions;
    a->pages[n].keys[i % 2][i / 2] = (Chunk){exists ? load_once(key) : 0, exists ? load_once(key + 32) : 0};
  }
  UNROLL
  for (int i = 0; i < 4 * HEAD_CHUNKS; i++)
    a->pages[n].values[i % 4][i / 4] =
        value_position(i % 4) < positions
            ? load_once(values + ((i % 2 + i % 4 / 2 * 8) * HEAD_SIZE + i / 4 * CHUNK))
            : 0;
}

// `positions` applies to the first page alone.
INLINE void load_first_pages(WarpAttention *a, int positions) {
  global const Cached *head = a->kv + kv_at(0, 0, a->task.kv_head, KEYS);
  a->keys = opaque_pointer(head + (uint)(LANE / 4 * HEAD_SIZE + LANE % 4 * 8));
  a->values = opaque_pointer(head + (uint)((PAGE + value_position(0)) * HEAD_SIZE + LANE / 4 * 8));
  UNROLL
  for (int n = 0; n < PAGES_AT_ONCE; n++)
    load_page(a, n, n, n == 0 ? positions : PAGE);
}

// Puts a query's words in the order of chunk.h. The assembler would do a plain move again for each MMA, so
// this is an XOR with a 0 that it cannot know.
INLINE Chunk query_chunk(const WarpAttention *a, uint4 first, uint4 second) {
  const uint zero = a->task.position >> 31;
  return (Chunk){first.xzyw ^ zero, second.xzyw ^ zero};
}

// The online softmax, in base 2: scores are multiplied by log2(e). A lane has the maximum of the head
// LANE / 4, and its own part of that head's sum. Of the heads LANE % 4 × 2 and the next, it has the 8 outputs
// from LANE / 4 × 8 on, interleaved.
typedef struct {
  float maximum, sum_exp;
  float4 outputs[HEAD_CHUNKS][4];
} WarpSoftmax;

INLINE void attend_to_page(WarpSoftmax *s, const WarpAttention *a, const KvPage *page, int nth,
                           const Chunk query[HEAD_CHUNKS], local Scratch *scratch) {
  float2 dots[2];
  UNROLL
  for (int i = 0; i < 2 * HEAD_CHUNKS; i++) {
    const float2 product = multiply_8_rows(query[i / 2], page->keys[i % 2][i / 2], scratch);
    dots[i % 2] = i < 2 ? product : dots[i % 2] + product;
  }
  const int4 positions =
      (a->task.latest - nth * a->task.stride) * PAGE + value_position(0) + (int4)(0, 1, 8, 9);
  int4 unseen = positions > a->task.position;
  if (WINDOW || !COMPUTE_CAPABILITY)
    unseen |= positions < first_seen(a->task.position, a->windowed);
  const float4 scores = select((float4)(dots[0], dots[1]) * (a->scale * M_LOG2E_F), (float4)MASKED, unseen);

  const float maximum =
      fmax(s->maximum, quad_max(fmax(fmax(scores.x, scores.y), fmax(scores.z, scores.w)), scratch));
  const float rescale = fast_exp2(s->maximum - maximum);
  const float4 weights = fast_exp2(scores - maximum);
  s->maximum = maximum;
  s->sum_exp = s->sum_exp * rescale + ((weights.x + weights.y) + (weights.z + weights.w));

  const float2 rescales = TASK_HEADS == 1 ? rescale
                                          : (float2)(lane_value(rescale, LANE % 4 * 8, scratch),
                                                     lane_value(rescale, LANE % 4 * 8 + 4, scratch));
  const uint2 probabilities = (uint2)(pack(weights.lo), pack(weights.hi));
  UNROLL
  for (int i = 0; i < 4 * HEAD_CHUNKS; i++) {
    // Transposes two values at each of four positions.
    uint v[4];
    UNROLL
    for (int n = 0; n < 4; n++)
      v[n] = word_of(page->values[n][i / 4], i % 4);
    const uint4 transposed = (uint4)(low_halves(v[0], v[1]), high_halves(v[0], v[1]), low_halves(v[2], v[3]),
                                     high_halves(v[2], v[3]));
    s->outputs[i / 4][i % 4] =
        mma_16x8(s->outputs[i / 4][i % 4] * rescales.xyxy, transposed, probabilities, scratch);
  }
}

// A warp has one for each of its task's heads.
typedef struct {
  float outputs[HEAD_SIZE] __attribute__((aligned(32)));
  float2 softmax; // maximum and sum_exp
} HeadResult;

// A barrier among the warps that share a task, of which each task has `warps`.
INLINE void sync_task(int warps) {
  if (warps > 1)
    sync_attention_warps();
  else
    sync_warp();
}

// Attends to the warp's pages, the first of which are loaded, and leaves the result for all `warps` of the
// task. query holds the lane's part of the head LANE / 4, or of the task's last.
INLINE void attend_to_pages(WarpAttention *a, const Chunk query[HEAD_CHUNKS], int warps,
                            local HeadResult *results, local Scratch *scratch) {
  WarpSoftmax s = {-1e20f}; // far above MASKED, so that a masked score has no weight
#pragma unroll 1
  for (int first = 0; warp_any(sees_page(a, first), scratch); first += PAGES_AT_ONCE) {
    UNROLL
    for (int n = 0; n < PAGES_AT_ONCE; n++) {
      if (n == 0 || warp_any(sees_page(a, first + n), scratch))
        attend_to_page(&s, a, a->pages + n, first + n, query, scratch);
      load_page(a, n, first + n + PAGES_AT_ONCE, PAGE);
    }
  }
  UNROLL
  for (int i = 0; i < 2 * HEAD_CHUNKS; i++) {
    const float4 *o = s.outputs[i / 2];
    const int head = LANE % 4 * 2 + i % 2;
    if (head < TASK_HEADS)
      *(local float8 *)(results[WARP * TASK_HEADS + head].outputs + i / 2 * CHUNK + LANE / 4 * 8) =
          i % 2 ? (float8)(o[0].odd, o[1].odd, o[2].odd, o[3].odd)
                : (float8)(o[0].even, o[1].even, o[2].even, o[3].even);
  }
  s.sum_exp = quad_sum(s.sum_exp, scratch);
  if (LANE % 4 == 0 && LANE / 4 < TASK_HEADS)
    results[WARP * TASK_HEADS + LANE / 4].softmax = (float2)(s.maximum, s.sum_exp);
  sync_task(warps);
}

// Merges `count` results, `stride` apart, for one pair of a head's outputs. It returns the pair in .xy,
// and the scores' log-sum-exp, in base 2, in .z.
INLINE float4 merge_results(local const HeadResult *results, int count, int stride, uint pair) {
  float maximum = MASKED;
  float3 sums = 0;
  int first = 0;
#pragma unroll 1
  do {
    float4 maxima = 0;
    float3 parts[4];
    UNROLL
    for (int n = 0; n < 4; n++) {
      local const HeadResult *result = results + (first + n) * stride;
      float2 outputs = 0, softmax = (float2)(MASKED, 0);
      if (n == 0 || first + n < count)
        outputs = ((local const float2 *)result->outputs)[pair], softmax = result->softmax;
      parts[n] = (float3)(outputs, softmax.y), maxima = (float4)(maxima.yzw, softmax.x);
    }
    const float before = maximum;
    maximum = fmax(fmax(maximum, fmax(maxima.x, maxima.y)), fmax(maxima.z, maxima.w));
    const float4 weights = fast_exp2(maxima - maximum);
    sums = sums * fast_exp2(before - maximum) + (weights.x * parts[0] + weights.y * parts[1]) +
           (weights.z * parts[2] + weights.w * parts[3]);
  } while ((first += 4) < count);
  sums.z = sums.z == 0 ? 1 : sums.z; // a split of a short context may have no page
  return (float4)(sums.xy * fast_recip(sums.z), maximum + fast_log(sums.z) * M_LOG2E_F, 0);
}

// The same for the warps that share a task, from the warp `first` on. Pairs are counted through its heads.
INLINE float4 merge_warps(local const HeadResult *results, int first, int warps, uint pair) {
  return merge_results(results + first * TASK_HEADS + pair / (HEAD_SIZE / 2), warps, TASK_HEADS,
                       pair % (HEAD_SIZE / 2));
}
