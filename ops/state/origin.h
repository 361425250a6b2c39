// Where a weight's values come from, a file or an initializer, while it has no memory yet. They can
// be read there a piece at a time, so a weight is encoded without ever being whole in fp32.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "ops/tensor.h"

namespace lockstep {

// Writes the values from element `start` on. Several threads may call it at once.
using ValueReader = std::function<void(int64_t start, std::span<float> values)>;

struct Origin {
  DType dtype;  // It holds the values exactly.

  // It expires when the weight gets its memory, or other values, and so holds no file open.
  std::weak_ptr<const ValueReader> read;
};

// Overwrites a float tensor: now, or if it has no memory yet, when it is first used.
void FillFrom(const Tensor& tensor, DType exact_in, ValueReader read);

// Fills a host array of floats, a piece at a time on all threads. Returns false if it had to round.
bool ReadRounded(const ValueReader& read, int64_t size, DType dtype, void* data);

}  // namespace lockstep
