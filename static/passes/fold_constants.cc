
#include "core/math/random.h"
#include "core/memory/accelerator.h"
#include "core/text.h"
#include "static/exec/executor.h"
#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

// What is known of a value that follows from state alone.
struct Constant {
  uint64_t hash = 0;   // Of how it is computed.
  double sources = 0;  // The bytes of state behind it.
  std::string origin;  // The first of that state.
};

bool IsFixed(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

struct AttrText {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(double value) const { return ShortestDigits(value); }
  std::string operator()(const std::string& value) const { return value; }
  std::string operator()(const Shape& value) const { return ToString(value); }
};

std::vector<std::optional<Constant>> FindConstants(const StaticProgram& program) {
  std::vector<std::optional<Constant>> constants(program.values.size());
  for (size_t id = 0; id < constants.size(); ++id) {
    const Value& value = program.values[id];
    if (value.source == Source::kState)
      constants[id] = {FoldKey(0, value.name), static_cast<double>(value.type.bytes()), value.name};
  }
  for (const Instruction& instruction : program.instructions) {
    bool fixed = instruction.op->IsPure();
    Constant all{FoldKey(1, instruction.op->name)};
    for (const auto& [name, attr] : instruction.attrs.entries()) {
      fixed = fixed && (!std::holds_alternative<Shape>(attr) || IsFixed(std::get<Shape>(attr)));
      all.hash = FoldKey(FoldKey(all.hash, name), std::visit(AttrText(), attr));
    }
    for (const ValueId id : instruction.inputs) {
      const std::optional<Constant> input = id == kAbsent ? Constant() : constants[id];
      fixed = fixed && input;
      if (!fixed) break;
      all = {FoldKey(all.hash, input->hash), all.sources + input->sources,
             all.origin.empty() ? input->origin : all.origin};
    }
    for (size_t i = 0; fixed && i < instruction.outputs.size(); ++i)
      constants[instruction.outputs[i]] = {FoldKey(all.hash, i), all.sources, all.origin};
  }
  return constants;
}

struct Snapshot {
  StaticProgram program;
  TensorMap state;
};

Storage::Fill ComputeLater(std::shared_ptr<const Snapshot> before, ValueId id) {
  return [before = std::move(before), id](void* data) {
    StaticProgram part = before->program;
    part.outputs = {{"value", id}};
    // No constant follows from an op that writes a cache.
    std::erase_if(part.instructions, [](const Instruction& one) { return !one.op->IsPure(); });
    RemoveDeadCode(part);
    DropUnusedInputs(part);
    const Tensor value = Executor(std::move(part), before->state).Run({}).at("value");
    CopyToHost(value.device(), DataOf(value), value.type().bytes(), data);
  };
}

}  // namespace

void FoldConstants(StaticProgram& program, TensorMap& state) {
  constexpr double kSmall = 1 << 16;
  const std::vector<std::optional<Constant>> constants = FindConstants(program);
  const auto before = std::make_shared<Snapshot>(program, state);
  std::map<std::string, ValueId> folded;
  const auto fold = [&](ValueId& id) {
    if (id == kAbsent || program.values[id].source != Source::kResult || !constants[id]) return;
    const Constant& constant = *constants[id];
    const TensorType type = program.values[id].type;
    if (static_cast<double>(type.bytes()) > kSmall + 2 * constant.sources) return;
    const std::string name = absl::StrCat(constant.origin.empty() ? "constant" : constant.origin,
                                          "/", absl::Hex(constant.hash, absl::kZeroPad16));
    if (!folded.contains(name)) {
      folded[name] = program.Add({type, Source::kState, name});
      state[name] = NewState(name, StateKind::kConstant, type, ComputeLater(before, id));
    }
    id = folded[name];
  };
  for (auto& [name, id] : program.outputs) fold(id);
  for (Instruction& instruction : program.instructions)
    std::ranges::for_each(instruction.inputs, fold);
  RemoveDeadCode(program);
}

}  // namespace lockstep::ir
