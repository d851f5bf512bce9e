// How a layer's matrix lies in its view: a row for each output, `depth` weights long.
// At int8 a row ends with a bfloat16 scale for each CHUNK weights, padded to 32 bytes.
#include "constants.h"

// The table of tensors. A layer's outputs are the columns of its matmul's results (N), and
// its inputs the depth (K). `layer` is a constant at every call; past LM_HEAD it counts as that.
INLINE int columns_of(int layer) { return LAYER_OUTPUTS(layer); }
INLINE int depth_of(int layer) { return LAYER_INPUTS(layer); }
INLINE int format_of(int layer) { return LAYER_FORMAT(layer); }
INLINE int row_bytes(int layer) { return LAYER_ROW_BYTES(layer); }
INLINE bool has_tensor(int layer, int part) { return LAYER_PARTS(layer) >> part & 1; }

INLINE float chunk_scale(global const uchar *row, int depth, int chunk) {
  return as_float((uint)((global const ushort *)(row + depth))[chunk] << 16);
}

// Defines weights8 and weights16: so many weights of a row, from a multiple of that on.
#define DEFINE_WEIGHTS(n)                                                                               \
  INLINE float##n weights##n(global const uchar *row, int format, int depth, int at) {                  \
    if (format == F32)                                                                                  \
      return *(global const float##n *)(row + 4 * at);                                                  \
    if (format == F16) {                                                                                \
      const ushort##n halves = *(global const ushort##n *)(row + 2 * at);                               \
      return vload_half##n(0, (const half *)&halves);                                                   \
    }                                                                                                   \
    return convert_float##n(*(global const char##n *)(row + at)) * chunk_scale(row, depth, at / CHUNK); \
  }
DEFINE_WEIGHTS(8)
DEFINE_WEIGHTS(16)

// 8 weights as they are stored. A kernel that loads them ahead widens them only where it
// needs them, since that waits for the load.
typedef struct {
  uint8 words;
  ushort scale;
} StoredWeights;

INLINE StoredWeights load_stored8(global const uchar *row, int format, int depth, uint at) {
  StoredWeights stored = {0, 0};
  if (format == F32) {
    stored.words = *(global const uint8 *)(row + 4 * at);
  } else if (format == F16) {
    stored.words.lo = *(global const uint4 *)(row + 2 * at);
  } else {
    stored.words.s01 = *(global const uint2 *)(row + at);
    stored.scale = *(global const ushort *)(row + depth + at / CHUNK * 2);
  }
  return stored;
}

INLINE float8 widen_stored8(StoredWeights stored, int format) {
  if (format == F32)
    return as_float8(stored.words);
  if (format == F16) {
    const uint4 halves = stored.words.lo;
    return vload_half8(0, (const half *)&halves);
  }
  return convert_float8(as_char8(stored.words.s01)) * as_float((uint)stored.scale << 16);
}
