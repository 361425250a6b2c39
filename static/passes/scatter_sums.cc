#include "distributed/axes.h"
#include "static/passes/passes.h"

namespace lockstep::ir {

bool TakesRunOfTensorRanks(const Instruction& one) {
  return one.op->name == "take_part" &&
         one.attrs.String("over") == distributed::AxisName(distributed::Axis::kTensor);
}

void ScatterSums(StaticProgram& program) {
  const auto readers = program.Readers();
  std::vector<Instruction*> producers(program.values.size());
  for (Instruction& take : program.instructions) {
    for (const ValueId id : take.outputs) producers[id] = &take;
    if (!TakesRunOfTensorRanks(take) || take.attrs.Int("cut") != 1) continue;
    const Shape run = take.attrs.Dims("shape");
    const auto only_source = [&](const Instruction& reader) {
      Instruction* source = producers[reader.inputs[0]];
      return source && readers[reader.inputs[0]].size() == 1 && InOneJob(*source, take) ? source
                                                                                        : nullptr;
    };
    std::vector<Instruction*> chain = {only_source(take)};
    while (chain.back() != nullptr && chain.back()->op->name == "cast")
      chain.push_back(only_source(*chain.back()));
    if (run[0] != 1 || chain.back() == nullptr || chain.back()->op->name != "sum_over_tensor_ranks")
      continue;
    for (Instruction* link : chain) {
      // On a cast, the attribute only tells `verify` that eager mode has no such call.
      link->attrs.Set("run", run);
      link->recomputed_from = kAbsent;
      program.values[link->outputs[0]].type.shape = run;
    }
    chain[0]->outputs[0] = take.outputs[0];
    producers[take.outputs[0]] = nullptr;
    take.op = nullptr;
  }
  program.Compact();
}

}  // namespace lockstep::ir
