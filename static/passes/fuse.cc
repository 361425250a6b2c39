#include <algorithm>
#include <bit>
#include <tuple>

#include "ops/core/infer.h"
#include "ops/math/attention.h"
#include "ops/sums/accumulate_ops.h"
#include "static/passes/passes.h"

namespace lockstep::ir {
namespace {

class Fuser {
 public:
  explicit Fuser(StaticProgram& program) : program_(program), roots_(program.Roots()) {}

  void Run() {
    ShareCasts();
    ShareScalars();
    JoinNormGradients();
    FoldWideningCasts();
    FoldNarrowingCasts();
    JoinNeighbours();
    JoinBranches();
    KeepHeadsJoint();
  }

 private:
  static constexpr int kAddend = 4;  // Of norm_grad. Dropout's own inputs follow.

  static bool Is(const Instruction& instruction, std::string_view op) {
    return instruction.op->name == op && instruction.role != Role::kOptimize;
  }

  static bool IsDropout(const Instruction& instruction) {
    return Is(instruction, "dropout") || Is(instruction, "unpadded_dropout");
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

  // As the query, the key and the value each cast one input.
  void ShareCasts() const {
    std::map<std::tuple<ValueId, DType, Role, int>, ValueId> firsts;
    const auto readers = program_.Readers();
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

  // On a GPU, each would be a launch.
  void ShareScalars() const {
    std::map<std::tuple<uint64_t, DType, Role, int>, ValueId> firsts;
    const auto readers = program_.Readers();
    for (Instruction& full : program_.instructions) {
      if (full.op->name != "full" || program_.values[full.outputs[0]].type.rank() != 0) continue;
      const ValueId own = full.outputs[0];
      const auto only_reads = [](const Instruction* reader) {
        return reader != nullptr && reader->op->IsPure() && !reader->op->IsView();
      };
      if (!std::ranges::all_of(readers[own], only_reads)) continue;
      const auto bits = std::bit_cast<uint64_t>(full.attrs.Float("value"));
      const ValueId first =
          firsts.try_emplace({bits, DTypeOf(own), full.role, full.stage}, own).first->second;
      if (first == own) continue;
      for (Instruction* reader : readers[own]) std::ranges::replace(reader->inputs, own, first);
      full.op = nullptr;
    }
    program_.Compact();
  }

  // A norm's rule gives the weight's gradient, the bias's and the input's, one after the other.
  void JoinNormGradients() const {
    std::vector<Instruction>& all = program_.instructions;
    for (size_t i = 0; i < all.size(); ++i) {
      Instruction& joined = all[i];
      if (!Is(joined, "norm_input_grad")) continue;
      size_t first = i;
      const auto take = [&](const char* name, std::string_view op, size_t inputs) {
        if (first == 0 || all[first - 1].op == nullptr) return;
        Instruction& before = all[first - 1];
        const TensorType row{DType::kF32, {Width(program_.values[joined.inputs[0]].type)}};
        if (!Is(before, op) || !InOneJob(before, joined) ||
            !std::equal(joined.inputs.begin(), joined.inputs.begin() + static_cast<int64_t>(inputs),
                        before.inputs.begin()) ||
            program_.values[before.outputs[0]].type != row)
          return;
        joined.attrs.Set(name, 1);
        joined.outputs.insert(joined.outputs.begin() + 1, before.outputs[0]);
        all[--first].op = nullptr;
      };
      take("bias", "sum", 1);
      take("weight", "norm_weight_grad", 3);
      joined.op = &FindOp("norm_grad");
      joined.attrs.Set("rate", 0.0);
      joined.op->Complete(joined.inputs, kAbsent, joined.attrs);
    }
    program_.Compact();
  }

  // A kernel widens what it reads anyway.
  void FoldWideningCasts() const {
    const auto readers = program_.Readers();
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
    const auto readers = program_.Readers();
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
    if (IsDropout(term) && DTypeOf(term.inputs[0]) == DTypeOf(own)) {
      term.op = &FindOp("residual_add");
      term.inputs.insert(term.inputs.begin() + 1, other);
      term.op->Complete(term.inputs, kAbsent, term.attrs);
    } else if (Is(term, "norm_grad") && term.inputs[kAddend] == kAbsent &&
               DTypeOf(own) == DType::kF32) {
      term.inputs[kAddend] = other;
    } else {
      return false;
    }
    term.outputs[0] = add.outputs[0];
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
    const auto readers = program_.Readers();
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

  // In mixed precision, the stream's gradient is next cast and dropped out for a block's branch.
  void JoinBranches() const {
    const auto readers = program_.Readers();
    const auto end = program_.instructions.end();
    for (auto norm = program_.instructions.begin(); norm != end; ++norm) {
      if (norm->op == nullptr || !Is(*norm, "norm_grad")) continue;
      const auto cast = std::find_if(
          norm + 1, end, [](const Instruction& next) { return !Accumulates(*next.op); });
      if (cast == end || !CastsFloats(*cast) || cast->inputs[0] != norm->outputs[0] ||
          !InOneJob(*cast, *norm))
        continue;
      ValueId branch = cast->outputs[0];
      cast->op = nullptr;
      const auto drop = cast + 1;
      if (drop != end && readers[branch] == std::vector{&*drop} && IsDropout(*drop) &&
          InOneJob(*drop, *norm) && DTypeOf(drop->outputs[0]) == DTypeOf(branch)) {
        std::ranges::copy(drop->inputs.begin() + 1, drop->inputs.end(),
                          norm->inputs.begin() + kAddend + 1);
        for (const char* name : {"rate", "site", "first"})
          norm->attrs.Set(name, *drop->attrs.Find(name));
        branch = drop->outputs[0];
        drop->op = nullptr;
      }
      norm->attrs.Set("branch", std::string(NameOf(DTypeOf(branch))));
      norm->outputs.push_back(branch);
    }
    program_.Compact();
  }

  // Attention reads the thirds of a joint projection where they lie, and writes their gradients so.
  void KeepHeadsJoint() const {
    const auto readers = program_.Readers();
    // Those of three values, if each takes them first, in their order, and nowhere else.
    const auto readers_of_all = [&](const std::vector<ValueId>& ids) {
      const std::vector<Instruction*>& all = readers[ids[0]];
      const bool together = all == readers[ids[1]] && all == readers[ids[2]] &&
                            std::ranges::adjacent_find(all) == all.end() &&
                            std::ranges::all_of(all, [&](const Instruction* reader) {
                              return reader != nullptr && std::equal(ids.begin(), ids.begin() + 3,
                                                                     reader->inputs.begin());
                            });
      return together ? all : std::vector<Instruction*>();
    };
    const auto on_heads = [](const Instruction& one) { return one.attrs.Int("axis") == 2; };
    const auto may_stay_joint = [&](const Instruction* reader) {
      if (Is(*reader, "attention") || Is(*reader, "unpadded_attention")) return true;
      if (!Is(*reader, "attention_grad") && !Is(*reader, "unpadded_attention_grad")) return false;
      const std::vector<Instruction*> next = readers_of_all(reader->outputs);
      return next.size() == 1 && Is(*next[0], "concat") && next[0]->inputs.size() == 3 &&
             on_heads(*next[0]) && InOneJob(*next[0], *reader);
    };
    for (Instruction& split : program_.instructions) {
      if (split.op == nullptr || !Is(split, "split") || split.outputs.size() != 3 ||
          !on_heads(split) || program_.values[roots_[split.inputs[0]]].source == Source::kState)
        continue;
      const Shape& heads = split.attrs.Dims("lengths");
      const std::vector<Instruction*> attentions = readers_of_all(split.outputs);
      if (heads[0] != heads[1] || !heads[0].is_constant() || attentions.empty() ||
          !std::ranges::all_of(attentions, may_stay_joint))
        continue;
      for (Instruction* attention : attentions) {
        std::fill_n(attention->inputs.begin(), 3, split.inputs[0]);
        attention->attrs.Set(kJointAttention, 1);
        if (!attention->op->name.ends_with("_grad")) continue;
        Instruction& concat = *readers[attention->outputs[0]][0];
        attention->outputs.erase(attention->outputs.begin(), attention->outputs.begin() + 2);
        attention->outputs[0] = concat.outputs[0];
        concat.op = nullptr;
      }
      split.op = nullptr;
    }
    program_.Compact();
  }

  StaticProgram& program_;
  const std::vector<ValueId> roots_;
};

}  // namespace

void FuseNeighbours(StaticProgram& program) { Fuser(program).Run(); }

}  // namespace lockstep::ir
