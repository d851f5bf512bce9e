// The sampler: one group answers one pick from its row of LOGITS logits. Sampling takes the steps
// of backend.Sampler: penalties, mask, temperature, top-k, top-p, min-p, and a Gumbel-max draw.
//
// A slot's only state is its history and its held logits, and writing those again changes
// nothing. So a cycle that has to be run twice needs no repair.
#include "ops/top_k.h"

#define IN_PROMPT 0x40000000 // a flag in a token's count: it occurs in the prompt

// What select keeps for all slots.
typedef struct {
  global int *history;        // [slot][CONTEXT + 1]
  global const float *biases; // [slot][LOGITS], −∞ for a token that is not allowed
  global float *adjusted;     // [slot][2][LOGITS]: room to work in, and the held logits
} Slots;

INLINE global float *adjusted_row(Slots slots, int slot) {
  return slots.adjusted + (size_t)slot * 2 * LOGITS;
}
INLINE global float *held_row(Slots slots, int slot) { return adjusted_row(slots, slot) + LOGITS; }

INLINE bool penalises(global const Sampler *sampler) {
  return sampler->repetition != 0 || sampler->presence != 0 || sampler->frequency != 0;
}

INLINE bool adjusts(global const Sampler *sampler) {
  return sampler->sampled < VOCAB || sampler->biased || penalises(sampler);
}

INLINE global int *next_in_history(global const Sampler *sampler, Slots slots) {
  return slots.history + history_at(sampler->slot, sampler->position + 1);
}

// Which of a vec's ids are in a mask.
INLINE int8 in_mask8(global const int *mask, int vec) {
  return ((int8)(mask[vec / 4] >> vec % 4 * 8) & (int8)(1, 2, 4, 8, 16, 32, 64, 128)) != 0;
}

// Counts how often the slot has sampled each id, and marks those of its prompt.
INLINE void count_history(global int *counts, global const Sampler *sampler, Slots slots) {
  for (int vec = ITEM; vec < LOGITS / 8; vec += GROUP_SIZE)
    ((global int8 *)counts)[vec] = 0;
  sync_group_global();
  for (int at = ITEM; at <= sampler->position; at += GROUP_SIZE) {
    global int *count = counts + slots.history[history_at(sampler->slot, at)];
    if (at < sampler->prompt_length)
      atomic_or(count, IN_PROMPT);
    else
      atomic_inc(count);
  }
  sync_group_global();
}

INLINE float8 penalise8(float8 logits, int8 counts, const Sampler *settings) {
  const int8 sampled = counts & ~IN_PROMPT;
  if (settings->repetition != 0)
    logits = select(logits, select(logits * settings->repetition, logits / settings->repetition, logits > 0),
                    counts != 0);
  return select(logits, logits - (settings->presence + convert_float8(sampled) * settings->frequency),
                sampled != 0);
}

// Applies penalties and biases, and drops the ids that may not be sampled. `mask` may be null.
INLINE void adjust(global float *adjusted, global const float *logits, global const Sampler *sampler,
                   global const int *mask, Slots slots) {
  global int8 *counts = (global int8 *)adjusted; // each count is overwritten by its token's logit
  const bool penalised = penalises(sampler);
  if (penalised)
    count_history((global int *)counts, sampler, slots);
  const Sampler settings = *sampler;
  global const float8 *biases = (global const float8 *)(slots.biases + (size_t)settings.slot * LOGITS);
  for (int vec = ITEM; vec < LOGITS / 8; vec += GROUP_SIZE) {
    float8 x = ((global const float8 *)logits)[vec], bias = 0;
    int8 allowed = count_from(vec * 8) < settings.sampled;
    if (mask)
      allowed &= in_mask8(mask, vec);
    if (settings.biased)
      bias = biases[vec];
    if (penalised)
      x = penalise8(x, counts[vec], &settings);
    allowed &= bias != -INFINITY;
    counts[vec] = as_int8(select((float8)-INFINITY, clamp(x + bias, -1e38f, 1e38f), allowed));
  }
  sync_group_global();
}

INLINE uint mix32(uint x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

#define MAX_NOISE 17 // above −log(−log(1 − 2⁻²⁴))

INLINE float gumbel_noise(uint2 key, int id) {
  const uint bits = mix32(mix32(id ^ key.x) + key.y);
  return -log(-log((bits >> 8 | 1) * 0x1p-24f));
}

INLINE float log_weight(ulong key, ulong best, float inverse_temperature) {
  return (key_logit(key) - key_logit(best)) * inverse_temperature;
}

INLINE float total_weight(const TopK *top_k, ulong best, float inverse_temperature, local Scratch *scratch) {
  float sum_exp = 0;
  for (int i = ITEM; i < candidates(top_k); i += GROUP_SIZE) {
    const ulong key = candidate(top_k, i);
    if (key >= top_k->threshold && key_logit(key) != -INFINITY)
      sum_exp += exp(log_weight(key, best, inverse_temperature));
  }
  return group_sum((float2)(sum_exp, 0), scratch).x;
}

// Gumbel-max: a weighted draw among the top k that pass min-p, as the argmax of log-weight plus noise.
INLINE ulong gumbel_winner(const TopK *top_k, ulong best, float inverse_temperature,
                           global const Sampler *sampler, local Scratch *scratch) {
  const uint2 noise_key = (uint2)(sampler->key_low, sampler->key_high);
  const float min_p = sampler->min_p;
  ulong winner = key_of(gumbel_noise(noise_key, key_id(best)), key_id(best));
  for (int i = ITEM; i < candidates(top_k); i += GROUP_SIZE) {
    const ulong key = candidate(top_k, i);
    const float weight = log_weight(key, best, inverse_temperature);
    if (key >= top_k->threshold && weight + MAX_NOISE > key_logit(winner) &&
        (min_p == 0 || exp(weight) >= min_p))
      winner = max(winner, key_of(weight + gumbel_noise(noise_key, key_id(key)), key_id(key)));
  }
  const int id = key_id(group_max(winner, scratch));
  return key_of(top_k->logits[id], id);
}

// Top-p by rejection, which needs no sort. If the winner turns out to lie outside the nucleus, it and all
// less likely tokens are dropped, and the draw is made again with the same noise. That ends with the token
// that would have won among the nucleus alone.
INLINE ulong draw(TopK top_k, ulong best, global const Sampler *sampler, local Scratch *scratch) {
  const float inverse_temperature = 1 / sampler->temperature, top_p = sampler->top_p * (1 - TOP_P_SLACK);
  const float limit = top_p > 0 ? top_p * total_weight(&top_k, best, inverse_temperature, scratch) : 0;
  ulong winner;
  bool made_progress; // always, unless the logits are not finite
  do {
    winner = gumbel_winner(&top_k, best, inverse_temperature, sampler, scratch);
    made_progress = winner >= top_k.threshold;
    top_k.threshold = winner + 1;
  } while (top_p > 0 && made_progress && winner != best &&
           total_weight(&top_k, best, inverse_temperature, scratch) >= limit);
  return winner;
}

// Returns the key of the sampled token. `best` is the argmax of `logits`.
INLINE ulong sample(global const float *logits, ulong best, global const Sampler *sampler,
                    global const int *mask, Slots slots, local TopKScratch *top_k_scratch,
                    local Scratch *scratch) {
  if (mask || adjusts(sampler)) {
    global float *adjusted = adjusted_row(slots, sampler->slot);
    adjust(adjusted, logits, sampler, mask, slots);
    logits = adjusted;
    best = group_max(argmax_lse(logits, top_k_scratch).best, scratch);
  }
  if (sampler->temperature == 0)
    return best;
  TopK top_k = {logits, top_k_scratch->shortlist, 0, 0};
  if (sampler->top_k > 0)
    top_k = find_top_k(logits, sampler->top_k, top_k_scratch, scratch);
  return draw(top_k, best, sampler, scratch);
}

// Writes the maximum and the log-sum-exp, from which the host gets log-probabilities, and then the top k ids
// with their logits, in any order.
INLINE void report_top_k(global int *output, TopK top_k, float maximum, float log_sum_exp,
                         local TopKScratch *top_k_scratch) {
  if (ITEM == 0)
    vstore2(as_int2((float2)(maximum, log_sum_exp)), 0, output);
  for (int i = ITEM; i < candidates(&top_k); i += GROUP_SIZE) {
    const ulong key = candidate(&top_k, i);
    if (key >= top_k.threshold)
      vstore2((int2)(key_id(key), as_int(key_logit(key))), 1 + atomic_inc(&top_k_scratch->reported), output);
  }
}

INLINE Result score_row(global const float *logits, int target, local Scratch *scratch) {
  LogitStats mine = NO_STATS;
  for (int vec = ITEM; vec < LOGITS / 8; vec += GROUP_SIZE)
    mine =
        merge_stats(mine, stats_of8(((global const float8 *)logits)[vec], vec * 8, target, logits[target]));
  return score_result(mine, target, logits[target], scratch);
}

// The log-sum-exp of a mask's logits, with a maximum of their own so that it cannot underflow.
INLINE ArgmaxLse masked_lse(global const float *logits, global const int *mask, local Scratch *scratch) {
  ArgmaxLse mine = no_argmax_lse();
  for (int vec = ITEM; vec < LOGITS / 8; vec += GROUP_SIZE) {
    const float8 x = select((float8)MASKED, ((global const float8 *)logits)[vec], in_mask8(mask, vec));
    mine = merge_argmax_lse(mine, (ArgmaxLse){key_of(max8(x), 0), max8(x), sum8(fast_exp(x - max8(x)))});
  }
  return group_argmax_lse(mine, scratch);
}

// Whether a pick needs the buckets that `argmax_lse` leaves, and not only its result.
INLINE bool needs_top_k(global const Plan *plan, int index) {
  return plan_picks(plan)[index].top > 0 || plan_samplers(plan)[index].top_k > 0;
}

// Whether a pick is answered by the argmax and the log-sum-exp alone.
INLINE bool is_plain_greedy(global const Plan *plan, int index) {
  const Pick pick = plan_picks(plan)[index];
  global const Sampler *sampler = plan_samplers(plan) + index;
  return pick.want == WANT_SAMPLE && !(pick.top | pick.all | pick.mask) && sampler->temperature == 0 &&
         !adjusts(sampler);
}

// Answers any pick but one of a hidden state. `mine` is the item's part of the row's argmax and log-sum-exp.
// `stalled` says that a megakernel has timed out. The cycle will then be run again, so it must leave the slot
// as it was.
INLINE void select_pick(global const Plan *plan, int index, global const float *logits, ArgmaxLse mine,
                        Slots slots, bool stalled, global Report *report, local TopKScratch *top_k_scratch,
                        local Scratch *scratch) {
  global const Pick *pick = plan_picks(plan) + index;
  global const Sampler *sampler = plan_samplers(plan) + index;
  global const int *mask = pick->mask ? plan_at(plan, pick->mask) : 0;
  global const float8 *vecs = (global const float8 *)logits;

  const ArgmaxLse all = group_argmax_lse(mine, scratch);
  const float maximum = all.maximum, log_sum_exp = log(all.sum_exp);
  global int *output = report_at(report, pick->output);
  if (pick->want == WANT_SCORE && mask) {
    const ArgmaxLse masked = masked_lse(logits, mask, scratch);
    if (ITEM == 0)
      *output = as_int((masked.maximum - maximum) - log_sum_exp + log(masked.sum_exp));
    output++;
  }
  if (pick->all) {
    for (int vec = ITEM; vec < LOGITS / 8; vec += GROUP_SIZE)
      vstore8(as_int8((vecs[vec] - maximum) - log_sum_exp), vec, output);
    output += LOGITS;
  }
  if (pick->top > 0)
    report_top_k(output, find_top_k(logits, pick->top, top_k_scratch, scratch), maximum, log_sum_exp,
                 top_k_scratch);

  Result result = {0, 0, 0, 0};
  if (pick->want == WANT_SCORE) {
    result = score_row(logits, pick->target, scratch);
  } else if (pick->want == WANT_HOLD) {
    global float8 *held = (global float8 *)held_row(slots, sampler->slot);
    for (int vec = ITEM; vec < LOGITS / 8 && !stalled; vec += GROUP_SIZE)
      held[vec] = vecs[vec];
  } else {
    // Logits that are not finite can rank a padding row first.
    result.token = min(key_id(sample(logits, all.best, sampler, mask, slots, top_k_scratch, scratch)),
                       sampler->sampled - 1);
    result.logprob = (logits[result.token] - maximum) - log_sum_exp;
    if (ITEM == 0 && !stalled)
      *next_in_history(sampler, slots) = result.token;
  }
  if (ITEM == 0)
    report_results(report)[index] = result;
}
