// A product for the one row of a solo launch.
//
// Its columns are dealt to the groups in tiles of 8, and its depth to a group's
// warps in chunks. A warp holds RING chunks of weights in registers: as many
// tiles as that makes are a round. Nearly every instruction after the mail has
// come adds to the time of a token, so all sizes are known to the compiler.
#include "solo.h"
#include "solo_stream.h"

INLINE int share_of(int phase) { return SHARE(columns_of(phase)); }
INLINE int chunks_of(int phase) { return CEIL(depth_of(phase) / CHUNK, WARPS); }
INLINE int round_of(int phase) {
  return CEIL(share_of(phase), CEIL(share_of(phase), max(RING / chunks_of(phase), 1)));
}
INLINE bool is_busy(int phase) { return UNIT * share_of(phase) < columns_of(phase) / 8; }

// The last busy group starts early, so that its share is whole too.
INLINE uint first_tile(int phase) {
  return min(UNIT * share_of(phase), columns_of(phase) / 8 - share_of(phase));
}

// Most groups have nothing to do during attention. That is the time to load the
// projection's weights, and those of up to EARLY more products that fit the ring.
INLINE bool loads_early(int phase) {
  int chunks = 0;
  UNROLL
  for (int each = PROJECTION; each <= DOWN; each++)
    chunks += each <= phase ? share_of(each) * chunks_of(each) : 0;
  return phase == PROJECTION || (phase <= PROJECTION + EARLY && chunks <= RING);
}

// Asks for the weights of so many of the group's tiles, from its tile `from` on.
INLINE void prefetch_tiles(const Product *p, int phase, int from, int tiles) {
  prefetch_bytes(column_weights(p, phase, (first_tile(phase) + from) * 8),
                 min(tiles, share_of(phase) - from) * 8 * pitch_of(phase));
}

// Asks for the weights that a product will first need.
INLINE void prefetch_product(const Solo *solo, int block, int phase) {
  const Product p = tensors_of(solo->master, block, phase);
  if (PREFETCH && is_busy(phase))
    prefetch_tiles(&p, phase, 0, PREFETCH * round_of(phase));
}

INLINE void prefetch_next_product(const Solo *solo, int block, int phase) {
  if (phase == QKV) {
    UNROLL
    for (int next = PROJECTION; next <= DOWN; next++) {
      if (loads_early(next))
        prefetch_product(solo, block, next);
    }
  } else if (phase < DOWN) {
    if (!loads_early(phase + 1))
      prefetch_product(solo, block, phase + 1);
  } else if (phase == DOWN && block + 1 < BLOCKS) {
    prefetch_product(solo, block + 1, QKV);
  } else if (phase == DOWN) {
    prefetch_product(solo, block, LOGIT);
  }
}

// Item n takes the pairs n, n + GROUP, … of the inputs, so a warp gets whole
// chunks: the very ones that it will multiply.
INLINE void receive_inputs(const Solo *solo, const Norm *norm, int block, int phase, const Grid *grid,
                           local Shared *shared) {
  global const Mail *mail = solo->mail;
  const uint tag = solo->tag + block;
  uint pairs[MOST_CHUNKS];
  if (phase == PROJECTION)
    RECEIVE(pairs, CEIL(ATTENDED / 2, GROUP), has_pair(i, ATTENDED), mail->attended + ITEM + i * GROUP, tag,
            grid);
  else if (phase == DOWN)
    RECEIVE(pairs, CEIL(INNER / 2, GROUP), has_pair(i, INNER), mail->hidden + ITEM + i * GROUP, tag, grid);
  else
    receive_stream(pairs, norm, phase == UP ? mail->projected : mail->stream, tag, grid, &shared->scratch);
  UNROLL
  for (int n = 0; n < MOST_CHUNKS; n++) {
    if (n < chunks_of(phase))
      place_inputs(shared->inputs[n][WARP], pairs[n], precision_of(phase));
  }
  meet_warp();
}

// Delivers the finished sums of the group's own-th pair of columns.
INLINE void emit2(Solo *solo, int block, int phase, uint own, float2 sums, local Shared *shared) {
  global Mail *mail = solo->mail;
  const uint tag = solo->tag + block, pair = first_tile(phase) * 4 + own;
  if (joins_stream(phase)) {
    sums += shared->stream[own];
    send_stream(phase == DOWN ? mail->stream : mail->projected, pair, sums, tag + (phase == DOWN));
    shared->stream[own] = sums;
  } else if (phase == UP) {
    send(mail->hidden, pair, pack(activate2(sums)), tag);
  } else if (phase == LOGIT) {
    sums = select(sums, (float2)ABSENT, 2 * pair + (uint2)(0, 1) >= VOCAB);
    ((global float2 *)solo->logits)[pair] = sums;
    solo->survey = join(solo->survey, join(survey_of(sums.x, 2 * pair), survey_of(sums.y, 2 * pair + 1)));
  } else {
    send(mail->qkv, pair, pack(sums), tag);
    if (pair >= ATTENDED / 2)
      *(global uint *)(solo->kv + kv_column_at(solo->row.page + block, solo->row.position, 2 * pair)) =
          pack(sums);
  }
}

#define RING_ROOM LARGER(RING, MOST_CHUNKS)

// Loads the warp's weights for the round that starts with the group's tile `from`.
INLINE void load_round(Chunk ring[RING_ROOM], const Product *p, int phase, int from) {
  global const uchar *weights = column_weights(p, phase, (first_tile(phase) + from) * 8);
  UNROLL
  for (int i = 0; i < RING_ROOM; i++) {
    const int tile = i / chunks_of(phase), n = i % chunks_of(phase);
    if (tile < round_of(phase) && from + tile < share_of(phase) && has_pair(n, depth_of(phase)))
      ring[i] = load_chunk(weights + tile * 8 * pitch_of(phase), precision_of(phase), depth_of(phase),
                           WARP + n * WARPS);
  }
}

INLINE void multiply_round(local float *parts, const Chunk ring[RING_ROOM], int phase, int from,
                           local const Shared *shared) {
  float4 sums[RING];
  UNROLL
  for (int tile = 0; tile < RING; tile++)
    sums[tile] = 0;
  UNROLL
  for (int i = 0; i < RING_ROOM; i++) {
    const int tile = i % round_of(phase), n = i / round_of(phase);
    if (n < chunks_of(phase) && (from + tile < share_of(phase) || share_of(phase) % round_of(phase) == 0) &&
        has_pair(n, depth_of(phase)))
      sums[tile] = dot_chunk(sums[tile], shared->inputs[n][WARP], ring[tile * chunks_of(phase) + n],
                             precision_of(phase));
  }
  UNROLL
  for (int tile = 0; tile < RING; tile++) {
    if (tile < round_of(phase) && LANE % 4 == 0)
      parts[tile * 8 + LANE / 4] = dot_result(sums[tile]);
  }
}

// What a product loads before its mail comes.
typedef struct {
  Chunk ring[RING_ROOM];
  Norm norm;
  float2 bias;
} Ahead;

INLINE global const float2 *own_biases(const Product *p, int phase) {
  return (global const float2 *)p->bias + first_tile(phase) * 4;
}

INLINE void load_ahead(Ahead *ahead, const Solo *solo, int block, int phase) {
  const Product p = tensors_of(solo->master, block, phase);
  *ahead = (Ahead){0}; // a register that may be left unwritten counts as taken for the whole launch
  if (!is_busy(phase))
    return;
  load_round(ahead->ring, &p, phase, 0);
  if (!joins_stream(phase))
    load_norm(&ahead->norm, &p);
  ahead->bias = phase != LOGIT && ITEM < round_of(phase) * 4 ? own_biases(&p, phase)[ITEM] : 0;
}

INLINE void product(Ahead *ahead, Solo *solo, int block, int phase, Grid *grid, local Shared *shared) {
  const Product p = tensors_of(solo->master, block, phase);
  const int round = round_of(phase), share = share_of(phase);
  if (phase != PROJECTION)
    stamp(grid);
  if (!is_busy(phase)) {
    prefetch_next_product(solo, block, phase);
    return;
  }
  if (phase == QKV || phase == LOGIT || !loads_early(phase))
    load_ahead(ahead, solo, block, phase);
  if (share <= PREFETCH * round)
    prefetch_next_product(solo, block, phase);
  receive_inputs(solo, &ahead->norm, block, phase, grid, shared);
  if (phase == PROJECTION) // until now the group has waited for attention
    stamp(grid);

#pragma unroll 1
  for (int from = 0; from < share; from += round) {
    const int turn = solo->turn ^= 1, own = from * 4 + ITEM;
    if (PREFETCH && from + PREFETCH * round < share) {
      prefetch_tiles(&p, phase, from + PREFETCH * round, round);
      if (from + (PREFETCH + 1) * round >= share)
        prefetch_next_product(solo, block, phase);
    }
    multiply_round(shared->parts[turn][WARP], ahead->ring, phase, from, shared);
    if (from + round < share)
      load_round(ahead->ring, &p, phase, from + round);
    meet();
    if (ITEM < round * 4 && own < share * 4 && first_tile(phase) * 4 + own >= UNIT * share * 4) {
      float2 sums[4] = {ahead->bias, 0, 0, 0};
      UNROLL
      for (int warp = 0; warp < WARPS; warp++)
        sums[warp % 4] += ((local float2 *)shared->parts[turn][warp])[ITEM];
      emit2(solo, block, phase, own, (sums[0] + sums[1]) + (sums[2] + sums[3]), shared);
    }
    if (phase != LOGIT && ITEM < round * 4 && own + round * 4 < share * 4)
      ahead->bias = own_biases(&p, phase)[own + round * 4];
  }
}
