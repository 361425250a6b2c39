#include "static/pass_manager.h"

#include "core/status.h"
#include "glog/logging.h"
#include "static/ir/text.h"
#include "static/ir/verifier.h"

namespace lockstep::ir {

absl::Status RunPasses(const std::vector<Pass>& passes, const PassObserver& observer,
                       StaticProgram& program) {
  const auto run = [&](const Pass& pass) {
    WithContext("the pass '" + pass.name + "'", [&] {
      const size_t before = program.instructions.size();
      pass.run(program);
      VLOG(1) << "pass " << pass.name << ": from " << before << " to "
              << program.instructions.size() << " instructions";
      if (observer) observer(pass.name, Print(program));
      OrThrow(Verify(program));
    });
  };
  return CatchErrors([&] {
    for (const Pass& pass : passes) run(pass);
  });
}

}  // namespace lockstep::ir
