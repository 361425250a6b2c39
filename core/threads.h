// The process's compute threads.
//
// Work is split by outputs, never inside a sum, so the thread count changes no bit of a result.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace lockstep {

// The default is the number of cores that the process may run on.
void SetThreadCount(int threads);
int ThreadCount();

// Calls `task(i)` for each i in [0, tasks), and rethrows an exception of one of them. A nested
// call, or one made while another thread's is under way, runs on the caller alone.
void ParallelTasks(int64_t tasks, absl::FunctionRef<void(int64_t)> task);

// Calls `body(begin, end)` on ranges that cover [0, count). `cost` is about the number of elements
// that one item touches; little work stays on the caller.
void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace lockstep
