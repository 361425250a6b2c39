#include "tests/cuda/harness/blocks.h"

#include <sanitizer/common_interface_defs.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "core/math/random.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 gridDim;

// Pushes the registers that a call keeps, stores the stack pointer, and returns on the other stack.
extern "C" void SwitchStack(void** save, void* load);
asm(R"(
  .text
SwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

// Fibers never end, and the back end's state lasts as long as the process.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "detect_leaks=0:detect_stack_use_after_return=0";
}

namespace lockstep::harness {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;

// Open MPI would rewrite the code of munmap and others, which here is AddressSanitizer's.
const int kUnpatched = setenv("OMPI_MCA_memory", "^patcher", 1);

enum class State : uint8_t { kReady, kAtWarp, kAtBlock, kDone };

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

struct Fiber {
  std::vector<Copy> copies;
  std::vector<void*> stack;
  void* top = nullptr;
  State state = State::kDone;
  int meetings = 0;
};

std::array<Fiber, kMostThreads> fibers;
std::array<std::array<Offer, kMostThreads>, 2> offers;
const std::function<void()>* running = nullptr;
std::byte* shared_memory = nullptr;

struct Scheduler {
  void* top;
  const void* stack;
  size_t bytes;
} scheduler;

void Yield(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  __sanitizer_start_switch_fiber(nullptr, scheduler.stack, scheduler.bytes);
  SwitchStack(&fiber.top, scheduler.top);
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.bytes);
}

[[noreturn]] void FiberMain() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.bytes);
  while (true) {
    (*running)();
    if (!fibers[threadIdx.x].copies.empty()) Die("a thread ended with copies under way");
    Yield(State::kDone);
  }
}

void Resume(int thread) {
  Fiber& fiber = fibers[thread];
  if (fiber.stack.empty()) {
    fiber.stack.resize(16 << 10);
    // Six registers, then where to return to, aligned as after a call.
    fiber.stack.end()[-2] = reinterpret_cast<void*>(FiberMain);
    fiber.top = static_cast<void*>(&fiber.stack.end()[-8]);
  }
  threadIdx = {static_cast<unsigned>(thread), 0, 0};
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, static_cast<void*>(fiber.stack.data()),
                                 fiber.stack.size() * sizeof(void*));
  SwitchStack(&scheduler.top, fiber.top);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

// Until each lane is done or at the block's barrier. True if any is at the barrier.
bool RunWarp(int first, bool backwards) {
  while (true) {
    std::array<int, 4> counts = {};
    for (int i = 0; i < kWarp; ++i) {
      const int thread = first + (backwards ? kWarp - 1 - i : i);
      if (fibers[thread].state != State::kDone) Resume(thread);
      ++counts[static_cast<int>(fibers[thread].state)];
    }
    const int meeting = counts[static_cast<int>(State::kAtWarp)];
    if (meeting == 0) return counts[static_cast<int>(State::kAtBlock)] > 0;
    if (meeting != kWarp) Die("only a part of a warp reached an instruction for all of its lanes");
  }
}

void RunBlock(int threads, bool backwards) {
  for (int thread = 0; thread < threads; ++thread) {
    fibers[thread].state = State::kReady;
    fibers[thread].meetings = 0;
  }
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (int first = 0; first < threads; first += kWarp)
      waiting |= RunWarp(backwards ? threads - kWarp - first : first, backwards);
    for (int thread = 0; waiting && thread < threads; ++thread) {
      if (fibers[thread].state == State::kDone) Die("only a part of a block reached a barrier");
    }
  }
}

}  // namespace

void RunGrid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel) {
  static uint64_t launches = 0;
  const bool backwards = FoldKey(0, ++launches) % 2 == 0;
  if (threads % kWarp != 0) Die("the harness runs whole warps only");
  running = &kernel;
  gridDim = blocks;
  const unsigned count = blocks.x * blocks.y;
  for (unsigned i = 0; i < count; ++i) {
    const unsigned block = backwards ? count - 1 - i : i;
    blockIdx = {block % blocks.x, block / blocks.x, 0};
    std::vector<std::byte> memory(shared_bytes, std::byte{0xff});
    shared_memory = memory.data();
    RunBlock(threads, backwards);
  }
}

std::byte* SharedMemory() { return shared_memory; }

void WaitForBlock() { Yield(State::kAtBlock); }

void StartCopy(void* to, const void* from, size_t bytes) {
  std::memset(to, 0xff, bytes);
  fibers[threadIdx.x].copies.push_back({to, from, bytes});
}

void FinishCopies() {
  std::vector<Copy>& copies = fibers[threadIdx.x].copies;
  for (const Copy& copy : copies)
    copy.from ? std::memcpy(copy.to, copy.from, copy.bytes) : std::memset(copy.to, 0, copy.bytes);
  copies.clear();
}

const Offer* MeetWarp(const Offer& own) {
  const unsigned thread = threadIdx.x;
  auto& round = offers[fibers[thread].meetings++ % 2];
  round[thread] = own;
  Yield(State::kAtWarp);
  return &round[thread - thread % kWarp];
}

void Die(const char* reason) {
  std::fprintf(stderr, "CUDA harness: %s\n", reason);
  std::abort();
}

}  // namespace lockstep::harness
