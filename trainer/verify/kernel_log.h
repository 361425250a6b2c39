// A record of the kernels that a rank runs in its forward and backward passes. It knows a value by
// the hash of its bytes, so records of different modes, ranks and orders of work can be compared.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/scoped.h"
#include "ops/watch/kernel_watcher.h"

namespace lockstep::trainer {

struct KernelCall {
  std::string op;
  std::string module;
  std::string result;  // The type of its first output.
  bool backward = false;
  uint64_t signature = 0;  // Of the op, the module, the attributes and all types.
  std::vector<uint64_t> inputs;
  std::vector<uint64_t> outputs;
};

using KernelCalls = std::vector<KernelCall>;

// For sending to another rank.
std::string CallsToText(const KernelCalls& calls);
KernelCalls CallsFromText(const std::string& text);

// Records while it lives. It leaves out collectives, gradient sums and the update, whose operands
// rightly depend on the layout.
class KernelLog final : public KernelWatcher {
 public:
  // The calls since the last time.
  KernelCalls Take() { return std::exchange(calls_, {}); }

 private:
  void Run(const OpDef& op, const Call& call, std::string_view module) override;

  KernelCalls calls_;
  ScopedValue<KernelWatcher*> watching_{Current(), this};
};

}  // namespace lockstep::trainer
