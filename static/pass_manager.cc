#include "static/pass_manager.h"

#include "core/status.h"
#include "static/text.h"
#include "static/verifier.h"

namespace lockstep::ir {

absl::Status RunPasses(const std::vector<Pass>& passes, const PassObserver& observer,
                       Program& program) {
  const auto run = [&](const Pass& pass) {
    WithContext("the pass '" + pass.name + "'", [&] {
      pass.run(program);
      if (observer) observer(pass.name, Print(program));
      OrThrow(Verify(program));
    });
  };
  return CatchErrors([&] {
    for (const Pass& pass : passes) run(pass);
  });
}

}  // namespace lockstep::ir
