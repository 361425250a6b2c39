// What a template may use up. It comes with a downloaded model, so it is not trusted.
//
// Steps bound both time and memory: whatever takes time or memory in proportion to a size spends
// steps in proportion, before it starts. They are counted, not timed, so every machine agrees.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::jinja {

inline constexpr size_t kMaxSourceBytes = 1 << 20;
inline constexpr size_t kMaxNameBytes = 200;
inline constexpr size_t kMaxTextBytes = 1 << 25;  // Of a string, and of the output.
inline constexpr int64_t kMaxSteps = 1 << 24;
inline constexpr int kMaxNesting = 100;     // Of brackets and tags, and of lists and dicts.
inline constexpr int kMaxTreeHeight = 300;  // Each operator of a chain is one level.
inline constexpr int kMaxRunDepth = 600;    // Of tags and expressions, through all macro calls.

// While it lives, its thread may spend kMaxSteps. Outside one, nothing is counted.
class StepBudget {
 public:
  StepBudget();
  ~StepBudget();
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;

  int64_t spent() const { return spent_; }

 private:
  friend void Spend(size_t steps);

  StepBudget* outer_;
  int64_t spent_ = 0;
};

void Spend(size_t steps);

// For reading or copying text.
inline void SpendOnBytes(size_t bytes) { Spend(1 + bytes / 16); }

void RequireTextFits(size_t bytes);

// Counts one more level in `depth` while it lives.
class NestingScope {
 public:
  NestingScope(int& depth, int limit);
  ~NestingScope() { --depth_; }
  NestingScope(const NestingScope&) = delete;
  NestingScope& operator=(const NestingScope&) = delete;

 private:
  int& depth_;
};

}  // namespace lockstep::jinja
