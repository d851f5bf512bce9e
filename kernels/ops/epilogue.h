// The epilogues: what a matmul does with its sums, so that no further kernel has to.
//
//   QKV          bias; keys and values go to the KV cache
//   PROJECTION   bias, residual
//   UP           bias, activation
//   DOWN         bias, residual
//   LM_HEAD      the logits of the vocabulary's padding are masked
//
// Bias and residual are what the sums start from. The rest is `epilogue2`, which
// every GEMM, GEMV and megakernel calls.
#include "ops/matmul.h"

INLINE bool adds_residual(int op) { return op == PROJECTION || op == DOWN; }
INLINE bool masks_padding(int op) { return op == LM_HEAD || op == LOGIT_STATS; }
INLINE bool writes_kv(int op, int column) { return op == QKV && column >= ATTENTION_WIDTH; }

// The tanh form of GELU is x × sigmoid(2u).
INLINE float activate(float x) {
#if ACTIVATION == GELU_ERF
  return 0.5f * x * (1 + erf(x * M_SQRT1_2_F));
#elif ACTIVATION == RELU
  return x < 0 ? 0 : x;
#else
  return times_sigmoid(x, ACTIVATION == SILU ? 0.5f * x : x * (0.7978845608f + 0.03567740815f * x * x));
#endif
}

// Turns the finished sums of two neighbouring columns into results.
INLINE float2 epilogue2(int op, int column, float2 sums) {
  if (op == UP)
    return (float2)(activate(sums.x), activate(sums.y));
  if (masks_padding(op))
    return select(sums, (float2)MASKED, column + (int2)(0, 1) >= VOCAB);
  return sums;
}

INLINE float8 epilogue8(int op, int column, float8 sums) {
  if (masks_padding(op) && column + 8 <= VOCAB)
    return sums;
  return (float8)(epilogue2(op, column, sums.s01), epilogue2(op, column + 2, sums.s23),
                  epilogue2(op, column + 4, sums.s45), epilogue2(op, column + 6, sums.s67));
}

// Defines initial_sums2 and initial_sums8: what the sums of so many columns start from.
#define DEFINE_INITIAL_SUMS(n)                                                                               \
  INLINE float##n initial_sums##n(const Matmul *p, int op, int row, int column) {                            \
    if (!has_tensor(op, BIAS))                                                                               \
      return 0;                                                                                              \
    const float##n bias = *(global const float##n *)(p->bias + column);                                      \
    return adds_residual(op) ? bias + *(global const float##n *)(p->residual + row * WIDTH + column) : bias; \
  }
DEFINE_INITIAL_SUMS(2)
DEFINE_INITIAL_SUMS(8)

// Where a query goes, or a value of the MLP's intermediate values.
INLINE global Operand *output_at(const Matmul *p, int op, int row, int column) {
  return p->outputs + row * (op == UP ? INNER : ATTENTION_WIDTH) + column;
}

// Applies the epilogue to 8 columns and stores them, for every op but LOGIT_STATS.
INLINE void store_results8(const Matmul *p, int op, int row, int column, float8 sums) {
  const float8 results = epilogue8(op, column, sums);
  if (adds_residual(op)) {
    *(global float8 *)(p->residual + row * WIDTH + column) = results;
  } else if (op == LM_HEAD) {
    *(global float8 *)(p->logits + (size_t)row * LOGITS + column) = results;
  } else if (op == TARGET_LOGITS) {
    if (!off_diagonal(row, 1, column, 8))
      p->target_logits[row] = shuffle(results, (uint2)(row - column)).x;
  } else if (writes_kv(op, column)) {
    global const Row *r = plan_rows(p->plan) + row;
    *(global Cached8 *)(p->kv + kv_column_at(r->page, r->position, column)) = to_cached(results);
  } else {
    write8(output_at(p, op, row, column), results);
  }
}
