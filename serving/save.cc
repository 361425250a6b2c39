#include "serving/save.h"

#include "core/status.h"
#include "serving/folder.h"
#include "static/lowering.h"

namespace lockstep {

absl::Status SaveProgram(const CompiledFunction& function, const std::string& folder) {
  return CatchErrors([&] {
    constexpr char kSeveralRanks[] =
        "a function for several ranks cannot be saved; use SaveWeights, or `lockstep compile "
        "--for=training`";
    ir::Executor* executor = ir::Linker::ExecutorOf(function);
    Require(executor != nullptr, kSeveralRanks);
    ir::Traced traced{executor->program(), executor->State()};
    for (const ir::Instruction& instruction : traced.program.instructions)
      Require(!instruction.op->sends, kSeveralRanks);
    for (const auto& [name, tensor] : traced.state) Require(IsWhole(tensor), kSeveralRanks);
    if (traced.program.WritesState()) {
      std::map<const Storage*, std::string> names;
      for (const auto& [name, tensor] : traced.state) {
        const auto [other, is_new] = names.emplace(&StorageOf(tensor), name);
        Require(is_new, "'", name, "' and '", other->second,
                "' share memory; reshape inside the function");
      }
    } else {
      ir::Freeze(traced, CurrentDevice() == Device::kCpu);
    }
    ProgramWriter writer(folder, /*replaces=*/true);
    writer.AddFunction("forward", 0, traced.program);
    for (const auto& [name, tensor] : traced.state) writer.AddTensor(name, tensor);
    writer.Commit(Json::Object{{"kind", "function"}});
  });
}

}  // namespace lockstep
