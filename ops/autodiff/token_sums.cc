#include "ops/autodiff/token_sums.h"

#include <algorithm>

#include "core/memory/buffer.h"
#include "ops/autodiff/rule.h"
#include "ops/placement/token_runs.h"

namespace lockstep {
namespace {

Tensors SwapGradients(const Backprop& b) {
  return {SwapBack(b.dy(), b.attrs, b.input_type(0).shape)};
}

const bool kSwapRules = DefineGradients({
    {.op = "swap_parts", .gradients = SwapGradients, .passes_each = true},
    {"take_part", {}, SwapGradients},
});

}  // namespace

Tensor SumOverTokens(const TokenSum& sum, absl::FunctionRef<Tensor(const TokenSum&)> compute) {
  const SharedRuns runs = Context().token_runs;
  if (!runs) return compute(sum);
  // A GPU's products want whole packs. And a lone column would be summed in another order.
  constexpr int64_t kPack = 8;
  const int64_t features = sum.by_feature[0].dim(-1).value();
  const int64_t own =
      std::min(features, RoundUp(CeilDiv(features, distributed::Group(runs->over).size()), kPack));
  TokenSum part{.axis = sum.axis};
  for (const Tensor& x : sum.by_feature)
    part.by_feature.push_back(
        SwapParts(x, {runs->over, x.rank() - 1, runs->axis}, own, runs->tokens));
  for (const Tensor& x : sum.whole) part.whole.push_back(GatherRuns(x, runs, runs->outer));
  const TokenRunScope outer(runs->outer);
  const Tensor result = SumOverTokens(std::exchange(part, {}), compute);
  return SwapParts(result, {.over = runs->over, .join = sum.axis}, 0, features);
}

}  // namespace lockstep
