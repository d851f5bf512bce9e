// How a matrix lies in its view: a row for each output, `depth` weights long.
// At int8 a row ends with a bfloat16 scale for each chunk, padded to 32 bytes.
#include "sizes.h"

#define CHUNK 64

INLINE int row_bytes(int precision, int depth) {
  return precision == F32 ? 4 * depth : precision == F16 ? 2 * depth : depth + CEIL(depth / CHUNK, 16) * 32;
}

INLINE float chunk_scale(global const uchar *row, int depth, int chunk) {
  return as_float((uint)((global const ushort *)(row + depth))[chunk] << 16);
}

// Defines weights8 and weights16: so many weights of a row, from a multiple of that on.
#define DEFINE_WEIGHTS(n)                                                                               \
  INLINE float##n weights##n(global const uchar *row, int precision, int depth, int at) {               \
    if (precision == F32)                                                                               \
      return *(global const float##n *)(row + 4 * at);                                                  \
    if (precision == F16) {                                                                             \
      const ushort##n halves = *(global const ushort##n *)(row + 2 * at);                               \
      return vload_half##n(0, (const half *)&halves);                                                   \
    }                                                                                                   \
    return convert_float##n(*(global const char##n *)(row + at)) * chunk_scale(row, depth, at / CHUNK); \
  }
DEFINE_WEIGHTS(8)
DEFINE_WEIGHTS(16)
