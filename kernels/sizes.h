// The constants that every program is built with.
//
// From the model, with every size padded to a multiple of 64 by zero weights,
// so that no kernel meets an odd one:
//   STREAM      the residual stream, of which WIDTH values are real
//   HEADS, HEAD attention heads, and the size of one
//   INNER       the MLP's hidden layer
//   LOGITS      the head's rows, of which VOCAB are real
//   CONTEXT, EPSILON, ACTIVATION
// From the back end:
//   PRECISION   of the blocks' matrices; TABLE_PRECISION of the embedding and the head
//   VENDOR      NVIDIA's compute capability, or 0 for plain OpenCL C
//   GROUP       work-items in a group

#define F16 0
#define F32 1
#define INT8 2

#define GELU_TANH 0
#define GELU_ERF 1
#define RELU 2
#define SILU 3

#define ATTENDED (HEADS * HEAD)
#define PAGE 16 // positions in a KV page

// The logit of a row that only pads the head. It is finite, so that 0 × it is 0.
#define ABSENT (-1e30f)

// Arguments such as a phase are constants at each call. Inlining makes each
// call a specialised copy, in which small arrays become registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ALIGNED __attribute__((aligned(64)))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))

#define CEIL(a, b) (((a) + (b)-1) / (b))

#define ITEM ((int)get_local_id(0))
#define LANE (ITEM & 31)
#define WARP (ITEM >> 5) // 32 consecutive items, whatever the device runs in step
#define WARPS (GROUP / 32)

// A group of one needs no barriers, and a CPU's compiler is far quicker without.
#if GROUP == 1
INLINE void meet(void) {}
INLINE void meet_globally(void) {}
#else
INLINE void meet(void) { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE void meet_globally(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }
#endif

INLINE float sum8(float8 v) {
  const float4 pairs = v.lo + v.hi;
  return (pairs.x + pairs.y) + (pairs.z + pairs.w);
}

INLINE float max8(float8 v) {
  const float4 pairs = fmax(v.lo, v.hi);
  return fmax(fmax(pairs.x, pairs.y), fmax(pairs.z, pairs.w));
}

INLINE int8 count_from(int first) { return first + (int8)(0, 1, 2, 3, 4, 5, 6, 7); }
