// The model's matrix products, apart from how the work is divided: their
// shapes, what their sums start from and where they go.
//
// Each is [rows][depth] inputs times [columns][depth] weights. The files
// product_*.h divide the work; all of them hand over 8 columns at a time.
#include "kv.h"
#include "summary.h"

#define QKV 0        // queries, and keys and values into the cache
#define PROJECTION 1 // attention's output into the residual stream
#define UP 2         // the MLP's hidden layer
#define DOWN 3       // the MLP's output into the residual stream
#define LOGIT 4      // all logits of each pick
#define TARGET 5     // the logit of each pick's target, rounded just as SCORE will
#define SCORE 6      // a summary of each segment of each pick's logits

typedef struct {
  global const Plan *plan;
  int rows;
  global const Operand *inputs;
  global const uchar *weights;
  global const float *bias;
  global Operand *outputs;          // QKV and UP
  global float *sums;               // the residual stream, the logits, or the targets' logits
  global Cached *kv;                // QKV
  global const float *gain, *shift; // QKV and UP, for a product that normalises `sums` itself
  global const Pick *picks;         // TARGET and SCORE
  global Summary *summaries;        // SCORE
} Product;

INLINE int depth_of(int phase) { return phase == PROJECTION ? ATTENDED : phase == DOWN ? INNER : STREAM; }

INLINE int columns_of(int phase) {
  return phase == QKV ? 3 * ATTENDED : phase == UP ? INNER : phase >= LOGIT ? LOGITS : STREAM;
}

INLINE int precision_of(int phase) { return phase >= LOGIT ? TABLE_PRECISION : PRECISION; }
INLINE int pitch_of(int phase) { return row_bytes(precision_of(phase), depth_of(phase)); }
INLINE bool joins_stream(int phase) { return phase == PROJECTION || phase == DOWN; }

// Neighbouring groups share the larger operand, so that it is read from memory
// once: the inputs in a coil, and the weights in the head.
INLINE int row_group(int phase) { return get_group_id(phase >= LOGIT ? 0 : 1); }
INLINE int column_group(int phase) { return get_group_id(phase >= LOGIT ? 1 : 0); }

// TARGET has a column for each row, and only its diagonal is kept.
INLINE global const uchar *column_weights(const Product *p, int phase, int column) {
  if (phase == TARGET)
    column = p->picks[min(column, p->rows - 1)].target;
  return p->weights + (size_t)column * pitch_of(phase);
}

INLINE bool off_diagonal(int row, int rows, int column, int columns) {
  return row >= column + columns || column >= row + rows;
}

// The tanh form of GELU is x × sigmoid(2u). The clamp keeps exp finite.
INLINE float activate(float x) {
#if ACTIVATION == GELU_ERF
  return 0.5f * x * (1 + erf(x * M_SQRT1_2_F));
#elif ACTIVATION == RELU
  return x < 0 ? 0 : x;
#else
  const float gate = ACTIVATION == SILU ? x : x * (1.5957691216f + 0.0713548163f * x * x);
  return native_divide(x, 1 + native_exp(fmin(-gate, 80.0f)));
#endif
}

INLINE float2 activate2(float2 v) { return (float2)(activate(v.x), activate(v.y)); }

INLINE float8 mask_logits(float8 logits, int first) {
  return first + 8 <= VOCAB ? logits : select(logits, (float8)ABSENT, count_from(first) >= VOCAB);
}

// What the sums of 8 columns start from.
INLINE float8 begin8(const Product *p, int phase, int row, int column) {
  if (phase >= LOGIT)
    return 0;
  const float8 bias = *(global const float8 *)(p->bias + column);
  return joins_stream(phase) ? bias + *(global const float8 *)(p->sums + row * STREAM + column) : bias;
}

// Delivers the finished sums of 8 columns, for every phase but SCORE.
INLINE void emit8(const Product *p, int phase, int row, int column, float8 sums) {
  if (joins_stream(phase)) {
    *(global float8 *)(p->sums + row * STREAM + column) = sums;
  } else if (phase == UP) {
    write8(p->outputs + row * INNER + column,
           (float8)(activate2(sums.s01), activate2(sums.s23), activate2(sums.s45), activate2(sums.s67)));
  } else if (phase == LOGIT) {
    *(global float8 *)(p->sums + (size_t)row * LOGITS + column) = mask_logits(sums, column);
  } else if (phase == TARGET) {
    if (!off_diagonal(row, 1, column, 8))
      p->sums[row] = shuffle(sums, (uint2)(row - column)).x;
  } else if (column < ATTENDED) {
    write8(p->outputs + row * ATTENDED + column, sums);
  } else {
    global const Row *r = plan_rows(p->plan) + row;
    *(global Cached8 *)(p->kv + kv_column_at(r->page, r->position, column)) = to_cached(sums);
  }
}
