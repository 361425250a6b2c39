// The pretend GPU behind the doubles of the CUDA runtime, cuBLASLt and NCCL.
//
// Work runs only when the host asks about it or has gone quiet, and in the least helpful order that
// streams and events allow. So a missing wait gives wrong values. The host's own code faults if it
// touches the GPU's memory, and AddressSanitizer guards the end of each allocation.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

namespace lockstep::doubles {

// Each call of the doubles holds this.
std::unique_lock<std::recursive_mutex> Enter();

// `step` is called until it returns true. The stream must be one that was created.
bool Enqueue(cudaStream_t stream, std::function<bool()> step);

// Whether the GPU can address all of these bytes.
bool IsAddressable(const void* start, size_t bytes);

cudaError_t Launch(const void* kernel, dim3 blocks, int threads, size_t shared, cudaStream_t stream,
                   std::function<void()> thread);

// From now on, queued work also runs when the host has made no call for a while.
void RunInBackground();

struct Controls {
  // Otherwise the first stream goes as far as it can before any other. A process starts with this
  // set if the variable LOCKSTEP_SIDE_STREAMS_FIRST is 1.
  bool side_streams_first = false;
  size_t memory_bytes = size_t{4} << 30;
  bool computes = true;  // If not, from the first call on, work is only checked and counted.
  bool network_fails = false;
  bool abort_hangs = false;
  bool has_algorithms = true;  // For cuBLASLt's heuristic to offer.

  // If set, it gets a letter as work runs: k for a kernel, and i and o for copies in and out.
  std::string* order = nullptr;

  int64_t launches = 0;      // Of kernels, products, copies and fills.
  int64_t copied_bytes = 0;  // To and from the host.
  int64_t nccl_calls = 0;
  int64_t nccl_bytes = 0;
  int64_t allocations = 0;
  int64_t queries = 0;  // Each is the host asking whether the GPU has come so far.
  int64_t aborts = 0;
};

Controls& TheControls();

}  // namespace lockstep::doubles
