// Launches that are put off, so that like ones can go as one.
//
// One batch is open at a time. It goes before anything else is queued, unless that is a kernel of
// an op whose arrays it has nothing to do with. Callers hold GpuMutex.
#pragma once

#include <cstdint>

#include "kernels/backend.h"

namespace lockstep::kernels::cuda {

struct Bytes {
  Bytes() = default;
  Bytes(const void* data, int64_t count)
      : start(reinterpret_cast<uintptr_t>(data)), end(data ? start + count : start) {}
  explicit Bytes(const Array& x) : Bytes(x.data, x.size() * SizeOf(x.dtype)) {}

  bool Overlaps(Bytes other) const { return start < other.end && other.start < end; }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

class Batch {
 public:
  // Queues its tasks on the current stream, and forgets them.
  virtual void Send() = 0;

  // Whether later work that reads these bytes, or writes them, may run first.
  virtual bool LetsPass(Bytes bytes, bool written) const = 0;

 protected:
  ~Batch() = default;
};

// After sending the one that was open.
void Open(Batch& batch);
bool IsOpen(const Batch& batch);

void SendOpenBatch();

// Before a kernel of the running op.
void SendOpenBatchUnlessPassed();

// The memory may now be given out as scratch, which is among no op's arrays.
void NoteFreed(Bytes bytes);

}  // namespace lockstep::kernels::cuda
