#pragma once
#include "common.h"

// Where a prompt's query lies. Those of KV head BID_Y are numbered by row, then by head.
DEV u64 query_start(int query, int heads, int sharing) {
  return (((u64)(query / sharing) * heads + BID_Y) * sharing + query % sharing) * HEAD;
}
