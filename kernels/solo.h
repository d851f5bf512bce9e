// What the phases of a solo launch work with.
#include "attend.h"
#include "mail.h"
#include "select.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SHARE(columns) CEIL((columns) / 8, GROUPS) // tiles of 8 columns for each group
#define MOST_CHUNKS CEIL(LARGER(LARGER(STREAM, ATTENDED), INNER) / CHUNK, WARPS) // of a tile, for each warp

typedef struct {
  uint inputs[MOST_CHUNKS][WARPS][CHUNK / 2] ALIGNED;
  float parts[2][WARPS][RING * 8] ALIGNED; // each warp's sums, for two rounds in turn
  float2 stream[SHARE(STREAM) * 4];        // the group's own columns of the residual stream
  uint qkv[3 * HEAD / 2] ALIGNED;          // of one head
  Scratch scratch;
  union {
    Merge merge;
    Ranking ranking;
  } phase;
} Shared;

typedef struct {
  global const uchar *master;
  global Mail *mail;
  global Cached *kv;
  global float *logits;
  Row row;
  int splits;    // groups that attend for one head
  uint tag;      // of block 0's letters
  int turn;      // which of the parts the latest round used
  Survey survey; // of the logits that the item has finished
} Solo;
