// Mixed precision: ops cast their own inputs, in both modes. Weights stay in fp32.
//
//   const amp::AutocastScope autocast({.dtype = DType::kBF16});
//   Backward(Mean(CrossEntropy(model(x), labels)));
//
// Products and attention take 16 bits. Sums, softmax, exp, log and pow take fp32. Norms and
// cross-entropy take their input as it is, and compute in fp32. Other ops promote to their widest
// input.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/scoped.h"

namespace lockstep {
class CastPolicy;
}

namespace lockstep::amp {

enum class Level : uint8_t {
  kO1,  // Only the ops that take 16 bits round a weight.
  kO2,  // All ops do, except norms and the fp32 ones. Implies `keep_weight_copies`.
};

struct AutocastOptions {
  DType dtype = DType::kBF16;  // f32 turns autocast off. With f16, use a LossScaler.
  Level level = Level::kO1;

  // Keeps a 16-bit copy of each weight, which the update refreshes, in place of a cast at each use.
  // It changes no bit.
  bool keep_weight_copies = false;

  // More ops to take 16 bits, and to take fp32, by their names in a program's text or in Paddle.
  std::vector<std::string> white_list;
  std::vector<std::string> black_list;
};

class [[nodiscard]] AutocastScope {
 public:
  // Throws if a list names no op.
  explicit AutocastScope(const AutocastOptions& options = {});

 private:
  ScopedValue<std::shared_ptr<const CastPolicy>> policy_;
};

}  // namespace lockstep::amp
