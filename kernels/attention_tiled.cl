// attended = softmax(scale × queries · keys) × values, for consecutive rows of a
// sequence, without ever storing the matrix of scores.
//
// Group (x, y) takes head x of tile y, and each warp 16 of its rows. Keys and
// values pass through local memory TILE_KEYS positions at a time, and each row
// keeps a running softmax.
#include "kv.h"

#define TILE_ROWS (WARPS * 16)
#define SPARE (16 / (int)sizeof(Operand)) // puts consecutive rows in different banks
#define PITCH (HEAD + SPARE)
#define WEIGHTS_PITCH (TILE_KEYS + SPARE)

// Starts to copy keys or values. Positions past `last` repeat it, since what lies
// behind it in the page may be anything, even NaN.
INLINE void stage_cache(local Operand *to, global const Cached *kv, global const int *pages, int head,
                        int side, int first, int last) {
  UNROLL
  for (int base = 0; base < TILE_KEYS * HEAD; base += GROUP * 8) {
    const uint at = base + ITEM * 8, line = at / HEAD, position = min(first + (int)line, last);
    if (TILE_KEYS * HEAD % (GROUP * 8) == 0 || line < TILE_KEYS)
      stage_cached8(to + line * PITCH + at % HEAD,
                    kv + kv_at(pages[position / PAGE], position, head, side) + at % HEAD);
  }
  commit_stage();
}

// A value for each of a lane's two rows, spread as its sums are.
INLINE float8 by_row(float2 v) { return v.xxyyxxyy; }

KERNEL void attention_tiled(global const Plan *restrict plan, global const Operand *queries,
                            global const Cached *kv, int layer, float scale, global Operand *attended) {
  local Operand own_queries[TILE_ROWS * PITCH] ALIGNED, own_weights[TILE_ROWS * WEIGHTS_PITCH] ALIGNED;
  local Operand keys[TILE_KEYS * PITCH] ALIGNED, values[TILE_KEYS * PITCH] ALIGNED;
  local Scratch scratch;

  const Tile tile = ((global const Tile *)plan_at(plan, plan->tiles))[get_group_id(1)];
  const int head = get_group_id(0), start = plan_rows(plan)[tile.row].position, last = start + tile.count - 1;
  const int row = WARP * 16 + LANE / 4, column = LANE % 4 * 2;
  global const int *pages = plan_at(plan, plan_rows(plan)[tile.row].pages);
  local Operand *weights = own_weights + WARP * 16 * WEIGHTS_PITCH;
  kv += (size_t)layer * PAGE_VALUES;

  UNROLL
  for (int base = 0; base < TILE_ROWS * HEAD; base += GROUP * 8) {
    const uint at = base + ITEM * 8, line = at / HEAD;
    stage8(own_queries + line * PITCH + at % HEAD,
           queries + (tile.row + min((int)line, tile.count - 1)) * ATTENDED + head * HEAD + at % HEAD);
  }
  stage_cache(keys, kv, pages, head, KEYS, 0, last);

  float2 top = ABSENT, mass = 0;
  float8 sums[HEAD / 16];
  UNROLL
  for (int i = 0; i < HEAD / 16; i++)
    sums[i] = 0;

  for (int first = 0; first <= last; first += TILE_KEYS) {
    AWAIT_STAGES(0);
    meet();
    stage_cache(values, kv, pages, head, VALUES, first, last);

    float8 scores[TILE_KEYS / 16];
    UNROLL
    for (int i = 0; i < TILE_KEYS / 16; i++)
      scores[i] = 0;
    UNROLL
    for (int at = 0; at < HEAD; at += STEP) {
      const Rows rows = load_rows(own_queries + WARP * 16 * PITCH + at, PITCH);
      UNROLL
      for (int i = 0; i < TILE_KEYS / 16; i++) {
        scores[i] = multiply(scores[i], rows, load_columns(keys + i * 16 * PITCH + at, PITCH));
      }
    }
    if (first + TILE_KEYS > start) { // no row sees a later position
      UNROLL
      for (int i = 0; i < TILE_KEYS / 16; i++) {
        const int8 later = first + i * 16 + column + (int8)(0, 1, -8, -7, 8, 9, 0, 1) > start + row;
        scores[i] = select(scores[i], (float8)ABSENT, later);
      }
    }

    float2 new_top = top;
    UNROLL
    for (int i = 0; i < TILE_KEYS / 16; i++) {
      new_top = fmax(new_top, fmax(fmax(scores[i].s02, scores[i].s13), fmax(scores[i].s46, scores[i].s57)));
    }
    new_top = lanes_max(new_top, 4, &scratch);
    const float steepness = scale * M_LOG2E_F;
    const float2 fade = native_exp2((top - new_top) * steepness);
    top = new_top;
    mass *= fade;
    UNROLL
    for (int i = 0; i < HEAD / 16; i++)
      sums[i] *= by_row(fade);
    UNROLL
    for (int i = 0; i < TILE_KEYS / 16; i++) {
      const float8 w = native_exp2((scores[i] - by_row(top)) * steepness);
      local Operand *to = weights + LANE / 4 * WEIGHTS_PITCH + i * 16 + column;
      put2(to, w.s01);
      put2(to + 8, w.s45);
      put2(to + 8 * WEIGHTS_PITCH, w.s23);
      put2(to + 8 * WEIGHTS_PITCH + 8, w.s67);
      mass += (w.s02 + w.s13) + (w.s46 + w.s57);
    }

    AWAIT_STAGES(0);
    meet();
    if (first + TILE_KEYS <= last)
      stage_cache(keys, kv, pages, head, KEYS, first + TILE_KEYS, last);

    UNROLL
    for (int at = 0; at < TILE_KEYS; at += STEP) {
      const Rows rows = load_rows(weights + at, WEIGHTS_PITCH);
      UNROLL
      for (int i = 0; i < HEAD / 16; i++) {
        sums[i] = multiply(sums[i], rows, load_across(values + at * PITCH + i * 16, PITCH));
      }
    }
  }

  const float8 share = by_row(1 / lanes_sum((float4)(mass, 0, 0), 4, &scratch).xy);
  UNROLL
  for (int i = 0; i < HEAD / 16; i++) {
    const float8 result = sums[i] * share;
    global Operand *to = attended + (tile.row + row) * ATTENDED + head * HEAD + i * 16 + column;
    if (row < tile.count) {
      write2(to, result.s01);
      write2(to + 8, result.s45);
    }
    if (row + 8 < tile.count) {
      write2(to + 8 * ATTENDED, result.s23);
      write2(to + 8 * ATTENDED + 8, result.s67);
    }
  }
}
