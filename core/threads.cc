#include "core/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int kMaxThreads = 1024;

int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// Kernels follow each other within microseconds, so a waiting thread spins before it sleeps. It
// does not yield meanwhile: on a busy machine, each yield would cost a whole time slice.
void AwaitChange(const std::atomic<int>& value, int old) {
  for (int spin = 0; spin < 4000; ++spin) {
    if (value.load(std::memory_order_acquire) != old) return;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  value.wait(old, std::memory_order_acquire);
}

class Pool {
 public:
  explicit Pool(int threads) : threads_(threads), unclaimed_(threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this, i] { Work(i); });
  }

  ~Pool() {
    stopping_ = true;
    Start();
  }

  void Run(int64_t tasks, absl::FunctionRef<void(int64_t)> task) {
    task_ = &task;
    tasks_ = tasks;
    next_.store(threads_, std::memory_order_relaxed);
    working_.store(threads_, std::memory_order_relaxed);
    for (std::atomic<bool>& share : unclaimed_) share.store(true, std::memory_order_release);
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
    if (!unclaimed_[thread].exchange(false, std::memory_order_acquire)) return;
    TakeTasks(thread);
    if (working_.fetch_sub(1, std::memory_order_acq_rel) == 1) working_.notify_one();
  }

  // Thread i starts with task i, so consecutive kernels find their rows in the same core's cache.
  void TakeTasks(int thread) {
    try {
      for (int64_t i = thread; i < tasks_; i = next_.fetch_add(1, std::memory_order_relaxed)) {
        (*task_)(i);
      }
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      failure_ = std::current_exception();
    }
  }

  const int threads_;
  std::vector<std::atomic<bool>> unclaimed_;  // For each thread's share.
  std::atomic<bool> stopping_ = false;
  const absl::FunctionRef<void(int64_t)>* task_ = nullptr;
  int64_t tasks_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(64) std::atomic<int> generation_ = 0;
  alignas(64) std::atomic<int> working_ = 0;
  alignas(64) std::atomic<int64_t> next_ = 0;
  std::vector<std::jthread> workers_;
};

std::atomic<int> thread_count = 0;
std::atomic<bool> pool_in_use = false;  // Guards `pool`.
Pool* pool = nullptr;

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
  if (tasks <= 1 || ThreadCount() == 1 || pool_in_use.exchange(true, std::memory_order_acquire)) {
    for (int64_t i = 0; i < tasks; ++i) task(i);
    return;
  }
  const PoolRelease release;
  if (pool == nullptr) pool = new Pool(ThreadCount());
  pool->Run(tasks, task);
}

void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kLeastWork = 8 << 10;
  if (count == 0) return;
  const int64_t tasks =
      std::clamp<int64_t>(count * cost / kLeastWork, 1, std::min<int64_t>(count, ThreadCount()));
  ParallelTasks(tasks, [&](int64_t i) { body(count * i / tasks, count * (i + 1) / tasks); });
}

}  // namespace lockstep
