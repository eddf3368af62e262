// Stands in for a card. Blocks run one after another, and their threads take turns on one core,
// each on a stack of its own, from barrier to barrier.
#undef _FORTIFY_SOURCE  // it takes a jump to another stack for an attack
#include "blocks.h"

#include <setjmp.h>
#include <ucontext.h>

#include <mutex>

namespace {

struct Thread {
  jmp_buf paused;
  bool created, ended;
  int swaps;
  alignas(64) char stack[1 << 16];
};

Thread threads[MOST_THREADS];
jmp_buf scheduler;
void (*running_kernel)(void**);
void** running_arguments;

void thread_main() {
  while (true) {
    running_kernel(running_arguments);
    threads[running_at.thread].ended = true;
    await_block();
  }
}

// A context makes a system call at each switch, so it serves only to get onto a new stack.
__attribute__((noinline)) void give_turn(Thread& thread) {
  if (_setjmp(scheduler)) return;
  if (thread.created) _longjmp(thread.paused, 1);
  thread.created = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = thread.stack;
  start.uc_stack.ss_size = sizeof thread.stack;
  makecontext(&start, thread_main, 0);
  setcontext(&start);
}

void run_block(int count) {
  for (int at = 0; at < count; at++) threads[at].ended = false, threads[at].swaps = 0;
  for (int left = count; left;) {
    for (int at = 0; at < count; at++) {
      if (threads[at].ended) continue;
      running_at.thread = at;
      give_turn(threads[at]);
      left -= threads[at].ended;
    }
  }
}

}  // namespace

GridPosition running_at;

void await_block() {
  if (!_setjmp(threads[running_at.thread].paused)) _longjmp(scheduler, 1);
}

float swap_in_block(float value, int mask) {
  // Two trays, since a thread gives its next value before its partner has taken this one.
  static float trays[2][MOST_THREADS];
  const int thread = running_at.thread;
  float* const tray = trays[threads[thread].swaps++ % 2];
  tray[thread] = value;
  await_block();
  return tray[thread ^ mask];
}

void run_blocks(void (*kernel)(void**), void** arguments, int blocks_x, int blocks_y, int threads) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  running_kernel = kernel;
  running_arguments = arguments;
  for (running_at.block_y = 0; running_at.block_y < blocks_y; running_at.block_y++) {
    for (running_at.block_x = 0; running_at.block_x < blocks_x; running_at.block_x++) {
      run_block(threads);
    }
  }
}
