// The primitives of NVIDIA's Hopper (sm_90a): warpgroup MMA (wgmma), the tensor
// memory accelerator (TMA) and mbarriers. They have no portable twins, since the
// kernels that use them have whole twins in ops/gemm.h and ops/flash_attention.cl.
//
// The driver compiles OpenCL C for sm_90, where most of this does not assemble. So
// SM90A turns a line of PTX into a comment, and the host turns it back: see
// internal/backend/desc/ptx.go. Local memory is named by 32-bit addresses throughout.
#include "primitives/primitives.h"

#define SM90A(line) PTX_MARK line
#define PTX __asm__ volatile

#define WARPGROUP 128 // items that issue a wgmma together

// Declares all the group's local memory, once and early in a kernel. Only sm_90a allows more than 48 KiB this
// way.
//
// The driver also assembles the PTX before the host has edited it, which is of no use. There the kernel exits
// here, which leaves nothing to assemble. The edit turns that exit into a comment.
#define DECLARE_LOCAL(address, bytes)                                                           \
  PTX(SM90A("/*\n") "exit;\n" SM90A("*/ { .shared .align 1024 .b8 all[%1]; mov.u32 %0, all; }") \
      : "=r"(address)                                                                           \
      : "n"(bytes))

// One lane's value. The shuffle also tells the assembler that it is the same in all lanes.
INLINE int value_of_lane(int value, int lane) {
  PTX("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
  return value;
}
INLINE int warp_uniform(int value) { return value_of_lane(value, 0); }

// A warpgroup gives up registers, or takes those that another gave up.
#define LOWER_REGISTERS(count) PTX(SM90A("setmaxnreg.dec.sync.aligned.u32 %0;")::"n"(count))
#define RAISE_REGISTERS(count) PTX(SM90A("setmaxnreg.inc.sync.aligned.u32 %0;")::"n"(count))

// A named barrier among `items` items. Barrier 0 is sync_group's.
INLINE void named_sync(int id, int items) { PTX("bar.sync %0, %1;" ::"r"(id), "r"(items) : "memory"); }

// TMA and wgmma see memory through a proxy of their own. These order ordinary
// accesses with theirs.
INLINE void fence_local_proxy(void) { PTX("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void fence_global_proxy(void) { PTX("fence.proxy.async.global;" ::: "memory"); }

// An mbarrier completes a phase when `count` arrivals and all expected bytes have come.
INLINE void mbarrier_init(uint barrier, int count) {
  PTX("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

INLINE void mbarrier_arrive(uint barrier) {
  PTX("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void mbarrier_arrive_expecting(uint barrier, int bytes) {
  PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void mbarrier_wait(uint barrier, uint parity) {
  PTX("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; "
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// These say whether the phase is complete. The second may first sleep a while for it.
#define DEFINE_MBARRIER_POLL(name, instruction)                                               \
  INLINE bool name(uint barrier, uint parity) {                                               \
    int done;                                                                                 \
    PTX("{ .reg .pred done; mbarrier." instruction ".parity.shared::cta.b64 done, [%1], %2; " \
        "selp.b32 %0, 1, 0, done; }"                                                          \
        : "=r"(done)                                                                          \
        : "r"(barrier), "r"(parity)                                                           \
        : "memory");                                                                          \
    return done;                                                                              \
  }
DEFINE_MBARRIER_POLL(mbarrier_test, "test_wait")
DEFINE_MBARRIER_POLL(mbarrier_try_wait, "try_wait")

// The same without a branch. A lane that does not ask is told that the phase is complete.
INLINE bool mbarrier_try_wait_if(bool asks, uint barrier, uint parity) {
  int done = !asks;
  PTX("{ .reg .pred done; setp.ne.b32 done, %0, 0; @!done mbarrier.try_wait.parity.shared::cta.b64 done, "
      "[%1], %2; selp.b32 %0, 1, 0, done; }"
      : "+r"(done)
      : "r"(barrier), "r"(parity)
      : "memory");
  return done;
}

// Four 8 × 8 matrices of f16, spread over a warp as MMA fragments. Lane n gives the
// address of row n % 8 of matrix n / 8.
INLINE uint4 load_matrices(uint address) {
  uint x, y, z, w;
  PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
      : "r"(address)
      : "memory");
  return (uint4)(x, y, z, w);
}

INLINE void store_matrices(uint address, uint4 v) {
  PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y),
      "r"(v.z), "r"(v.w)
      : "memory");
}

INLINE uint4 load_local(uint address) {
  uint x, y, z, w;
  PTX("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
      : "r"(address)
      : "memory");
  return (uint4)(x, y, z, w);
}

INLINE void store_local(uint address, uint4 v) {
  PTX("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
      : "memory");
}

INLINE void store_local2(uint address, float2 v) {
  PTX("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(v.x), "f"(v.y) : "memory");
}

// Stores a word's two f16, so many bytes apart.
INLINE void store_local_halves(uint address, int apart, uint pair) {
  PTX("{ .reg .b16 x, y; mov.b32 {x, y}, %2; st.shared.b16 [%0], x; st.shared.b16 [%1], y; }" ::"r"(address),
      "r"(address + apart), "r"(pair)
      : "memory");
}

// This keeps the compiler from moving the work on its operands under a branch.
INLINE uint either(bool first, uint x, uint y) {
  __asm__("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.b32 %0, %0, %1, p; }"
          : "+r"(x)
          : "r"(y), "r"((int)first));
  return x;
}

// A store without a branch, which would keep the assembler from overlapping it with what follows.
INLINE void store_global_if(bool stores, global void *to, uint4 v) {
  PTX("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          (int)stores),
      "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

INLINE float one_if_greater(float x, float y) {
  __asm__("set.gt.f32.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// A tensor map tells TMA the shape of an array of f16, or of floats: matrices of `rows` × `columns`
// that are `stride` bytes apart. A copy moves a box of `box_rows` × 128 bytes. What lies
// outside the matrix is read as zeros, and is not written. In local memory a box has the swizzle that
// wgmma expects: the 16-byte pieces of row r are permuted by XOR with r % 8.
typedef struct {
  ulong opaque[16];
} TensorMap;

#define SET_FIELD(field, operands) "tensormap.replace.tile." field " [%0], " operands "; "
#define SET_FIELD32(field, operands) SET_FIELD(field ".shared::cta.b1024.b32", operands)
#define SET_FIELD64(field, operands) SET_FIELD(field ".shared::cta.b1024.b64", operands)

// One warp builds a map in 128 bytes of local memory at `draft`, and copies it to `map`. CUDA builds maps on
// the host, but OpenCL has no such call, and does not tell the host a buffer's address.
INLINE void write_tensor_map(global TensorMap *map, uint draft, global const void *array, bool floats,
                             int matrices, ulong stride, int rows, int columns, int box_rows) {
  if (LANE < 8)
    store_local(draft + 16 * LANE, 0);
  sync_warp();
  if (LANE == 0) {
    // clang-format off
    PTX(SM90A(SET_FIELD64("global_address", "%1")
              SET_FIELD32("rank", "2") // one less than the dimensions
              SET_FIELD32("elemtype", "6") // f16
              SET_FIELD32("swizzle_mode", "3") // 128 bytes
              SET_FIELD32("interleave_layout", "0") SET_FIELD32("fill_mode", "0")
              SET_FIELD32("global_dim", "0, %2") SET_FIELD32("global_dim", "1, %3") SET_FIELD32("global_dim", "2, %4")
              SET_FIELD64("global_stride", "0, %5") SET_FIELD64("global_stride", "1, %6")
              SET_FIELD32("box_dim", "0, %8") SET_FIELD32("box_dim", "1, %7") SET_FIELD32("box_dim", "2, 1")
              SET_FIELD32("element_stride", "0, 1") SET_FIELD32("element_stride", "1, 1")
              SET_FIELD32("element_stride", "2, 1"))
        ::"r"(draft), "l"(array), "r"(columns), "r"(rows), "r"(matrices), "l"((floats ? 4UL : 2UL) * columns),
          "l"(stride), "r"(box_rows), "r"(floats ? 32 : 64)
        : "memory");
    if (floats)
      PTX(SM90A(SET_FIELD32("elemtype", "7"))::"r"(draft) : "memory");
    // clang-format on
  }
  sync_warp();
  PTX(SM90A("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], "
            "[%1], 128;")::"l"(map),
      "r"(draft)
      : "memory");
}

// Comes before a group first uses a map that has been written.
INLINE void acquire_tensor_map(global const TensorMap *map) {
  PTX(SM90A("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;")::"l"(map) : "memory");
}

INLINE void prefetch_tensor_map(global const TensorMap *map) { PTX("prefetch.tensormap [%0];" ::"l"(map)); }

// Starts to copy a box to local memory. Its bytes count towards the mbarrier. A whole warp
// calls this with the same arguments, since one lane's call would cost several times as much.
INLINE void copy_box(uint to, global const TensorMap *map, int matrix, int row, int column, uint barrier) {
  PTX("{ .reg .pred one; elect.sync _|one, -1; @one "
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
      "[%5]; }" ::"r"(to),
      "l"(map), "r"(column), "r"(row), "r"(matrix), "r"(barrier)
      : "memory");
}

// A cache policy that makes the L2 cache evict such lines first, and so keep what is used again.
INLINE ulong evict_first(void) {
  ulong policy;
  __asm__("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// Starts to copy consecutive bytes, a multiple of 16, which the L2 cache should not keep.
INLINE void copy_bytes_once(uint to, global const void *from, int bytes, uint barrier) {
  PTX("{ .reg .pred one; elect.sync _|one, -1; @one "
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4; }" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "l"(evict_first())
      : "memory");
}

// These start to copy a box from local to global memory, or to add it to what is there.
// WAIT_BOXES(".read", n) waits until at most n of the item's boxes are still being read, and
// WAIT_BOXES("", n) until at most n are unwritten.
INLINE void store_box(global const TensorMap *map, int row, int column, uint from) {
  PTX("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; "
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(column), "r"(row), "r"(0), "r"(from)
      : "memory");
}

INLINE void add_box(global const TensorMap *map, int row, int column, uint from) {
  PTX("cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [%0, {%1, %2, %3}], [%4]; "
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(column), "r"(row), "r"(0), "r"(from)
      : "memory");
}

#define WAIT_BOXES(what, n) PTX("cp.async.bulk.wait_group" what " %0;" ::"n"(n) : "memory")

// wgmma multiplies 64 rows by n columns over a depth of 16, and runs on after it is
// issued. Warp w of the warpgroup holds the sums of the rows from 16 × w, n / 2 floats in
// each lane. With row = LANE / 4 and column = 8 × j + LANE % 4 × 2, the pair at 4 × j is
// at (row, column), and the next pair at (row + 8, column).

// wgmma's descriptor of a matrix in local memory: swizzled rows of 128 bytes, in groups of 8 rows that are
// 1,024 bytes apart.
INLINE ulong matrix_descriptor(uint address) {
  return upsample(1u << 30 | 1024 / 16, 1u << 16 | address >> 4);
}
INLINE ulong advance_descriptor(ulong descriptor, uint bytes) {
  return upsample((uint)(descriptor >> 32), (uint)descriptor + bytes / 16);
}

// wgmma_begin comes after the registers of the next wgmmas were last written.
// wgmma_commit ends a batch, and WGMMA_WAIT(n) waits until at most n batches are unfinished.
INLINE void wgmma_begin(void) { PTX(SM90A("wgmma.fence.sync.aligned;")::: "memory"); }
INLINE void wgmma_commit(void) { PTX(SM90A("wgmma.commit_group.sync.aligned;")::: "memory"); }
#define WGMMA_WAIT(n) PTX(SM90A("wgmma.wait_group.sync.aligned %0;")::"n"(n) : "memory")

// The compiler does not know that wgmma uses its registers late. This keeps it from
// moving their reads and writes across a wgmma_begin or a WGMMA_WAIT.
#define PIN(values, count)                       \
  UNROLL                                         \
  for (int pinned = 0; pinned < count; pinned++) \
  PTX("" : "+f"((values)[pinned])::"memory")

// The sums of n columns as PTX names them, and as operands.
// clang-format off
#define REGISTERS_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_64 REGISTERS_32 ", " "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_96 REGISTERS_64 ", " "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define REGISTERS_128 REGISTERS_96 ", " "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_160 REGISTERS_128 ", " "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define REGISTERS_192 REGISTERS_160 ", " "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_224 REGISTERS_192 ", " "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define REGISTERS_256 REGISTERS_224 ", " "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR_SUMS(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN_SUMS(d, i) FOUR_SUMS(d, i), FOUR_SUMS(d, i + 4), FOUR_SUMS(d, i + 8), FOUR_SUMS(d, i + 12)
#define SUMS_32(d) SIXTEEN_SUMS(d, 0)
#define SUMS_64(d) SUMS_32(d), SIXTEEN_SUMS(d, 16)
#define SUMS_96(d) SUMS_64(d), SIXTEEN_SUMS(d, 32)
#define SUMS_128(d) SUMS_96(d), SIXTEEN_SUMS(d, 48)
#define SUMS_160(d) SUMS_128(d), SIXTEEN_SUMS(d, 64)
#define SUMS_192(d) SUMS_160(d), SIXTEEN_SUMS(d, 80)
#define SUMS_224(d) SUMS_192(d), SIXTEEN_SUMS(d, 96)
#define SUMS_256(d) SUMS_224(d), SIXTEEN_SUMS(d, 112)
// clang-format on

#define WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" REGISTERS_##n "}, "

#define WGMMA_LOCAL(columns, operands) \
  if (n == columns)                    \
    PTX(SM90A(WGMMA(columns) operands ", 1, 1, 1, 0, 0;") : SUMS_##columns(sums) : "l"(a), "l"(b));

// sums += a × bᵀ, with both in local memory as [row][depth]. n is a constant multiple of 32.
INLINE void wgmma(float *sums, int n, ulong a, ulong b) {
  // clang-format off
  WGMMA_LOCAL(32, "%16, %17")
  WGMMA_LOCAL(64, "%32, %33")
  WGMMA_LOCAL(96, "%48, %49")
  WGMMA_LOCAL(128, "%64, %65")
  WGMMA_LOCAL(160, "%80, %81")
  WGMMA_LOCAL(192, "%96, %97")
  WGMMA_LOCAL(224, "%112, %113")
  WGMMA_LOCAL(256, "%128, %129")
  // clang-format on
}

#define WGMMA_REGISTERS(columns, operands, add_and_transpose)   \
  PTX(SM90A(WGMMA(columns) operands ", " add_and_transpose ";") \
      : SUMS_##columns(sums)                                    \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
#define AFTER_64 "{%32, %33, %34, %35}, %36"
#define AFTER_128 "{%64, %65, %66, %67}, %68"

// sums = a × bᵀ, or += if `add`, with a fragment of a in registers. n is 64 or 128.
INLINE void wgmma_registers(float *sums, int n, uint4 a, ulong b, bool add) {
  if (n == 64 && add)
    WGMMA_REGISTERS(64, AFTER_64, "1, 1, 1, 0");
  else if (n == 64)
    WGMMA_REGISTERS(64, AFTER_64, "0, 1, 1, 0");
  else if (add)
    WGMMA_REGISTERS(128, AFTER_128, "1, 1, 1, 0");
  else
    WGMMA_REGISTERS(128, AFTER_128, "0, 1, 1, 0");
}

// sums += a × b, with b in local memory as [depth][64 columns].
INLINE void wgmma_transposed(float *sums, uint4 a, ulong b) { WGMMA_REGISTERS(64, AFTER_64, "1, 1, 1, 1"); }
