#include <algorithm>
#include <tuple>

#include "ops/core/infer.h"
#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

class Fuser {
 public:
  explicit Fuser(StaticProgram& program) : program_(program), roots_(program.Roots()) {}

  void Run() {
    ShareCasts();
    FoldWideningCasts();
    FoldNarrowingCasts();
    JoinNeighbours();
  }

 private:
  static bool Is(const Instruction& instruction, std::string_view op) {
    return instruction.op->name == op && instruction.role != Role::kOptimize;
  }

  DType DTypeOf(ValueId id) const { return program_.values[id].type.dtype; }

  // Of anything but state, which may be written between the cast and its readers.
  bool CastsFloats(const Instruction& instruction) const {
    return Is(instruction, "cast") && IsFloat(DTypeOf(instruction.inputs[0])) &&
           IsFloat(DTypeOf(instruction.outputs[0])) &&
           program_.values[roots_[instruction.inputs[0]]].source != Source::kState;
  }

  // Lets the instruction's float inputs have any dtype.
  void Convert(Instruction& instruction) const {
    instruction.attrs.Set(kConvertsTo, std::string(NameOf(DTypeOf(instruction.outputs[0]))));
  }

  // For each value. An output of the program has a null reader.
  std::vector<std::vector<Instruction*>> Readers() const {
    std::vector<std::vector<Instruction*>> readers(program_.values.size());
    for (Instruction& instruction : program_.instructions) {
      for (const ValueId id : instruction.inputs) {
        if (id != kAbsent) readers[id].push_back(&instruction);
      }
    }
    for (const auto& [name, id] : program_.outputs) readers[id].push_back(nullptr);
    return readers;
  }

  // As the query, the key and the value each cast one input.
  void ShareCasts() const {
    std::map<std::tuple<ValueId, DType, Role, int>, ValueId> firsts;
    const auto readers = Readers();
    for (Instruction& cast : program_.instructions) {
      if (!CastsFloats(cast)) continue;
      const ValueId own = cast.outputs[0];
      const ValueId first =
          firsts.try_emplace({cast.inputs[0], DTypeOf(own), cast.role, cast.stage}, own)
              .first->second;
      if (first == own || std::ranges::count(readers[own], nullptr) != 0) continue;
      for (Instruction* reader : readers[own]) std::ranges::replace(reader->inputs, own, first);
      cast.op = nullptr;
    }
    program_.Compact();
  }

  // A kernel widens what it reads anyway.
  void FoldWideningCasts() const {
    const auto readers = Readers();
    for (Instruction& cast : program_.instructions) {
      if (!CastsFloats(cast) || DTypeOf(cast.outputs[0]) != DType::kF32) continue;
      const auto widens = [&](const Instruction* reader) {
        return reader != nullptr && reader->op->converts && InOneJob(*reader, cast);
      };
      if (!std::ranges::all_of(readers[cast.outputs[0]], widens)) continue;
      for (Instruction* reader : readers[cast.outputs[0]]) {
        std::ranges::replace(reader->inputs, cast.outputs[0], cast.inputs[0]);
        Convert(*reader);
      }
      cast.op = nullptr;
    }
    program_.Compact();
  }

  // And it can round what it writes.
  void FoldNarrowingCasts() const {
    const auto readers = Readers();
    for (Instruction& instruction : program_.instructions) {
      if (instruction.op == nullptr || !instruction.op->converts) continue;
      ValueId& output = instruction.outputs[0];
      Instruction* cast = readers[output].size() == 1 ? readers[output][0] : nullptr;
      if (cast == nullptr || !CastsFloats(*cast) || DTypeOf(output) != DType::kF32 ||
          !InOneJob(*cast, instruction))
        continue;
      output = cast->outputs[0];
      Convert(instruction);
      cast->op = nullptr;
    }
    program_.Compact();
  }

  bool AddsOneShape(const Instruction& add) const {
    return Is(add, "add") && IsFloat(DTypeOf(add.outputs[0])) &&
           program_.values[add.inputs[0]].type.shape == program_.values[add.inputs[1]].type.shape;
  }

  // `term` gives one of the add's inputs, which nothing else reads.
  bool JoinAdd(Instruction& term, const Instruction& add) const {
    const ValueId own = term.outputs[0];
    const ValueId other = add.inputs[add.inputs[0] == own ? 1 : 0];
    if ((Is(term, "dropout") || Is(term, "unpadded_dropout")) &&
        DTypeOf(term.inputs[0]) == DTypeOf(own)) {
      term.op = &FindOp("residual_add");
      term.inputs.insert(term.inputs.begin() + 1, other);
      term.op->Complete(term.inputs, kAbsent, term.attrs);
    } else if (Is(term, "norm_input_grad") && DTypeOf(own) == DType::kF32) {
      term.op = &FindOp("norm_input_grad_add");
      term.inputs.push_back(other);
    } else {
      return false;
    }
    term.outputs = add.outputs;
    Convert(term);
    return true;
  }

  // `sum` gives the norm's input.
  bool JoinNorm(Instruction& sum, const Instruction& norm) const {
    if (AddsOneShape(sum)) {
      sum.op = &FindOp("residual_add");
      sum.attrs = {{"rate", 0.0}};
      sum.op->Complete(sum.inputs, kAbsent, sum.attrs);
      Convert(sum);
    }
    if (!Is(sum, "residual_add") || sum.outputs.size() > 1) return false;
    std::ranges::copy(norm.inputs.begin() + 1, norm.inputs.end(), sum.inputs.end() - 2);
    sum.outputs.insert(sum.outputs.end(), norm.outputs.begin(), norm.outputs.end());
    for (const char* name : {"epsilon", "centered"}) sum.attrs.Set(name, *norm.attrs.Find(name));
    sum.attrs.Set("dtype", std::string(NameOf(DTypeOf(norm.outputs[0]))));
    return true;
  }

  // Dropout, the sum with the residual stream and the norm, and the like in the backward pass.
  void JoinNeighbours() const {
    const auto readers = Readers();
    Instruction* last = nullptr;
    for (Instruction& next : program_.instructions) {
      bool joined = false;
      if (last != nullptr && InOneJob(*last, next) && !last->outputs.empty() &&
          std::ranges::count(next.inputs, last->outputs[0]) == 1) {
        const ValueId given = last->outputs[0];
        joined = (AddsOneShape(next) && readers[given].size() == 1 && JoinAdd(*last, next)) ||
                 (Is(next, "norm") && next.inputs[0] == given && JoinNorm(*last, next));
      }
      if (joined) {
        next.op = nullptr;
      } else {
        last = &next;
      }
    }
    program_.Compact();
  }

  StaticProgram& program_;
  const std::vector<ValueId> roots_;
};

}  // namespace

void FuseNeighbours(StaticProgram& program) { Fuser(program).Run(); }

}  // namespace lockstep::ir
