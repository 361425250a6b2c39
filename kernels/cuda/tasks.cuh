// Many small tasks of one kind in one launch. Each has a run of the grid's blocks.
//
// A Task has these:
//   __device__ void Run(int64_t block, int64_t blocks) const;  // For each of its blocks.
//   bool MayRunBeside(const Task& earlier) const;
//   bool LetsPass(Bytes bytes, bool written) const;            // Optional: see Batch.
#pragma once

#include <vector>

#include "kernels/cuda/arrays.cuh"
#include "kernels/cuda/batch.h"

namespace lockstep::kernels::cuda {

// A block's share of a long array.
inline constexpr int64_t kBlockElements = int64_t{4} * kThreads * kPack;

// Calls body(at, n) for this thread's packs of that share.
template <typename Body>
__device__ inline void ForPacksOfBlock(int64_t block, int64_t size, const Body& body) {
  const int64_t start = block * kBlockElements;
  ForOwnPacks({static_cast<int>(threadIdx.x), kThreads},
              size - start < kBlockElements ? size - start : kBlockElements,
              [&](int64_t offset, int n) { body(start + offset, n); });
}

template <typename Task>
struct Tasks {
  // A kernel's arguments have 4096 bytes.
  static constexpr int kMost = (4096 - 16) / (sizeof(Task) + sizeof(unsigned));

  int count;
  unsigned ends[kMost];  // Of each one's blocks.
  Task tasks[kMost];
};

template <typename Task>
__global__ void __launch_bounds__(kThreads, 2)
    TasksKernel(const __grid_constant__ Tasks<Task> all) {
  int index = 0;
  while (blockIdx.x >= all.ends[index]) ++index;
  const unsigned first = index == 0 ? 0 : all.ends[index - 1];
  all.tasks[index].Run(blockIdx.x - first, all.ends[index] - first);
}

template <typename Task>
class BatchOf final : public Batch {
 public:
  // `kept` is scratch that the task reads.
  static void Add(const Task& task, int64_t blocks, Buffer kept = {}) {
    const std::scoped_lock lock(GpuMutex());
    static auto* const batch = new BatchOf;
    if (!batch->HasRoomFor(task)) Open(*batch);
    Tasks<Task>& all = batch->all_;
    all.ends[all.count] = batch->Blocks() + static_cast<unsigned>(std::max<int64_t>(1, blocks));
    all.tasks[all.count++] = task;
    batch->kept_bytes_ += kept.size();
    batch->kept_.push_back(std::move(kept));
    if (batch->kept_bytes_ > kMostKept) SendOpenBatch();
  }

  void Send() override {
    const unsigned blocks = Blocks();
    const std::vector<Buffer> kept = std::exchange(kept_, {});
    all_.count = 0;
    kept_bytes_ = 0;
    Launch(TasksKernel<Task>, blocks, kThreads, all_);
  }

  bool LetsPass(Bytes bytes, bool written) const override {
    if constexpr (requires { &Task::LetsPass; }) {
      return ForAll([&](const Task& task) { return task.LetsPass(bytes, written); });
    } else {
      return false;
    }
  }

 private:
  static constexpr int64_t kMostKept = 32 << 20;  // It is then still in the cache.

  template <typename Test>
  bool ForAll(const Test& test) const {
    return std::all_of(all_.tasks, all_.tasks + all_.count, test);
  }

  unsigned Blocks() const { return all_.count == 0 ? 0 : all_.ends[all_.count - 1]; }

  bool HasRoomFor(const Task& task) const {
    return IsOpen(*this) && all_.count < Tasks<Task>::kMost &&
           ForAll([&](const Task& earlier) { return task.MayRunBeside(earlier); });
  }

  Tasks<Task> all_{};
  std::vector<Buffer> kept_;
  int64_t kept_bytes_ = 0;
};

}  // namespace lockstep::kernels::cuda
