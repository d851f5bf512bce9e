// The start of the residual stream: a token's embedding, plus its position's unless positions are rotary.
#include "plan.h"
#include "primitives/weights.h"

INLINE float8 embed8(global const Row *row, global const int *history, global const uchar *tokens,
                     global const float *positions, int column) {
  const int token = row->token >= 0 ? row->token : history[history_at(row->slot, row->position)];
  const float8 x = weights8(tokens + (size_t)token * row_bytes(TOKENS), format_of(TOKENS), WIDTH, column);
  return ROTARY_WIDTH ? x : x + *(global const float8 *)(positions + (size_t)row->position * WIDTH + column);
}

// Embeds one of the plan's rows, by one group.
INLINE void embed_row(global const Plan *plan, int row, global const int *history, global const uchar *tokens,
                      global const float *positions, global float *residual) {
  for (int column = ITEM * 8; column < WIDTH; column += GROUP_SIZE * 8)
    *(global float8 *)(residual + row * WIDTH + column) =
        embed8(plan_rows(plan) + row, history, tokens, positions, column);
}
