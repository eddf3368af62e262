// What kernels need of the stand-in for a card.
#pragma once

#pragma GCC visibility push(default)
extern "C" {
constexpr int MOST_THREADS = 256;

struct GridPosition {
  int thread, block_x, block_y;
};
extern GridPosition running_at;

// Returns once every other thread of the block has come here too, or has ended.
void await_block();

// The value that thread `running_at.thread ^ mask` gave. The whole block must call it.
float swap_in_block(float value, int mask);

// `arguments` points at each argument's value.
void run_blocks(void (*kernel)(void**), void** arguments, int blocks_x, int blocks_y, int threads);
}
#pragma GCC visibility pop
