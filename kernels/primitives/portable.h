// The primitives in plain OpenCL C 1.2. See primitives.h.

typedef float Operand;

#define fast_exp exp
#define fast_exp2 exp2
#define fast_log log
#define fast_recip(x) (1 / (x))

#define FOLDS (GROUP_SIZE < 16 ? GROUP_SIZE : 16) // a group is folded to so many values, which all items read

typedef struct {
  union {
    float4 lanes[GROUP_SIZE];
    float2 sums[GROUP_SIZE];
    ulong maxima[GROUP_SIZE];
  } all;
  float2 sums[FOLDS];
  ulong maxima[FOLDS];
} Scratch;

INLINE float4 lanes_sum_in_memory(float4 v, int lanes, local Scratch *scratch) {
  scratch->all.lanes[ITEM] = v;
  sync_group();
  v = 0;
  for (int lane = 0; lane < lanes; lane++)
    v += scratch->all.lanes[(ITEM & -lanes) + lane];
  sync_group();
  return v;
}

INLINE float2 lanes_max_in_memory(float2 v, int lanes, local Scratch *scratch) {
  scratch->all.sums[ITEM] = v;
  sync_group();
  for (int lane = 0; lane < lanes; lane++)
    v = fmax(v, scratch->all.sums[(ITEM & -lanes) + lane]);
  sync_group();
  return v;
}

#ifndef SHUFFLE_XOR
#define lanes_sum lanes_sum_in_memory
#define lanes_max lanes_max_in_memory
#endif

#if SUB_GROUPS
#include "primitives/sub_groups.h"
#else
INLINE float2 group_sum(float2 v, local Scratch *scratch) {
  scratch->all.sums[ITEM] = v;
  sync_group();
  if (ITEM < FOLDS) {
    for (int item = FOLDS; item < GROUP_SIZE; item += FOLDS)
      v += scratch->all.sums[item + ITEM];
    scratch->sums[ITEM] = v;
  }
  sync_group();
  v = 0;
  for (int fold = 0; fold < FOLDS; fold++)
    v += scratch->sums[fold];
  return v;
}

INLINE ulong group_max(ulong v, local Scratch *scratch) {
  scratch->all.maxima[ITEM] = v;
  sync_group();
  if (ITEM < FOLDS) {
    for (int item = FOLDS; item < GROUP_SIZE; item += FOLDS)
      v = max(v, scratch->all.maxima[item + ITEM]);
    scratch->maxima[ITEM] = v;
  }
  sync_group();
  for (int fold = 0; fold < FOLDS; fold++)
    v = max(v, scratch->maxima[fold]);
  return v;
}
#endif

INLINE float2 cos_sin_pi(float x) { return (float2)(cospi(x), sinpi(x)); }

// The clamp keeps exp finite.
INLINE float times_sigmoid(float x, float u) { return x / (1 + exp(fmin(-2 * u, 80.0f))); }

INLINE uint pack(float2 v) {
  uint word;
  vstore_half2(v, 0, (half *)&word);
  return word;
}

INLINE float2 unpack(uint word) { return vload_half2(0, (const half *)&word); }

INLINE uint4 narrow8(float8 v) {
  uint4 words;
  vstore_half8(v, 0, (half *)&words);
  return words;
}

INLINE float8 widen8(uint4 words) { return vload_half8(0, (const half *)&words); }

INLINE float8 read8(global const Operand *from) { return *(global const float8 *)from; }
INLINE void write8(global Operand *to, float8 v) { *(global float8 *)to = v; }
INLINE void write2(global Operand *to, float2 v) { *(global float2 *)to = v; }
INLINE void put2(local Operand *to, float2 v) { *(local float2 *)to = v; }

INLINE void put8(local Operand *to, float8 v) { // rows in local memory align to 16 bytes only
  ((local float4 *)to)[0] = v.lo;
  ((local float4 *)to)[1] = v.hi;
}

INLINE void copy_async8(local Operand *to, global const Operand *from) { put8(to, read8(from)); }
INLINE void copy_halves_async8(local Operand *to, global const void *from) {
  put8(to, widen8(*(global const uint4 *)from));
}
INLINE void commit_copies(void) {}
#define WAIT_COPIES(n)

#define MMA_DEPTH 4
typedef struct {
  float4 upper, lower;
} FragmentA;
typedef struct {
  float4 a, b, c, d; // the lane's columns: two, and the two that are 8 further
} FragmentB;

INLINE FragmentA load_a(local const Operand *tile, int pitch) {
  local const Operand *row = tile + (LANE >> 2) * pitch;
  return (FragmentA){*(local const float4 *)row, *(local const float4 *)(row + 8 * pitch)};
}

INLINE FragmentB load_b(local const Operand *tile, int pitch) {
  local const Operand *column = tile + (LANE & 3) * 2 * pitch;
  return (FragmentB){*(local const float4 *)column, *(local const float4 *)(column + pitch),
                     *(local const float4 *)(column + 8 * pitch),
                     *(local const float4 *)(column + 9 * pitch)};
}

INLINE float8 pairs_across(local const Operand *column, int pitch) {
  return (float8)(*(local const float2 *)column, *(local const float2 *)(column + pitch),
                  *(local const float2 *)(column + 2 * pitch), *(local const float2 *)(column + 3 * pitch));
}

INLINE FragmentB load_b_transposed(local const Operand *tile, int pitch) {
  const float8 near = pairs_across(tile + (LANE & 3) * 2, pitch);
  const float8 far = pairs_across(tile + (LANE & 3) * 2 + 8, pitch);
  return (FragmentB){near.even, near.odd, far.even, far.odd};
}

INLINE float add_dot(float sum, float4 a, float4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

INLINE float4 add_dots(float4 sums, FragmentA rows, float4 left, float4 right) {
  return (float4)(add_dot(sums.x, rows.upper, left), add_dot(sums.y, rows.upper, right),
                  add_dot(sums.z, rows.lower, left), add_dot(sums.w, rows.lower, right));
}

INLINE float8 mma_16x16(float8 sums, FragmentA rows, FragmentB columns) {
  return (float8)(add_dots(sums.lo, rows, columns.a, columns.b),
                  add_dots(sums.hi, rows, columns.c, columns.d));
}

// No device runs the rest for speed: it lets a CPU test the megakernels.

typedef global const Operand *Inputs;

typedef struct {
  global const uchar *rows;
  int layer, chunk;
} Chunk;

INLINE Chunk load_chunk(global const uchar *rows, int layer, int chunk) {
  return (Chunk){rows, layer, chunk};
}

INLINE Inputs load_inputs(global const Operand *chunk, int format) { return chunk; }

INLINE float4 multiply_chunk(float4 sums, Inputs upper, Inputs lower, Chunk chunk, int format) {
  const int pitch = row_bytes(chunk.layer);
  global const uchar *row = chunk.rows + (LANE & 3) * 2 * pitch;
#pragma unroll 1
  for (int i = 0; i < CHUNK / 8; i++) {
    const float8 left = weights8(row, format, depth_of(chunk.layer), chunk.chunk * CHUNK + i * 8);
    const float8 right = weights8(row + pitch, format, depth_of(chunk.layer), chunk.chunk * CHUNK + i * 8);
    const float8 up = read8(upper + i * 8), low = read8(lower + i * 8);
    sums += (float4)(sum8(up * left), sum8(up * right), sum8(low * left), sum8(low * right));
  }
  return sums;
}

INLINE void place_inputs(local uint *chunk, uint pair, int format) { chunk[LANE] = pair; }
INLINE void sync_warp(void) { sync_group(); }

INLINE float4 dot_chunk(float4 sums, local const uint *inputs, Chunk chunk, int format) {
  global const uchar *row = chunk.rows + (LANE >> 2) * row_bytes(chunk.layer);
#pragma unroll 1
  for (int i = 0; i < CHUNK / 8 && LANE % 4 == 0; i++)
    sums.x += sum8(widen8(vload4(i, inputs)) *
                   weights8(row, format, depth_of(chunk.layer), chunk.chunk * CHUNK + i * 8));
  return sums;
}

INLINE float dot_result(float4 sums) { return sums.x; }

INLINE void store_relaxed(global ulong *to, ulong value) { *(volatile global ulong *)to = value; }
INLINE ulong load_relaxed(global const ulong *from) { return *(volatile global const ulong *)from; }
INLINE void arrive(global uint *count) { atomic_inc(count); }
INLINE uint arrivals(global uint *count) { return atomic_add(count, 0); }
INLINE void prefetch_line(global const void *line) {}
INLINE void prefetch_bytes(global const uchar *from, int bytes) {}
INLINE uint read_clock(void) { return 0; }
