#include "ops/autodiff/rule.h"

#include <map>

#include "glog/logging.h"
#include "ops/autodiff/token_sums.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"

namespace lockstep {
namespace {

std::map<std::string_view, GradientRule>& Rules() {
  static auto* const rules = new std::map<std::string_view, GradientRule>;
  return *rules;
}

}  // namespace

bool DefineGradients(const std::vector<GradientRule>& rules) {
  for (const GradientRule& rule : rules) {
    CHECK(Rules().emplace(rule.op, rule).second) << rule.op << " has two gradient rules";
  }
  return true;
}

const GradientRule* FindGradientRule(std::string_view op) {
  const auto found = Rules().find(op);
  return found == Rules().end() ? nullptr : &found->second;
}

Tensor SumTo(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const auto sum = [](const Tensor& x, const Shape& to) {
    return Apply(FindOp("sum"), {x}, {{"shape", to}, DTypeEntry(DType::kF32)});
  };
  if (!Context().token_runs || std::ssize(shape) == gradient.rank()) return sum(gradient, shape);
  const auto axes = static_cast<int>(shape.size());
  Require(axes > 0 && shape.back() == gradient.dim(-1), "ranks that divide the tokens cannot sum ",
          gradient.type(), " to ", ToString(shape));
  return SumOverTokens({.by_feature = {gradient}, .axis = axes - 1}, [&](const TokenSum& all) {
    Shape own = shape;
    own.back() = all.by_feature[0].dim(-1);
    return sum(all.by_feature[0], own);
  });
}

}  // namespace lockstep
