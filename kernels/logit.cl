// The head's products, for `count` picks from `first` on. `normed` has a row for
// each pick. The program starts with one of product_*.h.

// logits = normed × head
KERNEL void logit(int first, int count, global const Operand *normed, global const uchar *head,
                  global float *logits) {
  local Shared shared;
  const Product p = {.rows = count, .inputs = normed + first * STREAM, .weights = head, .sums = logits};
  product(&p, LOGIT, &shared);
}

#ifdef SEGMENT // the number of logits in a summary: the columns of one warp or item
// target_logits[pick] = normed[pick] · head[its target]
KERNEL void score_targets(int first, int count, global const Plan *plan, global const Operand *normed,
                          global const uchar *head, global float *target_logits) {
  local Shared shared;
  const Product p = {
      plan, count, normed + first * STREAM, head, .sums = target_logits, .picks = plan_picks(plan) + first};
  product(&p, TARGET, &shared);
}

// summaries[pick][segment] = what scoring needs of SEGMENT logits, which are never stored
KERNEL void score_segments(int first, int count, global const Plan *restrict plan,
                           global const Operand *normed, global const uchar *head,
                           global float *restrict target_logits, global Summary *restrict summaries) {
  local Shared shared;
  const Product p = {.rows = count,
                     .inputs = normed + first * STREAM,
                     .weights = head,
                     .sums = target_logits,
                     .picks = plan_picks(plan) + first,
                     .summaries = summaries};
  product(&p, SCORE, &shared);
}
#endif
