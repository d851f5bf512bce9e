// What the host and the device tell each other about a cycle. The plan (the batch's metadata) is uploaded
// in one transfer, and the report (its results) is downloaded in one. A place is an offset into either, in
// 32-bit words. A test compares these structs with Go's.
#include "constants.h"

// How decode attention is divided among groups.
typedef struct {
  int heads;  // how many a group takes
  int splits; // the most groups that share a head's context
} Division;

// The same for ops/warp_attention.h.
typedef struct {
  int warps;  // how many of a group's warps share a task
  int splits; // how many groups share a task
  int rounds; // the most tasks that a warp takes, one after another
} WarpDivision;

typedef struct {
  uint arrivals; // at a megakernel's grid barriers; the upload resets it
  int gap[31];   // keeps the rest out of the cache line that groups spin on
  int row_count, pick_count;
  int picks, samplers, tiles, decode_rows; // places of the lists; the rows follow this struct
  int timestamps;                          // place in the report for a megakernel's clock readings, or 0
  int max_spins;                           // after so many polls, a wait in a megakernel times out
  Division coil_attention;                 // for the decode_rows
  // These are for fused/decode.
  WarpDivision decode_attention;
  int partition_rows, partition_groups;
  int group_tiles[5]; // the most tiles of 8 columns that a group computes in QKV to LM_HEAD
  int has_prompts;    // some sequence has several rows
  // The rest is for fused/prompt.cl.
  WarpDivision prompt_attention; // for the decode_rows
  int tile_count, decode_row_count;
  int first_picked; // the first row that the last block must finish
  // The tile widths and split-K of QKV to DOWN: for all rows, then for those from first_picked on.
  int tile_columns[8], splits[8];
} Plan;

typedef struct {
  int token; // or -1 for the token that an earlier cycle sampled into the slot's history
  int position, slot;
  int pages; // place of the sequence's list of pages
  int page;  // the one that holds this position
} Row;

// Consecutive rows of one sequence: one group's queries in flash attention. Rows in
// no tile are listed as decode_rows.
typedef struct {
  int row, count;
  int position, pages; // as in its first row
} Tile;

typedef struct {
  int want, row, target;
  int top;  // how many of the likeliest tokens to report
  int all;  // whether to report every log-probability
  int mask; // place of a bit for each of the LOGITS, or 0
  // Place in the report for the hidden state, or else for whichever of these the pick wants, in this
  // order: the log-probability of a score's mask, every log-probability, the likeliest tokens.
  int output;
} Pick;

// The settings of the pick with the same index. Picks that need all their logits come
// first, and only they have one.
typedef struct {
  int slot, position; // of the row
  float temperature;
  int top_k;
  float top_p, min_p;
  uint key_low, key_high; // of this position's random numbers
  float repetition, presence, frequency;
  int prompt_length;
  int biased;  // the slot has a row of biases
  int sampled; // only ids below it may be sampled; at most VOCAB
} Sampler;

typedef struct {
  uint stalled; // a wait in a megakernel timed out; only the host clears it
  int gap[3];   // the results follow this struct
} Report;

typedef struct {
  int token;
  float logprob;
  int rank;
  float entropy;
} Result;

// Places are added as bytes. Mesa's rusticl 22.3 loses the stride of a pointer that is cast
// from a struct to the type of its first member.
INLINE global const int *plan_at(global const Plan *plan, int place) {
  return (global const int *)((global const uchar *)plan + 4L * place);
}
INLINE global const Row *plan_rows(global const Plan *plan) { return (global const Row *)(plan + 1); }
INLINE global const Tile *plan_tiles(global const Plan *plan) {
  return (global const Tile *)plan_at(plan, plan->tiles);
}
INLINE global const Pick *plan_picks(global const Plan *plan) {
  return (global const Pick *)plan_at(plan, plan->picks);
}

INLINE global const Sampler *plan_samplers(global const Plan *plan) {
  return (global const Sampler *)plan_at(plan, plan->samplers);
}

INLINE global int *report_at(global Report *report, int place) {
  return (global int *)((global uchar *)report + 4L * place);
}
INLINE global Result *report_results(global Report *report) { return (global Result *)(report + 1); }

// A slot's history has its tokens by position. Select writes it, so a cycle can
// be queued before the host knows its token.
INLINE size_t history_at(int slot, int position) { return (size_t)slot * (CONTEXT + 1) + position; }
