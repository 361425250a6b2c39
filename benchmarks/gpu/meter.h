// Follows one training step on the CUDA back end, and says what each kernel has to do.
//
// An array counts once for each kernel that reads or writes it, and scratch memory twice. So a row
// that a kernel reads again is taken to be in the cache.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/dtype.h"

namespace lockstep::meter {

enum class Kind : uint8_t { kProducts, kAttention, kLoss, kElementwise, kUpdate };
inline constexpr std::string_view kKindNames[] = {"products", "attention", "loss", "elementwise",
                                                  "sums and update"};

struct Work {
  double read = 0;  // In bytes.
  double written = 0;
  double flops = 0;
  DType dtype = DType::kF32;  // Of the factors.
  int64_t classes = 0;        // Of the logits.
  double scratch = 0;         // It is part of the bytes above.
};

class Listener {
 public:
  virtual ~Listener() = default;

  virtual void Begin() = 0;
  virtual void BeforeKernel(std::string_view /*name*/) {}
  virtual void AfterKernel(std::string_view name, Kind kind, const Work& work) = 0;
  virtual void Report() = 0;  // Only on rank 0.
};

// Runs the command line of `lockstep train` on CUDA, in a scratch folder. The step that it follows
// goes from the second gradient norm to the third, and the process then ends. Otherwise it returns
// the exit status.
int FollowOneStep(int argc, char** argv, Listener& listener);

}  // namespace lockstep::meter
