// The four products of a coil. Attention runs between the first two.
//
// The program starts with one of product_*.h, which says how the work is divided
// and who normalises. product_vector.h does so itself, and needs neither
// `normed` nor the number of rows. The others read what the kernel `norm` left in
// `normed`. An argument that a shape does not need is null.

INLINE int rows_of(global const Plan *plan) { return TILE_ROWS > 1 ? plan->row_count : 0; }

// queries, keys, values = norm(residual) × weights + bias
KERNEL void coil_qkv(global const Plan *restrict plan, global float *residual, global const float *gain,
                     global const float *shift, global const Operand *normed, global const uchar *weights,
                     global const float *bias, global Operand *queries, global Cached *kv, int layer) {
  local Shared shared;
  const Product p = {.plan = plan,
                     .rows = rows_of(plan),
                     .inputs = normed,
                     .weights = weights,
                     .bias = bias,
                     .outputs = queries,
                     .sums = residual,
                     .kv = kv + (size_t)layer * PAGE_VALUES,
                     .gain = gain,
                     .shift = shift};
  product(&p, QKV, &shared);
}

// residual += attended × weights + bias
KERNEL void coil_projection(global const Plan *plan, global const Operand *attended,
                            global const uchar *weights, global const float *bias, global float *residual) {
  local Shared shared;
  const Product p = {
      .rows = rows_of(plan), .inputs = attended, .weights = weights, .bias = bias, .sums = residual};
  product(&p, PROJECTION, &shared);
}

// hidden = activate(norm(residual) × weights + bias)
KERNEL void coil_up(global const Plan *plan, global float *residual, global const float *gain,
                    global const float *shift, global const Operand *normed, global const uchar *weights,
                    global const float *bias, global Operand *hidden) {
  local Shared shared;
  const Product p = {.rows = rows_of(plan),
                     .inputs = normed,
                     .weights = weights,
                     .bias = bias,
                     .outputs = hidden,
                     .sums = residual,
                     .gain = gain,
                     .shift = shift};
  product(&p, UP, &shared);
}

// residual += hidden × weights + bias
KERNEL void coil_down(global const Plan *plan, global const Operand *hidden, global const uchar *weights,
                      global const float *bias, global float *residual) {
  local Shared shared;
  const Product p = {
      .rows = rows_of(plan), .inputs = hidden, .weights = weights, .bias = bias, .sums = residual};
  product(&p, DOWN, &shared);
}
