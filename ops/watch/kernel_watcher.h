// Lets `lockstep verify` see what each kernel reads and writes, in either mode.
#pragma once

#include <string_view>

namespace lockstep {

struct Call;
struct OpDef;

class KernelWatcher {
 public:
  virtual ~KernelWatcher() = default;

  // In place of op.kernel(call), which it must call. Context().role is that of the op.
  virtual void Run(const OpDef& op, const Call& call, std::string_view module) = 0;

  // That of the calling thread, or null.
  static KernelWatcher*& Current() {
    thread_local KernelWatcher* watcher = nullptr;
    return watcher;
  }
};

}  // namespace lockstep
