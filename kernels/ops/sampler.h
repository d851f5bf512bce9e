// Answering one pick from its row of logits, by one group. Sampling takes the steps
// of backend.Sampler: penalties, temperature, top-k, top-p, min-p, and a Gumbel-max draw.
//
// A slot's only state is its history, and writing that again changes nothing.
// So a cycle that has to be run twice needs no repair.
#include "ops/top_k.h"

#define IN_PROMPT 0x40000000 // marks a count of how often a token was sampled

// What select keeps for all slots.
typedef struct {
  global int *history;        // [slot][CONTEXT + 1]
  global const float *biases; // [slot][LOGITS], −∞ for a token that is not allowed
  global float *adjusted;     // [slot][LOGITS], room to work in
} Slots;

INLINE bool penalises(global const Sampler *sampler) {
  return sampler->repetition != 0 || sampler->presence != 0 || sampler->frequency != 0;
}

// Applies penalties and biases, and drops the ids that may not be sampled.
INLINE void adjust(global float *adjusted, global const float *logits, global const Sampler *sampler,
                   int position, Slots slots) {
  global int *counts = (global int *)adjusted;
  for (int id = ITEM; id < LOGITS; id += GROUP_SIZE)
    counts[id] = 0;
  sync_group_global();
  for (int at = ITEM; penalises(sampler) && at <= position; at += GROUP_SIZE) {
    global int *count = counts + slots.history[history_at(sampler->slot, at)];
    if (at < sampler->prompt_length)
      atomic_or(count, IN_PROMPT);
    else
      atomic_inc(count);
  }
  sync_group_global();
  const Sampler settings = *sampler;
  global const float *biases = slots.biases + (size_t)settings.slot * LOGITS;
  for (int id = ITEM; id < LOGITS; id += GROUP_SIZE) {
    const int seen = counts[id], sampled = seen & ~IN_PROMPT;
    const float bias = settings.biased ? biases[id] : 0;
    float logit = logits[id];
    if (seen && settings.repetition != 0)
      logit = logit > 0 ? logit / settings.repetition : logit * settings.repetition;
    if (sampled)
      logit -= settings.presence + sampled * settings.frequency;
    const bool allowed = id < settings.sampled && bias != -INFINITY;
    counts[id] = as_int(allowed ? clamp(logit + bias, -1e38f, 1e38f) : -INFINITY);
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

// A weighted draw among the top k that pass min-p, as an argmax.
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

// Top-p needs no sort. A winner that turns out to lie beyond it rules out itself
// and all below, and the draw is made again with the same noise. That ends with
// the very token that wins among those within it.
INLINE ulong draw(TopK top_k, ulong best, global const Sampler *sampler, local Scratch *scratch) {
  const float inverse_temperature = 1 / sampler->temperature, top_p = sampler->top_p * (1 - TOP_P_SLACK);
  const float limit = top_p > 0 ? top_p * total_weight(&top_k, best, inverse_temperature, scratch) : 0;
  ulong winner;
  bool rose; // always, unless the logits are not finite
  do {
    winner = gumbel_winner(&top_k, best, inverse_temperature, sampler, scratch);
    rose = winner >= top_k.threshold;
    top_k.threshold = winner + 1;
  } while (top_p > 0 && rose && winner != best &&
           total_weight(&top_k, best, inverse_temperature, scratch) >= limit);
  return winner;
}

// Returns the key of the sampled token. `best` is the argmax of `logits`.
INLINE ulong sample(global const float *logits, ulong best, global const Sampler *sampler, int position,
                    Slots slots, local TopKScratch *top_k_scratch, local Scratch *scratch) {
  if (sampler->sampled < VOCAB || sampler->biased || penalises(sampler)) {
    global float *adjusted = slots.adjusted + (size_t)sampler->slot * LOGITS;
    adjust(adjusted, logits, sampler, position, slots);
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

// Writes what turns a logit into a log-probability, then the top k ids and
// logits in any order.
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

// Whether a pick needs the buckets that `argmax_lse` leaves, and not only its result.
INLINE bool needs_top_k(global const Plan *plan, int index) {
  return plan_picks(plan)[index].top > 0 || plan_samplers(plan)[index].top_k > 0;
}

// Answers a pick that wants a sample or a score. The items' `mine` together cover the row.
INLINE void select_pick(global const Plan *plan, int index, global const float *logits, ArgmaxLse mine,
                        Slots slots, global Report *report, local TopKScratch *top_k_scratch,
                        local Scratch *scratch) {
  global const Pick *pick = plan_picks(plan) + index;
  global const Sampler *sampler = plan_samplers(plan) + index;
  const int position = plan_rows(plan)[pick->row].position;
  // Behind a stalled launch a cycle is void, and must not disturb the one that will be run again.
  const bool stalled = report->stalled;

  const ArgmaxLse all = group_argmax_lse(mine, scratch);
  const float maximum = all.maximum, log_sum_exp = log(all.sum_exp);
  if (pick->top > 0)
    report_top_k(report_at(report, pick->output), find_top_k(logits, pick->top, top_k_scratch, scratch),
                 maximum, log_sum_exp, top_k_scratch);

  Result result = {0, 0, 0, 0};
  if (pick->want == WANT_SCORE) {
    result = score_row(logits, pick->target, scratch);
  } else {
    // Logits that are not finite can rank a padding row first.
    result.token = min(key_id(sample(logits, all.best, sampler, position, slots, top_k_scratch, scratch)),
                       sampler->sampled - 1);
    result.logprob = (logits[result.token] - maximum) - log_sum_exp;
    if (ITEM == 0 && !stalled)
      slots.history[history_at(sampler->slot, position + 1)] = result.token;
  }
  if (ITEM == 0)
    report_results(report)[index] = result;
}
