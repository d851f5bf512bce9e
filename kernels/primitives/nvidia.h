// The primitives in PTX, for compute capability 8.0 and up. See primitives.h.

typedef ushort Operand;

#define fast_exp native_exp
#define fast_log native_log
#define fast_recip native_recip

// native_exp2 spends further instructions on denormal results.
#define OVERLOADED INLINE __attribute__((overloadable))
OVERLOADED float fast_exp2(float x) {
  __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
OVERLOADED float2 fast_exp2(float2 x) { return (float2)(fast_exp2(x.lo), fast_exp2(x.hi)); }
OVERLOADED float4 fast_exp2(float4 x) { return (float4)(fast_exp2(x.lo), fast_exp2(x.hi)); }
OVERLOADED float8 fast_exp2(float8 x) { return (float8)(fast_exp2(x.lo), fast_exp2(x.hi)); }

typedef struct {
  float2 sums[32];
  ulong maxima[32];
} Scratch;

INLINE uint shuffle_xor_bits(uint value, int mask) {
  uint other;
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(mask));
  return other;
}

INLINE float shuffle_xor(float value, int mask) { return as_float(shuffle_xor_bits(as_uint(value), mask)); }

INLINE float4 lanes_sum(float4 v, int lanes, local Scratch *scratch) {
  UNROLL
  for (int mask = 1; mask < 32; mask *= 2) {
    if (mask < lanes)
      v += (float4)(shuffle_xor(v.x, mask), shuffle_xor(v.y, mask), shuffle_xor(v.z, mask),
                    shuffle_xor(v.w, mask));
  }
  return v;
}

INLINE float2 lanes_max(float2 v, int lanes, local Scratch *scratch) {
  UNROLL
  for (int mask = 1; mask < 32; mask *= 2) {
    if (mask < lanes)
      v = fmax(v, (float2)(shuffle_xor(v.x, mask), shuffle_xor(v.y, mask)));
  }
  return v;
}

INLINE float2 lanes_sum2(float2 v, int lanes) {
  UNROLL
  for (int mask = 1; mask < 32; mask *= 2) {
    if (mask < lanes)
      v += (float2)(shuffle_xor(v.x, mask), shuffle_xor(v.y, mask));
  }
  return v;
}

INLINE float2 group_sum(float2 v, local Scratch *scratch) {
  v = lanes_sum2(v, 32);
  if (LANE == 0)
    scratch->sums[WARP] = v;
  sync_group();
  float2 sums[4] = {0, 0, 0, 0}; // four short chains of additions in place of a long one
  UNROLL
  for (int warp = 0; warp < WARPS; warp++) {
    sums[warp % 4] = warp < 4 ? scratch->sums[warp] : sums[warp % 4] + scratch->sums[warp];
  }
  sync_group();
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE ulong warp_max(ulong v) {
  uint high, low;
  __asm__ volatile("redux.sync.max.u32 %0, %1, -1;" : "=r"(high) : "r"((uint)(v >> 32)));
  __asm__ volatile("redux.sync.max.u32 %0, %1, -1;" : "=r"(low) : "r"(v >> 32 == high ? (uint)v : 0u));
  return upsample(high, low);
}

INLINE ulong group_max(ulong v, local Scratch *scratch) {
  v = warp_max(v);
  if (LANE == 0)
    scratch->maxima[WARP] = v;
  sync_group();
  v = warp_max(LANE < WARPS ? scratch->maxima[LANE] : 0);
  sync_group();
  return v;
}

INLINE float2 cos_sin_pi(float x) {
  float cosine, sine;
  __asm__("cos.approx.ftz.f32 %0, %2; sin.approx.ftz.f32 %1, %2;"
          : "=&f"(cosine), "=f"(sine)
          : "f"(x * M_PI_F));
  return (float2)(cosine, sine);
}

// sigmoid(2u) = (1 + tanh u) / 2, which takes one special function in place of two.
INLINE float times_sigmoid(float x, float u) {
  __asm__("tanh.approx.f32 %0, %0;" : "+f"(u));
  return fma(0.5f * x, u, 0.5f * x);
}

INLINE uint pack(float2 v) {
  uint word;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(v.x), "f"(v.y));
  return word;
}

INLINE float2 unpack(uint word) {
  float x, y;
  __asm__("{ .reg .f16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }"
          : "=f"(x), "=f"(y)
          : "r"(word));
  return (float2)(x, y);
}

INLINE uint4 narrow8(float8 v) { return (uint4)(pack(v.s01), pack(v.s23), pack(v.s45), pack(v.s67)); }
INLINE float8 widen8(uint4 w) { return (float8)(unpack(w.x), unpack(w.y), unpack(w.z), unpack(w.w)); }

INLINE float8 read8(global const Operand *from) { return widen8(*(global const uint4 *)from); }
INLINE void write8(global Operand *to, float8 v) { *(global uint4 *)to = narrow8(v); }
INLINE void write2(global Operand *to, float2 v) { *(global uint *)to = pack(v); }
INLINE void put_halves8(local Operand *to, uint4 halves) { *(local uint4 *)to = halves; }
INLINE void put2(local Operand *to, float2 v) { *(local uint *)to = pack(v); }

INLINE uint local_address(local const Operand *p) { return (uint)(size_t)p; }

INLINE void copy_halves_async8(local Operand *to, global const void *from) {
  __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(local_address(to)), "l"(from)
                   : "memory");
}
INLINE void copy_async8(local Operand *to, global const Operand *from) { copy_halves_async8(to, from); }
INLINE void commit_copies(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }
#define WAIT_COPIES(n) __asm__ volatile("cp.async.wait_group %0;" ::"n"(n) : "memory")

#define MMA_DEPTH 16
typedef uint4 FragmentA;
typedef uint4 FragmentB;

#define LOAD_MATRICES(form, address)                                                          \
  uint x, y, z, w;                                                                            \
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)                                       \
                   : "r"(local_address(address))                                              \
                   : "memory");                                                               \
  return (uint4)(x, y, z, w)

INLINE FragmentA load_a(local const Operand *tile, int pitch) {
  LOAD_MATRICES("", tile + (LANE & 15) * pitch + (LANE >> 4) * 8);
}
INLINE FragmentB load_b(local const Operand *tile, int pitch) {
  LOAD_MATRICES("", tile + ((LANE & 7) + (LANE >> 4) * 8) * pitch + (LANE & 8));
}
INLINE FragmentB load_b_transposed(local const Operand *tile, int pitch) {
  LOAD_MATRICES(".trans", tile + (LANE & 15) * pitch + (LANE >> 4) * 8);
}

INLINE float4 mma(float4 sums, uint4 a, uint2 b) {
  float x = sums.x, y = sums.y, z = sums.z, w = sums.w;
  __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
                   : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}

INLINE float8 mma_16x16(float8 sums, FragmentA rows, FragmentB columns) {
  return (float8)(mma(sums.lo, rows, columns.lo), mma(sums.hi, rows, columns.hi));
}

INLINE float4 mma_16x8(float4 sums, uint4 rows, uint2 columns, local Scratch *scratch) {
  return mma(sums, rows, columns);
}

INLINE float lane_value(float value, int lane, local Scratch *scratch) {
  __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(lane));
  return value;
}

INLINE float other_lane_value(float value, int mask, local Scratch *scratch) {
  return shuffle_xor(value, mask);
}

INLINE bool warp_any(bool wanted, local Scratch *scratch) {
  int any = wanted;
  __asm__ volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; vote.sync.any.pred p, p, -1; selp.b32 %0, 1, 0, p; }"
      : "+r"(any));
  return any;
}

INLINE bool any_polling(bool wanted) { return warp_any(wanted, 0); }

INLINE uint opaque(uint x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}

INLINE global void *opaque_pointer(global const void *p) {
  __asm__ volatile("" : "+l"(p));
  return (global void *)p;
}

INLINE uint permute_bytes(uint x, uint y, uint which) {
  __asm__("prmt.b32 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(which));
  return x;
}
INLINE uint low_halves(uint x, uint y) { return permute_bytes(x, y, 0x5410); }
INLINE uint high_halves(uint x, uint y) { return permute_bytes(x, y, 0x7632); }

INLINE uint4 load_once(global const void *from) {
  uint x, y, z, w;
  __asm__ volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                   : "l"(from)
                   : "memory");
  return (uint4)(x, y, z, w);
}

// The compiler would take two instructions where both the mask and the bits are constants.
INLINE uint and_or(uint x, uint mask, uint bits) {
  __asm__("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

// It is volatile so that the compiler does not move a dequantisation from before a wait to after it.
INLINE uint scale_halves(uint pair, uint scale) {
  __asm__ volatile("{ .reg .b16 x, y; .reg .b32 xx, yy; mov.b32 {x, y}, %1; mov.b32 xx, {x, x}; "
                   "mov.b32 yy, {y, y}; fma.rn.f16x2 %0, %0, xx, yy; }"
                   : "+r"(pair)
                   : "r"(scale));
  return pair;
}

INLINE void sync_warp(void) { __asm__ volatile("bar.warp.sync -1;" ::: "memory"); }

INLINE void store_relaxed(global uint *to, uint word) {
  __asm__ volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

INLINE void store_relaxed2(global uint *to, uint2 v) {
  __asm__ volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(v.x), "r"(v.y) : "memory");
}

INLINE void store_relaxed4(global uint *to, uint4 v) {
  __asm__ volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y),
                   "r"(v.z), "r"(v.w)
                   : "memory");
}

INLINE uint2 load_relaxed2(global const uint *from) {
  uint x, y;
  __asm__ volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(from) : "memory");
  return (uint2)(x, y);
}

INLINE uint4 load_relaxed4(global const uint *from) {
  uint x, y, z, w;
  __asm__ volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                   : "l"(from)
                   : "memory");
  return (uint4)(x, y, z, w);
}

INLINE void fence(void) { __asm__ volatile("fence.acq_rel.gpu;" ::: "memory"); }

INLINE void arrive(global uint *count) {
  __asm__ volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(count) : "memory");
}

INLINE uint arrivals(global uint *count) {
  uint value;
  __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(count) : "memory");
  return value;
}

INLINE void prefetch_line(global const void *line) {
  __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

INLINE void prefetch_l1(global const void *line) { __asm__ volatile("prefetch.global.L1 [%0];" ::"l"(line)); }

INLINE void prefetch_bytes(global const uchar *from, int bytes) {
#if COMPUTE_CAPABILITY >= 90
  if (ITEM == GROUP_SIZE - 1 && bytes > 0)
    __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#else
  for (int at = ITEM * 128; at < bytes; at += GROUP_SIZE * 128)
    prefetch_line(from + at);
#endif
}

INLINE void prefetch_by_warp(global const void *from, int bytes) {
#if COMPUTE_CAPABILITY >= 90
  if (LANE == 0)
    __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#else
  for (int at = LANE * 128; at < bytes; at += 32 * 128)
    prefetch_line((global const uchar *)from + at);
#endif
}

INLINE uint read_clock(void) {
  uint now;
  __asm__ volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}
