#include "ops/autodiff/rule.h"

#include <map>

#include "glog/logging.h"
#include "ops/core/infer.h"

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
  return Apply(FindOp("sum"), {gradient}, {{"shape", shape}, DTypeEntry(DType::kF32)});
}

}  // namespace lockstep
