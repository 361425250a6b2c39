#include "data/chat/jinja/limits.h"

#include <utility>

#include "core/error.h"

namespace lockstep::jinja {
namespace {

thread_local StepBudget* current_budget = nullptr;

}  // namespace

StepBudget::StepBudget() : outer_(std::exchange(current_budget, this)) {}
StepBudget::~StepBudget() { current_budget = outer_; }

void Spend(size_t steps) {
  if (current_budget == nullptr) return;
  if (steps > static_cast<size_t>(kMaxSteps - current_budget->spent_))
    Fail("the template takes more than ", kMaxSteps, " steps");
  current_budget->spent_ += static_cast<int64_t>(steps);
}

void RequireTextFits(size_t bytes) {
  if (bytes > kMaxTextBytes) Fail("a text is longer than ", kMaxTextBytes >> 20, " MiB");
}

NestingScope::NestingScope(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) Fail("the template nests deeper than ", limit, " levels");
  ++depth_;
}

}  // namespace lockstep::jinja
