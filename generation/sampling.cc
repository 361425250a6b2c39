#include "generation/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/math/portable_math.h"
#include "kernels/backend.h"

namespace lockstep {
namespace {

const kernels::Backend& HostKernels() { return kernels::BackendFor(Device::kCpu); }

kernels::Array RowOf(std::span<const float> row) {
  return {const_cast<float*>(row.data()), DType::kF32, {std::ssize(row)}};
}

float Reduced(kernels::Reduction kind, std::span<const float> row) {
  float result = 0;
  HostKernels().reduce(kind, RowOf(row), {1}, RowOf({&result, 1}));
  return result;
}

}  // namespace

void RequireFinite(std::span<float> logits) {
  Require(std::isfinite(Reduced(kernels::Reduction::kSum, logits)) ||
              std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
          "the model's logits are not finite; its weights may be damaged, or if it was compiled "
          "with --fp16, it may need --bf16");
}

void TakeLogSoftmax(std::span<float> logits) {
  const std::vector<float> given(logits.begin(), logits.end());
  HostKernels().softmax(RowOf(given), /*log=*/true, RowOf(logits));
}

void DiscourageRepeats(const GenerateOptions& options, std::span<const int32_t> tokens,
                       std::span<float> scores) {
  if (const auto penalty = static_cast<float>(options.repetition_penalty); penalty != 1) {
    std::vector<bool> done(scores.size());
    for (const int32_t token : tokens) {
      if (token >= std::ssize(scores) || done[token]) continue;
      done[token] = true;
      scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
    }
  }
  const int64_t size = options.no_repeat_ngram_size;
  for (int64_t at = 0; size > 0 && at <= std::ssize(tokens) - size; ++at) {
    const int32_t last = tokens[at + size - 1];
    if (last < std::ssize(scores) &&
        std::ranges::equal(tokens.subspan(at, size - 1), tokens.last(size - 1)))
      scores[last] = -INFINITY;
  }
}

std::vector<int32_t> Likeliest(std::span<const float> scores, int64_t count) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::ranges::partial_sort(order, end, {}, [&](int32_t id) { return std::pair(-scores[id], id); });
  order.erase(end, order.end());
  return order;
}

int32_t ChooseToken(std::span<const float> logits, const GenerateOptions& options, double draw) {
  const float top = Reduced(kernels::Reduction::kMax, logits);
  Require(top > -INFINITY, "the settings rule out every token; relax no_repeat_ngram_size");
  if (options.temperature == 0)
    return static_cast<int32_t>(std::ranges::find(logits, top) - logits.begin());
  const auto weight_of = [&](int32_t id) {
    const double exponent = (logits[id] - top) / options.temperature;
    return exponent < -700 ? 0 : portable::Exp(exponent);
  };

  // Sorting a whole vocabulary takes longer than a step. So the order goes only as far as needed.
  const auto size = std::ssize(logits);
  const int64_t kept = options.top_k > 0 ? std::min(options.top_k, size) : size;
  std::vector<int32_t> order;
  std::vector<double> cumulative;
  const auto extend = [&](int64_t count) {
    order = Likeliest(logits, std::min(kept, count));
    for (size_t i = cumulative.size(); i < order.size(); ++i)
      cumulative.push_back((i == 0 ? 0 : cumulative.back()) + weight_of(order[i]));
  };
  // The first place in the order where `reached` holds, or else the last.
  const auto first_where = [&](const auto& reached) {
    for (int64_t i = 0;; ++i) {
      if (i == std::ssize(order)) extend(16 * std::max<int64_t>(4, i));
      if (reached(i) || i + 1 == kept) return i;
    }
  };
  double total = 0;
  if (kept < size) {
    extend(kept);
    total = cumulative.back();
  } else {
    for (int32_t id = 0; id < size; ++id) total += weight_of(id);
  }
  if (options.top_p < 1 || options.min_p > 0) {
    const auto is_rare = [&](int64_t i) { return weight_of(order[i]) < options.min_p; };
    const int64_t last = first_where(
        [&](int64_t i) { return is_rare(i) || cumulative[i] >= options.top_p * total; });
    total = cumulative[is_rare(last) ? last - 1 : last];
  }
  const int64_t place = first_where([&](int64_t i) { return cumulative[i] > draw * total; });
  // The sums in two orders may differ by a rounding, which must not choose what is ruled out.
  return weight_of(order[place]) > 0 ? order[place] : order[0];
}

}  // namespace lockstep
