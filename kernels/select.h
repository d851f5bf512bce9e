// Answering one pick from its row of logits, by one group. The steps of sampling
// are those of backend.Sampler.
//
// A slot's only state is its history, and writing that again changes nothing.
// So a cycle that has to be run twice needs no repair.
#include "leaders.h"

#define TOP_P_SLACK 1e-6f
#define IN_PROMPT 0x40000000 // marks a count of how often a token was sampled

// What select keeps for all slots.
typedef struct {
  global int *history;        // [slot][CONTEXT + 1]
  global const float *biases; // [slot][LOGITS], −∞ for a token that is not allowed
  global float *adjusted;     // [slot][LOGITS], room to work in
} Slots;

INLINE bool penalises(global const Pick *pick) {
  return pick->repetition != 0 || pick->presence != 0 || pick->frequency != 0;
}

// Applies penalties and biases, and drops the ids that may not be sampled.
INLINE void adjust(global float *adjusted, global const float *logits, global const Pick *pick, int position,
                   Slots slots) {
  global int *counts = (global int *)adjusted;
  for (int id = ITEM; id < LOGITS; id += GROUP)
    counts[id] = 0;
  meet_globally();
  for (int at = ITEM; penalises(pick) && at <= position; at += GROUP) {
    global int *count = counts + slots.history[history_at(pick->slot, at)];
    if (at < pick->prompt_length)
      atomic_or(count, IN_PROMPT);
    else
      atomic_inc(count);
  }
  meet_globally();
  const Pick settings = *pick;
  global const float *biases = slots.biases + (size_t)settings.slot * LOGITS;
  for (int id = ITEM; id < LOGITS; id += GROUP) {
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
  meet_globally();
}

INLINE uint mix32(uint x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

#define MOST_NOISE 17 // above −log(−log(1 − 2⁻²⁴))

INLINE float gumbel_noise(uint2 key, int id) {
  const uint bits = mix32(mix32(id ^ key.x) + key.y);
  return -log(-log((bits >> 8 | 1) * 0x1p-24f));
}

INLINE float log_weight(ulong key, ulong best, float coldness) {
  return (key_logit(key) - key_logit(best)) * coldness;
}

INLINE float mass_of(const Leaders *leaders, ulong best, float coldness, local Scratch *scratch) {
  float mass = 0;
  for (int i = ITEM; i < candidates(leaders); i += GROUP) {
    const ulong key = candidate(leaders, i);
    if (key >= leaders->floor && key_logit(key) != -INFINITY)
      mass += exp(log_weight(key, best, coldness));
  }
  return group_sum((float2)(mass, 0), scratch).x;
}

// A weighted draw among the leaders that pass min-p, as an argmax.
INLINE ulong gumbel_winner(const Leaders *leaders, ulong best, float coldness, global const Pick *pick,
                           local Scratch *scratch) {
  const uint2 noise_key = (uint2)(pick->key_low, pick->key_high);
  const float min_p = pick->min_p;
  ulong winner = key_of(gumbel_noise(noise_key, key_id(best)), key_id(best));
  for (int i = ITEM; i < candidates(leaders); i += GROUP) {
    const ulong key = candidate(leaders, i);
    const float weight = log_weight(key, best, coldness);
    if (key >= leaders->floor && weight + MOST_NOISE > key_logit(winner) &&
        (min_p == 0 || exp(weight) >= min_p))
      winner = max(winner, key_of(weight + gumbel_noise(noise_key, key_id(key)), key_id(key)));
  }
  const int id = key_id(group_max(winner, scratch));
  return key_of(leaders->logits[id], id);
}

// Top-p needs no sort. A winner that turns out to lie beyond it rules out itself
// and all below, and the draw is made again with the same noise. That ends with
// the very token that wins among those within it.
INLINE ulong draw(Leaders leaders, ulong best, global const Pick *pick, local Scratch *scratch) {
  const float coldness = 1 / pick->temperature, top_p = pick->top_p * (1 - TOP_P_SLACK);
  const float limit = top_p > 0 ? top_p * mass_of(&leaders, best, coldness, scratch) : 0;
  ulong winner;
  bool rose; // always, unless the logits are not finite
  do {
    winner = gumbel_winner(&leaders, best, coldness, pick, scratch);
    rose = winner >= leaders.floor;
    leaders.floor = winner + 1;
  } while (top_p > 0 && rose && winner != best && mass_of(&leaders, best, coldness, scratch) >= limit);
  return winner;
}

// Returns the key of the sampled token. `best` is from a survey of the logits.
INLINE ulong sample(global const float *logits, ulong best, global const Pick *pick, int position,
                    Slots slots, local Ranking *ranking, local Scratch *scratch) {
  if (pick->sampled < VOCAB || pick->biased || penalises(pick)) {
    global float *adjusted = slots.adjusted + (size_t)pick->slot * LOGITS;
    adjust(adjusted, logits, pick, position, slots);
    logits = adjusted;
    best = group_max(survey(logits, ranking).best, scratch);
  }
  if (pick->temperature == 0)
    return best;
  Leaders leaders = {logits, ranking->shortlist, 0, 0};
  if (pick->top_k > 0)
    leaders = find_leaders(logits, pick->top_k, ranking, scratch);
  return draw(leaders, best, pick, scratch);
}

// Writes what turns a logit into a log-probability, then the leaders' ids and
// logits in any order.
INLINE void report_leaders(global int *output, Leaders leaders, float top, float log_mass,
                           local Ranking *ranking) {
  if (ITEM == 0)
    vstore2(as_int2((float2)(top, log_mass)), 0, output);
  for (int i = ITEM; i < candidates(&leaders); i += GROUP) {
    const ulong key = candidate(&leaders, i);
    if (key >= leaders.floor)
      vstore2((int2)(key_id(key), as_int(key_logit(key))), 1 + atomic_inc(&ranking->reported), output);
  }
}

INLINE Result score(global const float *logits, int target, local Scratch *scratch) {
  Summary mine = NO_SUMMARY;
  for (int octet = ITEM; octet < LOGITS / 8; octet += GROUP)
    mine = merge(mine, summarise8(((global const float8 *)logits)[octet], octet * 8, target, logits[target]));
  return verdict(mine, target, logits[target], scratch);
}

// Whether a pick needs the buckets that `survey` leaves, and not only its result.
INLINE bool ranks(global const Pick *pick) { return pick->top > 0 || pick->top_k > 0; }

// Answers a pick that wants a sample or a score. The items' surveys cover the row.
INLINE void select_pick(global const Plan *plan, int index, global const float *logits, Survey mine,
                        Slots slots, global Report *report, local Ranking *ranking, local Scratch *scratch) {
  global const Pick *pick = plan_picks(plan) + index;
  const int position = plan_rows(plan)[pick->row].position;
  // Behind a stalled launch a cycle is void, and must not disturb the one that will be run again.
  const bool stalled = report->stalled;

  const Survey all = join_group(mine, scratch);
  const float top = all.top, log_mass = log(all.mass);
  if (pick->top > 0)
    report_leaders(report_at(report, pick->output), find_leaders(logits, pick->top, ranking, scratch), top,
                   log_mass, ranking);

  Result result = {0, 0, 0, 0};
  if (pick->want == WANT_SCORE) {
    result = score(logits, pick->target, scratch);
  } else {
    // Logits that are not finite can rank a padding row first.
    result.token =
        min(key_id(sample(logits, all.best, pick, position, slots, ranking, scratch)), pick->sampled - 1);
    result.logprob = (logits[result.token] - top) - log_mass;
    if (ITEM == 0 && !stalled)
      slots.history[history_at(pick->slot, position + 1)] = result.token;
  }
  if (ITEM == 0)
    report_results(report)[index] = result;
}
