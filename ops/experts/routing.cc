#include "ops/experts/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/threads.h"
#include "ops/core/infer.h"
#include "ops/experts/expert_kernels.h"

namespace lockstep {
namespace {

// A NaN counts as the lowest score, so that a damaged model still has routes and fails at its loss.
void ChooseExperts(std::span<float> scores, std::vector<int64_t>& order,
                   std::span<int64_t> choices) {
  std::ranges::replace_if(scores, [](float score) { return std::isnan(score); }, -HUGE_VALF);
  order.resize(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::nth_element(
      order, order.begin() + std::ssize(choices) - 1,
      [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  std::copy_n(order.begin(), choices.size(), choices.begin());
  std::ranges::sort(choices);
}

// It runs on the host, which needs the experts' counts of rows to start their products anyway.
void RouteOnHost(const Call& c) {
  const int64_t experts = c.in[0].columns();
  const int64_t chosen = c.out[0].columns();
  std::vector<float> scores = OnHost<float>(c.in[0]);
  std::vector<int64_t> choices(c.out[0].size());
  ParallelFor(c.in[0].rows(), 16 * experts, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> order;
    for (int64_t token = begin; token < end; ++token) {
      ChooseExperts(std::span(scores).subspan(token * experts, experts), order,
                    std::span(choices).subspan(token * chosen, chosen));
    }
  });
  std::vector<int64_t> starts(experts + 1);
  for (const int64_t expert : choices) ++starts[expert + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> next = starts;
  std::vector<int64_t> places(choices.size());
  std::vector<int64_t> tokens(choices.size());
  for (int64_t place = 0; place < std::ssize(choices); ++place) {
    const int64_t row = next[choices[place]]++;
    places[row] = place;
    tokens[row] = place / chosen;
  }
  for (size_t i = 0; const std::vector<int64_t>* values : {&choices, &places, &tokens, &starts}) {
    CopyFromHost(CurrentDevice(), values->data(), std::ssize(*values) * SizeOf(DType::kI64),
                 c.out[i++].data);
  }
}

const OpDef& kRoute = DefineOp({
    .name = "route",
    .inputs = 1,
    .amp = AmpClass::kFull,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Require(in[0].dtype == DType::kF32 && in[0].rank() == 2,
              "the scores must be f32 [tokens, experts]");
      const int64_t experts = Width(in[0]).value();
      const int64_t chosen = attrs.Int("chosen");
      Require(chosen >= 1 && chosen <= experts, "it cannot choose ", chosen, " of ", experts,
              " experts");
      const TensorType rows{DType::kI64, {in[0].shape[0] * chosen}};
      return {{DType::kI64, Rows(in[0], {chosen})}, rows, rows, {DType::kI64, {experts + 1}}};
    },
    .kernel = RouteOnHost,
});

const OpDef& kSumRowsByToken = DefineOp({
    .name = "sum_rows_by_token",
    .inputs = 2,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireFloat(in[0]);
      RequireType("the tokens", in[1], {DType::kI64, Rows(in[0])});
      return {{DType::kF32, {attrs.Length("count"), Width(in[0])}}};
    },
    .kernel = [](const Call& c) { c.backend.embedding_grad(c.in[0], c.in[1], c.out[0]); },
});

}  // namespace

Routes Route(const Tensor& scores, int64_t chosen) {
  const Tensors routes = ApplyAll(kRoute, {scores.Detach()}, {{"chosen", chosen}});
  return {routes[0], routes[1], routes[2], routes[3]};
}

Tensor SumRowsByToken(const Tensor& rows, const Tensor& tokens, const Dim& count) {
  return Apply(kSumRowsByToken, {rows, tokens}, {{"count", Shape{count}}});
}

}  // namespace lockstep
