// Tensor and pipeline parallelism as library calls: what each rank holds, and that replicas agree.
#include <cmath>
#include <set>

#include "distributed/communicator.h"
#include "distributed/host.h"
#include "ops/storage.h"
#include "tests/modes.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;
using distributed::Mesh;
using distributed::MpiWorld;

class Model : public nn::Module {
 public:
  explicit Model(uint64_t seed) : Module(nn::Root(seed)) {}

  Tensor Loss() const {
    const Tensor ids = Arange(5);
    return Mean(CrossEntropy(Linear(second_(first_(table_(ids))), table_.weight()), 10 - ids));
  }

  static nn::ShardingPlan Plan() {
    return {{"table.weight", 0}, {"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}};
  }

 private:
  nn::Embedding table_{Child("table"), 11, 7};
  TestBlock first_{Child("h.0"), 7};
  TestBlock second_{Child("h.1"), 7};
};

// Equal on all ranks of `axis` that hold it.
void ExpectReplicasAgree(const Tensor& tensor, bool held, Axis axis) {
  std::set<std::string> values;
  for (const std::string& bytes :
       distributed::GatherText(held ? BytesIn({tensor}) : "", "comparing", axis)) {
    if (!bytes.empty()) values.insert(bytes);
  }
  EXPECT_LE(values.size(), 1) << tensor.name();
}

TEST(Replicas, CombinedRanksThatStartApartAgreeOnWeightsAndCopiesAtEachStep) {
  const int ranks = MpiWorld()->size();
  const int tensor = ranks == 3 ? 3 : 2;
  const Mesh mesh(MpiWorld(), {.pipeline_degree = ranks / tensor >= 2 ? 2 : 1,
                               .tensor_degree = tensor,
                               .timeout_seconds = 60});
  const Model model(MpiWorld()->rank());
  const Tensors weights = model.Parameters();
  const bool pipelined =
      !AssignStages(weights, [&](const TensorMap&) { return TensorMap{{"loss", model.Loss()}}; },
                    {}, {.starts = {"h.1"}})
           .empty();
  nn::DivideWeights(weights, Model::Plan());
  const DataParallel parallel(weights);
  nn::AdamW optimizer(weights, {.offload_dir = ScratchPath("offload")});
  const CompiledFunction step = OrThrow(Compile(
      [&](const TensorMap&) {
        const amp::AutocastScope autocast({.level = amp::Level::kO2});
        Backward(model.Loss());
        return TensorMap{{"norm", optimizer.Step().grad_norm}};
      },
      {}, {.micro_batches = 2}));
  for (StepCounter steps(1); steps.done() < 3;) {
    for (const Tensor& weight : weights) {
      const Storage& storage = StorageOf(weight);
      const bool held = !pipelined || !weight.name().starts_with(
                                          Group(Axis::kPipeline).rank() == 0 ? "h.1" : "h.0");
      if (!held) {
        EXPECT_FAILS(weight.bytes(), "on another pipeline stage");
      }
      for (const Axis axis : {Axis::kData, Axis::kPipeline, Axis::kTensor}) {
        if (axis == Axis::kTensor && storage.placement.division) continue;
        ExpectReplicasAgree(weight, held, axis);
        if (steps.done() > 0 && storage.copy.defined())
          ExpectReplicasAgree(storage.copy, held, axis);
      }
    }
    const StepScope scope(steps, 2);
    ExpectReplicasAgree(step.RunStep({{}, {}}).back().at("norm"), true, Axis::kWorld);
  }
  // A merged sum has the shape of the rank's part, and only the optimize role reads it.
  const std::string text = step.ToText();
  const std::string rows = absl::StrCat(weights[0].dim(0));
  EXPECT_THAT(text, testing::HasSubstr("@table.weight.gradient: i64[" + rows + ",7]"));
  EXPECT_THAT(
      text, Not(testing::ContainsRegex("[( ]@table.weight.gradient[,)][^\n]* (forward|backward)")));
}

IN_BOTH_MODES(Divided);

TEST_P(Divided, TheNormCountsAWholeWeightOnceAndSeesTheLastRanksPart) {
  const Mesh mesh(MpiWorld(), {.tensor_degree = MpiWorld()->size()});
  const nn::Embedding table(nn::Root(1), 9, 1);
  const nn::Linear whole(nn::Root(1), 1, 1);
  nn::DivideWeights(table.Parameters(), {{"weight", 0}});
  nn::Sgd optimizer({table.weight(), whole.bias()});
  const TensorFunction step = Runnable([&](const TensorMap&) {
    Backward(Sum(table(Full({}, 8, DType::kI64)) * 3 + whole.bias() * 4));
    return TensorMap{{"norm", optimizer.Step().grad_norm}};
  });
  EXPECT_EQ(step({}).at("norm").item(), 5);
}

TEST_P(Divided, AnOverflowInOneRanksPartSkipsTheStepOnAll) {
  const Mesh mesh(MpiWorld(), {.tensor_degree = MpiWorld()->size()});
  const nn::Embedding table(nn::Root(1), 9, 1);
  nn::DivideWeights(table.Parameters(), {{"weight", 0}});
  nn::Sgd optimizer(table.Parameters());
  const amp::LossScaler scaler;
  const TensorFunction step = Runnable([&](const TensorMap&) {
    scaler.Backward(Sum(table(Full({}, 8, DType::kI64))) * HUGE_VAL);
    return TensorMap{{"skipped", optimizer.Step(scaler).skipped}};
  });
  EXPECT_EQ(step({}).at("skipped").item(), 1);
}

TEST(DividedFeatures, AnOpThatNeedsAllOfThemIsRefused) {
  const Mesh mesh(MpiWorld(), {.tensor_degree = MpiWorld()->size()});
  const nn::Linear layer(nn::Root(1), 2, 9, {.bias = false});
  nn::DivideWeights(layer.Parameters(), {{"weight", 0}});
  EXPECT_FAILS(Softmax(Relu(layer(Ones({2})))), "only some of these features");
  EXPECT_FAILS(Sum(layer(Ones({2}))), "only some of these features");
}

}  // namespace
}  // namespace lockstep
