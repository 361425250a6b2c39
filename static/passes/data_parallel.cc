#include <algorithm>
#include <span>

#include "absl/strings/strip.h"
#include "ops/state/collectives.h"
#include "ops/sums/accumulator.h"
#include "parallel/zero/gradient_buckets.h"
#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {
namespace {

void RewriteBackward(std::span<const Instruction> part, Rewriter& rewriter,
                     StaticProgram& program) {
  const auto is_parallel = [&](const Instruction& instruction) {
    return Accumulates(*instruction.op) &&
           program.values[instruction.inputs[0]].zero_stage != kNotParallel;
  };
  std::map<ValueId, int> awaited;
  int zero_stage = kNotParallel;
  for (const Instruction& instruction : part) {
    if (!is_parallel(instruction)) continue;
    const int own = program.values[instruction.inputs[0]].zero_stage;
    Require(awaited.empty() || own == zero_stage,
            "one backward pass reaches weights of two sharding stages");
    zero_stage = own;
    ++awaited[instruction.inputs[0]];
  }
  const Instruction* latest = part.data();
  const auto follow = [&](Frequency frequency) {
    rewriter.Follow({.role = Role::kBackward,
                     .frequency = frequency,
                     .stage = latest->stage,
                     .deferred = latest->deferred});
  };
  SumBuckets sums(zero_stage);
  GradientBuckets gradients;
  std::vector<std::function<void()>> complete;
  const auto send_complete = [&] {
    follow(Frequency::kStep);
    for (const auto& add : std::exchange(complete, {})) add();
  };
  // A pipeline runs each job apart, so no bucket spans two.
  const auto end_job = [&] {
    if (zero_stage < 2) return;
    follow(Frequency::kMicroBatch);
    gradients.Send();
    WaitForAll();
  };
  for (const Instruction& instruction : part) {
    if (!InOneJob(*latest, instruction)) end_job();
    latest = &instruction;
    if (!is_parallel(instruction) || zero_stage < 2) program.instructions.push_back(instruction);
    if (!is_parallel(instruction)) continue;
    const std::string name(
        absl::StripSuffix(program.values[instruction.inputs[0]].name, ".gradient"));
    Tensors inputs = rewriter.InputsOf(instruction);
    inputs[0] = rewriter.HeldPart(instruction.inputs[0]);
    if (--awaited[instruction.inputs[0]] == 0)
      complete.emplace_back([=, &sums] { sums.Add(inputs[0], inputs[1], name); });
    if (zero_stage < 2) {
      send_complete();
    } else {
      Require(instruction.op == &AccumulateOp(Addend::kWhole),
              "from ZeRO stage 2 on, a gradient must be a value, to be sent");
      follow(Frequency::kMicroBatch);
      gradients.Add(inputs, instruction.attrs, name);
    }
  }
  if (awaited.empty()) return;
  end_job();
  send_complete();
  sums.Finish();
}

}  // namespace

void InsertGradientCollectives(StaticProgram& program) {
  Rewriter rewriter(program);
  for (std::span<const Instruction> rest = rewriter.originals(); !rest.empty();) {
    const auto end = std::ranges::find_if(
        rest, [&](const Instruction& next) { return next.role != rest[0].role; });
    RewriteBackward({rest.begin(), end}, rewriter, program);
    rest = {end, rest.end()};
  }
}

}  // namespace lockstep::ir
