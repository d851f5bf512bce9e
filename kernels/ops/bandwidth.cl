// Measures the memory's read bandwidth: each group reads `count` 64-byte lines.
#include "constants.h"

KERNEL void read_memory(global const uint4 *memory, int count, global uint *sink) {
  global const uint4 *mine = memory + get_group_id(0) * count * 4;
  uint4 bits[4] = {0, 0, 0, 0};
  for (int at = ITEM; at < count * 4; at += 4 * GROUP_SIZE) {
    UNROLL
    for (int i = 0; i < 4; i++)
      bits[i] ^= mine[at + i * GROUP_SIZE];
  }
  const uint4 all = bits[0] ^ bits[1] ^ bits[2] ^ bits[3];
  if ((all.x ^ all.y ^ all.z ^ all.w) == 1) // never, but the compiler cannot know
    *sink = 1;
}
