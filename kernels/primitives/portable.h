// The primitives in plain OpenCL C 1.2. See primitives.h.

typedef float Operand;

#define fast_exp exp
#define fast_exp2 exp2
#define fast_log log
#define fast_recip(x) (1 / (x))

// A reduction over the group first leaves this many partial results, which every item then reads.
#define PARTIALS (GROUP_SIZE < 16 ? GROUP_SIZE : 16)

typedef struct {
  union {
    float4 lanes[GROUP_SIZE];
    float2 sums[GROUP_SIZE];
    ulong maxima[GROUP_SIZE];
  } all;
  float2 sums[PARTIALS];
  ulong maxima[PARTIALS];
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
  if (ITEM < PARTIALS) {
    for (int item = PARTIALS; item < GROUP_SIZE; item += PARTIALS)
      v += scratch->all.sums[item + ITEM];
    scratch->sums[ITEM] = v;
  }
  sync_group();
  v = 0;
  for (int part = 0; part < PARTIALS; part++)
    v += scratch->sums[part];
  return v;
}

INLINE ulong group_max(ulong v, local Scratch *scratch) {
  scratch->all.maxima[ITEM] = v;
  sync_group();
  if (ITEM < PARTIALS) {
    for (int item = PARTIALS; item < GROUP_SIZE; item += PARTIALS)
      v = max(v, scratch->all.maxima[item + ITEM]);
    scratch->maxima[ITEM] = v;
  }
  sync_group();
  for (int part = 0; part < PARTIALS; part++)
    v = max(v, scratch->maxima[part]);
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

INLINE void put_halves8(local Operand *to, uint4 halves) { put8(to, widen8(halves)); }

INLINE void copy_async8(local Operand *to, global const Operand *from) { put8(to, read8(from)); }
INLINE void copy_halves_async8(local Operand *to, global const void *from) {
  put_halves8(to, *(global const uint4 *)from);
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

// The rest is only for the megakernels and dequantise.h. These twins are slow, and exist so that a CPU can
// test them.

INLINE float dot16(float16 x, float16 y) {
  const float16 products = x * y;
  return dot(products.lo.lo + products.lo.hi + products.hi.lo + products.hi.hi, (float4)1);
}

// Four lanes hold a row or a column, 4 of its 16 values each.
INLINE float4 mma_16x8(float4 sums, uint4 rows, uint2 columns, local Scratch *scratch) {
  local const float *quads = (local const float *)(scratch->all.lanes + (ITEM & ~31));
  scratch->all.lanes[ITEM] = as_float4(rows.xzyw);
  sync_group();
  const ulong8 both = as_ulong8(vload16(LANE / 4, quads));
  sync_group();
  scratch->all.lanes[ITEM] = vload_half4(0, (const half *)&columns);
  sync_group();
  const float16 left = vload16(LANE % 4 * 2, quads), right = vload16(LANE % 4 * 2 + 1, quads);
  sync_group();
  const ulong8 halves = (ulong8)(both.even, both.odd);
  const float16 upper = vload_half16(0, (const half *)&halves),
                lower = vload_half16(1, (const half *)&halves);
  return sums + (float4)(dot16(upper, left), dot16(upper, right), dot16(lower, left), dot16(lower, right));
}

INLINE float lane_value(float value, int lane, local Scratch *scratch) {
  scratch->all.sums[ITEM].x = value;
  sync_group();
  value = scratch->all.sums[(ITEM & ~31) + lane].x;
  sync_group();
  return value;
}

INLINE float other_lane_value(float value, int mask, local Scratch *scratch) {
  return lane_value(value, LANE ^ mask, scratch);
}

INLINE bool warp_any(bool wanted, local Scratch *scratch) { return group_max(wanted, scratch); }
INLINE bool any_polling(bool wanted) { return wanted; }
INLINE uint opaque(uint x) { return x; }
INLINE global void *opaque_pointer(global const void *p) { return (global void *)p; }
INLINE uint low_halves(uint x, uint y) { return x & 0xffff | y << 16; }
INLINE uint high_halves(uint x, uint y) { return x >> 16 | y & 0xffff0000; }
INLINE uint4 load_once(global const void *from) { return *(global const uint4 *)from; }

INLINE uint permute_bytes(uint x, uint y, uint which) {
  const uint4 bytes = convert_uint4(
      (ulong4)upsample(y, x) >> convert_ulong4(((uint4)which >> (uint4)(0, 4, 8, 12) & 7) * 8) & 0xff);
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

INLINE uint and_or(uint x, uint mask, uint bits) { return x & mask | bits; }
INLINE uint scale_halves(uint pair, uint scale) {
  return pack(unpack(pair) * unpack(scale).x + unpack(scale).y);
}

INLINE void sync_warp(void) { sync_group(); }

INLINE void store_relaxed(global uint *to, uint word) { *(volatile global uint *)to = word; }
INLINE void store_relaxed2(global uint *to, uint2 v) { *(volatile global uint2 *)to = v; }
INLINE void store_relaxed4(global uint *to, uint4 v) { *(volatile global uint4 *)to = v; }
INLINE uint2 load_relaxed2(global const uint *from) { return *(volatile global const uint2 *)from; }
INLINE uint4 load_relaxed4(global const uint *from) { return *(volatile global const uint4 *)from; }
INLINE void fence(void) { mem_fence(CLK_GLOBAL_MEM_FENCE); }
INLINE void arrive(global uint *count) { atomic_inc(count); }
INLINE uint arrivals(global uint *count) { return atomic_add(count, 0); }
INLINE void prefetch_line(global const void *line) {}
INLINE void prefetch_l1(global const void *line) {}
INLINE void prefetch_bytes(global const uchar *from, int bytes) {}
INLINE void prefetch_by_warp(global const void *from, int bytes) {}
INLINE uint read_clock(void) { return 0; }
