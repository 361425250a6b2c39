// Rectangles of arrays, and fetching them ahead of their use.
#pragma once

#include <algorithm>

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

// `lines` runs of `length` elements, `stride` apart.
struct Patch {
  const Array* array = nullptr;
  int64_t offset = 0;
  int64_t stride = 0;
  int64_t lines = 0;
  int64_t length = 0;
};

// Requests a patch from memory a little at a time, while other work goes on.
class Prefetcher {
 public:
  Prefetcher() = default;

  // It is done after about so many calls.
  Prefetcher(const Patch& patch, int64_t calls) {
    if (patch.array == nullptr || patch.lines <= 0 || patch.length <= 0) return;
    const int64_t size = SizeOf(patch.array->dtype);
    line_ = patch.array->as<char>() + patch.offset * size;
    stride_ = patch.stride * size;
    bytes_ = patch.length * size;
    lines_ = patch.lines;
    each_call_ = CeilDiv(lines_ * CeilDiv(bytes_, kLine), std::max<int64_t>(1, calls));
  }

  bool done() const { return lines_ == 0; }

  void Advance() {
    for (int64_t i = 0; i < each_call_ && lines_ > 0; ++i) {
      __builtin_prefetch(line_ + at_, 0, 2);
      at_ += kLine;
      if (at_ >= bytes_) {
        at_ = 0;
        line_ += stride_;
        --lines_;
      }
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  const char* line_ = nullptr;
  int64_t stride_ = 0;
  int64_t bytes_ = 0;
  int64_t lines_ = 0;
  int64_t each_call_ = 0;
  int64_t at_ = 0;
};

}  // namespace lockstep::kernels::cpu
