#include "core/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/memory/buffer.h"

namespace lockstep {
namespace {

constexpr int kMaxThreads = 1024;

int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// A waiting thread spins before it sleeps. Waking a core is slow, most of all in a virtual machine,
// so it outlasts any gap within a step, unless the threads outnumber the cores. It does not yield
// meanwhile: on a busy machine, each yield would cost a whole time slice.
void AwaitChange(const std::atomic<int>& value, int old) {
  using Clock = std::chrono::steady_clock;
  static const int cores = AvailableCores();
  const auto end = Clock::now() + std::chrono::microseconds(ThreadCount() <= cores ? 3000 : 50);
  for (int spin = 1; spin % 64 != 0 || Clock::now() < end; ++spin) {
    if (value.load(std::memory_order_acquire) != old) return;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  value.wait(old, std::memory_order_acquire);
}

// The tasks that one thread starts with. It takes them from the front, so consecutive kernels find
// their rows in the same core's cache. A thread that has run out takes from the back.
struct alignas(64) Share {
  void Reset(uint64_t begin, uint64_t end) {
    range.store(begin << 32 | end, std::memory_order_relaxed);
  }

  std::optional<int64_t> Take(bool front) {
    uint64_t old = range.load(std::memory_order_relaxed);
    while (old >> 32 != static_cast<uint32_t>(old)) {
      if (range.compare_exchange_weak(old, front ? old + (uint64_t{1} << 32) : old - 1,
                                      std::memory_order_relaxed))
        return front ? old >> 32 : static_cast<uint32_t>(old) - 1;
    }
    return std::nullopt;
  }

  std::atomic<uint64_t> range;
  std::atomic<bool> unclaimed;
};

class ThreadPool {
 public:
  explicit ThreadPool(int threads) : threads_(threads), shares_(threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this, i] { Work(i); });
  }

  ~ThreadPool() {
    stopping_ = true;
    Start();
  }

  void Run(int64_t tasks, absl::FunctionRef<void(int64_t)> task) {
    task_ = &task;
    working_.store(threads_, std::memory_order_relaxed);
    for (int i = 0; i < threads_; ++i)
      shares_[i].Reset(CeilDiv(tasks * i, threads_), CeilDiv(tasks * (i + 1), threads_));
    for (Share& share : shares_) share.unclaimed.store(true, std::memory_order_release);
    Start();
    // The caller goes on to the share of any worker that has not woken, and so never waits for one.
    for (int thread = 0; thread < threads_; ++thread) Claim(thread);
    while (const int working = working_.load(std::memory_order_acquire)) {
      AwaitChange(working_, working);
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void Start() {
    generation_.fetch_add(1, std::memory_order_release);
    generation_.notify_all();
  }

  void Work(int thread) {
    for (int seen = 0;;) {
      AwaitChange(generation_, seen);
      seen = generation_.load(std::memory_order_acquire);
      if (stopping_) return;
      Claim(thread);
    }
  }

  void Claim(int thread) {
    if (!shares_[thread].unclaimed.exchange(false, std::memory_order_acquire)) return;
    TakeTasks(thread);
    if (working_.fetch_sub(1, std::memory_order_acq_rel) == 1) working_.notify_one();
  }

  void TakeTasks(int thread) {
    try {
      for (int other = 0; other < threads_; ++other) {
        Share& share = shares_[(thread + other) % threads_];
        while (const std::optional<int64_t> i = share.Take(other == 0)) (*task_)(*i);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      failure_ = std::current_exception();
    }
  }

  const int threads_;
  std::vector<Share> shares_;
  std::atomic<bool> stopping_ = false;
  const absl::FunctionRef<void(int64_t)>* task_ = nullptr;

  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(64) std::atomic<int> generation_ = 0;
  alignas(64) std::atomic<int> working_ = 0;

  std::vector<std::jthread> workers_;
};

std::atomic<int> thread_count = 0;
std::atomic<bool> pool_in_use = false;  // Guards `pool`.
ThreadPool* pool = nullptr;

struct PoolRelease {
  ~PoolRelease() { pool_in_use.store(false, std::memory_order_release); }
};

}  // namespace

void SetThreadCount(int threads) {
  Require(threads >= 1 && threads <= kMaxThreads, "the thread count must be from 1 to ",
          kMaxThreads, ", not ", threads);
  while (pool_in_use.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  const PoolRelease release;
  delete std::exchange(pool, nullptr);
  thread_count = threads;
}

int ThreadCount() {
  static const int cores = AvailableCores();
  const int chosen = thread_count.load(std::memory_order_relaxed);
  return chosen != 0 ? chosen : cores;
}

void ParallelTasks(int64_t tasks, absl::FunctionRef<void(int64_t)> task) {
  if (tasks <= 1 || tasks > UINT32_MAX || ThreadCount() == 1 ||
      pool_in_use.exchange(true, std::memory_order_acquire)) {
    for (int64_t i = 0; i < tasks; ++i) task(i);
    return;
  }
  const PoolRelease release;
  if (pool == nullptr) pool = new ThreadPool(ThreadCount());
  pool->Run(tasks, task);
}

void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kLeastWork = 8 << 10;
  if (count == 0) return;
  // Large jobs are cut finer, so that a thread whose core is slower gets less of them.
  const int64_t each =
      ThreadCount() == 1
          ? 1
          : std::clamp<int64_t>(count * cost / ThreadCount() / (4 * kLeastWork), 1, 16);
  const int64_t tasks = std::clamp<int64_t>(count * cost / kLeastWork, 1,
                                            std::min<int64_t>(count, each * ThreadCount()));
  ParallelTasks(tasks, [&](int64_t i) { body(count * i / tasks, count * (i + 1) / tasks); });
}

}  // namespace lockstep
