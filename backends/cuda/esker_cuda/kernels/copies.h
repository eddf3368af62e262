// Copies that go on while a thread computes, from sm_80 on.
#pragma once
#include "common.h"

DEV u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }

DEV void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Starts copying 16 bytes to shared memory, or zeros if not `wanted`.
DEV void start_copy(void* target, const void* source, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(wanted ? 16 : 0)
               : "memory");
}

// To a `shared_address`, which it leaves alone if not `wanted`.
DEV void start_copy_if(bool wanted, u32 target, const void* source) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }" ::"r"(
          (u32)wanted),
      "r"(target), "l"(source)
      : "memory");
}

DEV void end_batch_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Until no more than the latest `LEFT` of this thread's batches are under way.
template <int LEFT>
DEV void await_own_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

// All batches of the block but the latest have then arrived.
DEV void await_earlier_copies() {
  await_own_copies<1>();
  SYNC();
}
