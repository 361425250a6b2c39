#include "trainer/tasks/id_limits.h"

#include "core/status.h"
#include "static/tracer.h"
#include "trainer/loop/inference.h"
#include "trainer/setup/families.h"

namespace lockstep::trainer {
namespace {

ir::StaticProgram TraceOf(const Task& task, const TaskContext& context) {
  const auto model =
      OwnFamily(context.spec)->make(nn::Root(0), models::Config(context.config), task.head());
  const uint64_t key = 0;
  return ir::Trace(EvalWork(task, *model).micro_batch,
                   task.Collate({task.Longest()}, {&key, 1}).feed.types)
      .program;
}

}  // namespace

std::map<std::string, IdLimit> IdLimitsOf(const Task& task, const TaskContext& context) {
  const absl::StatusOr<ir::StaticProgram> program =
      CatchErrors([&] { return TraceOf(task, context); });
  if (!program.ok()) return {};
  const std::vector<ir::ValueId> roots = program->Roots();
  std::map<std::string, IdLimit> limits;
  for (const ir::Instruction& instruction : program->instructions) {
    const std::optional<IdLookup>& lookup = instruction.op->looks_up;
    if (!lookup) continue;
    const Shape& shape = program->values[instruction.inputs[0]].type.shape;
    const Dim& count = (lookup->axis < 0 ? shape.end() : shape.begin())[lookup->axis];
    const ir::Value& ids = program->values[roots[instruction.inputs[1]]];
    if (ids.source != ir::Source::kInput || !count.is_constant()) continue;
    IdLimit& limit = limits.try_emplace(ids.name, IdLimit{count.value(), true}).first->second;
    limit = {std::min(limit.count, count.value()), limit.may_be_ignored && lookup->may_be_ignored};
  }
  return limits;
}

}  // namespace lockstep::trainer
