// The four products of a coil. Attention runs between the first two.
//
// The program starts with one of product_*.h, which says how the work is
// divided. That is also who normalises: product_vector.h reads the residual
// stream, and the others read what the kernel `norm` left in `normed`.

// queries, keys, values = norm(residual) × weights + bias
KERNEL void coil_qkv(global const Plan *restrict plan, global float *residual, global const float *gain,
                     global const float *shift, global const Operand *normed, global const uchar *weights,
                     global const float *bias, global Operand *queries, global Cached *kv, int layer) {
  local Shared shared;
  const Product p = {plan,  plan->row_count,    normed,        weights,
                     bias,  .outputs = queries, .sums = residual, .kv = kv + (size_t)layer * PAGE_VALUES,
                     .gain = gain, .shift = shift};
  product(&p, QKV, &shared);
}

// residual += attended × weights + bias
KERNEL void coil_projection(global const Plan *plan, global const Operand *attended,
                            global const uchar *weights, global const float *bias, global float *residual) {
  local Shared shared;
  const Product p = {plan, plan->row_count, attended, weights, bias, .sums = residual};
  product(&p, PROJECTION, &shared);
}

// hidden = activate(norm(residual) × weights + bias)
KERNEL void coil_up(global const Plan *plan, global float *residual, global const float *gain,
                    global const float *shift, global const Operand *normed, global const uchar *weights,
                    global const float *bias, global Operand *hidden) {
  local Shared shared;
  const Product p = {plan, plan->row_count, normed, weights, bias, hidden, residual, .gain = gain, .shift = shift};
  product(&p, UP, &shared);
}

// residual += hidden × weights + bias
KERNEL void coil_down(global const Plan *plan, global const Operand *hidden, global const uchar *weights,
                      global const float *bias, global float *residual) {
  local Shared shared;
  const Product p = {plan, plan->row_count, hidden, weights, bias, .sums = residual};
  product(&p, DOWN, &shared);
}
