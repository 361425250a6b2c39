#include "trainer/verify/first_fault.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/math/random.h"

namespace lockstep::trainer {
namespace {

uint64_t KeyWithInputs(const KernelCall& call) {
  uint64_t key = call.signature;
  for (const uint64_t input : call.inputs) key = FoldKey(key, input);
  return key;
}

// All that the reference has done, whatever the rank and the order.
struct ReferenceIndex {
  explicit ReferenceIndex(const std::vector<KernelCalls>& ranks) {
    for (const KernelCalls& all : ranks) {
      for (const KernelCall& call : all) {
        signatures.insert(call.signature);
        calls.insert(KeyWithInputs(call));
        values.insert(call.inputs.begin(), call.inputs.end());
        values.insert(call.outputs.begin(), call.outputs.end());
      }
    }
  }

  bool Lacks(uint64_t value) const { return !values.contains(value); }

  // A pass makes ops of its own, whose values eager mode need not have. So only a call of a kind
  // that the reference makes too can be judged.
  bool Contradicts(const KernelCall& call) const {
    return signatures.contains(call.signature) &&
           std::ranges::any_of(call.outputs, [&](uint64_t value) { return Lacks(value); });
  }

  std::unordered_set<uint64_t> signatures;
  std::unordered_set<uint64_t> calls;
  std::unordered_set<uint64_t> values;
};

bool Computes(const KernelCall& call, uint64_t value) {
  return std::ranges::count(call.outputs, value) != 0;
}

// A reference on several tensor ranks shares a fault that depends on the rank. But those ranks all
// give a user's op the same inputs, so they can be held against each other.
std::optional<FaultyCall> FindUnsteadyCustomOp(const std::vector<KernelCalls>& layout) {
  std::unordered_map<uint64_t, const KernelCall*> first_calls;
  for (int rank = 0; rank < std::ssize(layout); ++rank) {
    for (const KernelCall& call : layout[rank]) {
      if (!call.op.starts_with("custom.")) continue;
      if (first_calls.emplace(KeyWithInputs(call), &call).first->second->outputs != call.outputs)
        return FaultyCall{FaultyCall::kSameInputs, rank, call};
    }
  }
  return std::nullopt;
}

// Follows the wrong inputs of a rank's call back to the first call that they came through.
FaultyCall TraceBack(const std::vector<KernelCalls>& layout, int rank, int64_t at,
                     const ReferenceIndex& reference) {
  const KernelCalls& calls = layout[rank];
  const auto reads_wrong_result = [&](const KernelCall& producer) {
    return std::ranges::any_of(calls[at].inputs, [&](uint64_t input) {
      return reference.Lacks(input) && Computes(producer, input);
    });
  };
  for (int64_t earlier = at - 1; earlier >= 0; --earlier) {
    if (reads_wrong_result(calls[earlier])) at = earlier;
  }
  const KernelCall& call = calls[at];
  if (reference.calls.contains(KeyWithInputs(call))) return {FaultyCall::kSameInputs, rank, call};
  if (std::ranges::none_of(call.inputs, [&](uint64_t input) { return reference.Lacks(input); }))
    return {FaultyCall::kOtherCall, rank, call};
  const bool received = std::ranges::any_of(layout, [&](const KernelCalls& other) {
    return &other != &calls && std::ranges::any_of(other, reads_wrong_result);
  });
  return {received ? FaultyCall::kFromOtherRank : FaultyCall::kOtherInput, rank, call};
}

}  // namespace

std::optional<FaultyCall> FindFirstFault(const std::vector<KernelCalls>& layout,
                                         const std::vector<KernelCalls>& reference) {
  std::optional<FaultyCall> best;
  if (reference.size() > 1) best = FindUnsteadyCustomOp(layout);
  const ReferenceIndex index(reference);
  for (int rank = 0; rank < std::ssize(layout); ++rank) {
    const auto wrong = std::ranges::find_if(
        layout[rank], [&](const KernelCall& call) { return index.Contradicts(call); });
    if (wrong == layout[rank].end()) continue;
    FaultyCall found = TraceBack(layout, rank, wrong - layout[rank].begin(), index);
    if (!best || found.evidence < best->evidence) best = std::move(found);
  }
  return best;
}

}  // namespace lockstep::trainer
