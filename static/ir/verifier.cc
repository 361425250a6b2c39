#include "static/ir/verifier.h"

#include <set>

#include "absl/strings/str_join.h"
#include "core/limits.h"
#include "core/status.h"

namespace lockstep::ir {
namespace {

class Verifier {
 public:
  explicit Verifier(const StaticProgram& program)
      : program_(program), producers_(program.values.size()) {}

  void Run() {
    Require(program_.micro_batches >= 1, "a step needs at least one micro-batch");
    CheckDeclarations();
    for (const Instruction& instruction : program_.instructions) {
      WithContext(absl::StrCat("instruction ", &instruction - program_.instructions.data()),
                  [&] { Check(instruction); });
    }
    for (const auto& [name, id] : program_.outputs) {
      WithContext("the output '" + name + "'", [&] { CheckDefined(id); });
    }
  }

 private:
  void CheckDeclarations() const {
    std::set<std::pair<Source, std::string>> names;
    DimValues given;
    for (const Value& value : program_.values) {
      CheckAxes(value.type.shape.size());
      if (value.source == Source::kResult) continue;
      Require(names.emplace(value.source, value.name).second, "'", value.name,
              "' is declared twice");
      for (const Dim& dim : value.type.shape) {
        Require(dim.is_constant() ? dim.value() >= 0 : value.source == Source::kInput, "'",
                value.name, "' cannot have the length ", dim);
        if (const auto name = dim.name()) given[*name] = 1;
      }
    }
    for (const Value& value : program_.values) {
      for (const Dim& dim : value.type.shape) dim.Evaluate(given);
    }
    for (const Instruction& instruction : program_.instructions) {
      for (const auto& [name, value] : instruction.attrs.entries()) {
        if (const Shape* shape = std::get_if<Shape>(&value)) {
          for (const Dim& dim : *shape) dim.Evaluate(given);
        }
      }
    }
  }

  void CheckDefined(ValueId id) const {
    Require(id >= 0 && id < producers_.size(), "there is no value ", id);
    Require(program_.values[id].source != Source::kResult || producers_[id] != nullptr,
            "a value is used before it is computed");
  }

  void Check(const Instruction& instruction) {
    for (const ValueId id : instruction.inputs) {
      if (id != kAbsent) CheckDefined(id);
    }
    for (const ValueId id : instruction.outputs) {
      Require(id >= 0 && id < producers_.size() && program_.values[id].source == Source::kResult &&
                  producers_[id] == nullptr,
              "a value is defined twice");
      producers_[id] = &instruction;
    }
    const Operands operands = program_.OperandsOf(instruction);
    try {
      CheckTypes(instruction, operands);
      CheckEffects(instruction);
      CheckTiming(instruction);
      CheckStage(instruction);
    } catch (const Error& error) {
      FailInOp(*instruction.op, operands, instruction.module, error);
    }
  }

  void CheckTypes(const Instruction& instruction, const Operands& operands) const {
    Types declared;
    for (const ValueId id : instruction.outputs) declared.push_back(program_.values[id].type);
    const Types inferred = InferTypes(*instruction.op, operands, instruction.attrs);
    if (declared != inferred) {
      Fail("it gives ", absl::StrJoin(inferred, ", "), ", not ", absl::StrJoin(declared, ", "));
    }
  }

  void CheckEffects(const Instruction& instruction) const {
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      if (instruction.inputs[i] == kAbsent || !instruction.op->Writes(i)) continue;
      ValueId root = instruction.inputs[i];
      while (producers_[root] && producers_[root]->op->IsView()) root = producers_[root]->inputs[0];
      const Value& value = program_.values[root];
      if (instruction.op->writes_callers_input) {
        Require(value.source == Source::kInput, "it may write only an input of the program");
        continue;
      }
      Require(value.source == Source::kState ||
                  (producers_[root] && producers_[root]->op->gives_scratch),
              "only state can be written");
      Require(value.kind != StateKind::kCopy || instruction.role == Role::kOptimize,
              "only the optimize role may write the copy '", value.name, "'");
      Require(instruction.role != Role::kBackward || value.kind == StateKind::kGradient,
              "the backward role may write only gradients, not '", value.name, "'");
    }
    Require(instruction.regions.empty() || instruction.role == Role::kForward,
            "only the forward role can be marked for recompute");
    if (instruction.recomputed_from != kAbsent) {
      CheckDefined(instruction.recomputed_from);
      const Instruction* original = producers_[instruction.recomputed_from];
      Require(instruction.role == Role::kBackward && original && original->op == instruction.op &&
                  original->role == Role::kForward,
              "a recomputation must have the backward role, and repeat a forward instruction");
    }
  }

  // What runs once a step cannot see any one micro-batch. It is the update, which comes last, or a
  // transfer that overlaps the last micro-batch's backward pass.
  void CheckTiming(const Instruction& instruction) {
    if (instruction.frequency == Frequency::kMicroBatch) {
      Require(!in_step_, "it runs for each micro-batch, but comes after the update");
      Require(instruction.role != Role::kOptimize || program_.micro_batches == 1,
              "the optimize role must run once a step");
      return;
    }
    in_step_ = in_step_ || instruction.role == Role::kOptimize;
    Require(instruction.role != Role::kForward, "the forward role cannot run once a step");
    for (const ValueId id : instruction.inputs) {
      Require(id == kAbsent || program_.values[id].source == Source::kState ||
                  (producers_[id] && producers_[id]->frequency == Frequency::kStep),
              "it runs once a step, but reads a value of one micro-batch");
    }
  }

  // Values go up the stages in the forward role, and gradients down in the backward role. That may
  // reuse what its stage's forward role received, and asks for nothing more.
  void CheckStage(const Instruction& instruction) {
    Require(
        instruction.stage >= 0 && (!instruction.deferred || instruction.role == Role::kBackward),
        "its stage is negative, or it is deferred outside the backward role");
    if (instruction.recomputed_from != kAbsent) {
      Require(producers_[instruction.recomputed_from]->stage == instruction.stage,
              "a recomputation must stay in its stage");
    }
    for (const ValueId id : instruction.inputs) {
      const Instruction* producer = id == kAbsent ? nullptr : producers_[id];
      if (producer == nullptr || producer->stage == instruction.stage ||
          instruction.role == Role::kOptimize)
        continue;
      if (instruction.role == Role::kForward) {
        Require(producer->stage < instruction.stage,
                "the forward role cannot read from a later stage");
        received_.emplace(id, instruction.stage);
      } else if (producer->role == Role::kForward) {
        Require(received_.contains({id, instruction.stage}),
                "it needs a forward value that its stage never received");
      } else {
        Require(producer->stage > instruction.stage && !producer->deferred,
                "a gradient must come from a later stage, and not be deferred");
      }
    }
  }

  const StaticProgram& program_;
  std::vector<const Instruction*> producers_;
  bool in_step_ = false;
  std::set<std::pair<ValueId, int>> received_;  // With the stage.
};

}  // namespace

absl::Status Verify(const StaticProgram& program) {
  return CatchErrors([&] { Verifier(program).Run(); });
}

}  // namespace lockstep::ir
