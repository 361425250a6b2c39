// Tensor and pipeline parallelism as library calls: what each rank holds, and that replicas agree.
#include <cmath>
#include <set>

#include "distributed/communicator.h"
#include "distributed/host.h"
#include "ops/state/parameter.h"
#include "tests/support/modes.h"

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

  nn::ParallelPlan Plan() const {
    return {.pipeline = {[this](const TensorMap&) { return TensorMap{{"loss", Loss()}}; }},
            .tensor = {{"table.weight", 0}, {"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}}};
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
  nn::ParallelPlan plan = model.Plan();
  plan.pipeline.stages.starts = {"h.1"};
  const bool pipelined = !nn::Parallelize(model, plan).empty();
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
      const Parameter& parameter = ParameterOf(weight);
      const bool held = !pipelined || !weight.name().starts_with(
                                          Group(Axis::kPipeline).rank() == 0 ? "h.1" : "h.0");
      if (!held) {
        EXPECT_FAILS(weight.bytes(), "on another pipeline stage");
      }
      for (const Axis axis : {Axis::kData, Axis::kPipeline, Axis::kTensor}) {
        if (axis == Axis::kTensor && parameter.placement.division) continue;
        ExpectReplicasAgree(weight, held, axis);
        if (steps.done() > 0 && parameter.copy.defined())
          ExpectReplicasAgree(parameter.copy, held, axis);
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

// Trains all weights but those whose names begin with one of `frozen`. Returns them on rank 0.
std::vector<float> TrainTheRest(const std::vector<std::string>& frozen, PipelineSchedule schedule) {
  const Model model(1);
  for (const Tensor& weight : model.Parameters()) {
    for (const std::string& prefix : frozen) {
      if (weight.name().starts_with(prefix)) weight.set_requires_grad(false);
    }
  }
  nn::Parallelize(model, model.Plan());
  nn::Sgd optimizer(model.Parameters(), {.learning_rate = 0.1, .max_grad_norm = 0.5});
  const CompiledFunction step = OrThrow(Compile(
      [&](const TensorMap&) {
        Backward(model.Loss());
        return TensorMap{{"norm", optimizer.Step().grad_norm}};
      },
      {}, {.micro_batches = 3, .schedule = schedule}));
  for (StepCounter steps(1); steps.done() < 2;) {
    const StepScope scope(steps, 3);
    step.RunStep({{}, {}, {}});
  }
  std::vector<float> values;
  for (const auto& [name, whole] : GatherModel(model.Parameters()))
    std::ranges::copy(whole.ToFloats(), std::back_inserter(values));
  return values;
}

// The cases freeze a weight that two stages share, and all of the first or of the last stage.
TEST(Replicas, FrozenWeightsGiveOneProcesssResultInAPipelineAndOnTensorRanks) {
  const int ranks = MpiWorld()->size();
  for (const std::vector<std::string>& frozen :
       {std::vector<std::string>{"table"}, {"table", "h.0"}, {"table", "h.1"}, {"h."}}) {
    std::vector<float> expected = TrainTheRest(frozen, PipelineSchedule::k1F1B);
    if (MpiWorld()->rank() != 0) expected.clear();
    for (const PipelineSchedule schedule : {PipelineSchedule::k1F1B, PipelineSchedule::kZbh1}) {
      const Mesh mesh(MpiWorld(), {.pipeline_degree = ranks, .timeout_seconds = 60});
      EXPECT_EQ(TrainTheRest(frozen, schedule), expected) << frozen.back();
    }
    const Mesh mesh(MpiWorld(), {.tensor_degree = ranks, .timeout_seconds = 60});
    EXPECT_THAT(TrainTheRest(frozen, PipelineSchedule::k1F1B),
                testing::Pointwise(testing::FloatNear(1e-5), expected))
        << frozen.back();
  }
}

TEST(Replicas, APlanThatDoesNotFitIsRefused) {
  const Mesh mesh(MpiWorld(), {.pipeline_degree = MpiWorld()->size()});
  const Model model(1);
  EXPECT_FAILS(nn::Parallelize(model), "the plan needs pipeline.forward");
  EXPECT_FAILS(nn::Parallelize(model, {.data = {.sharding_stage = 1}, .trains = false}),
               "the plan does not train");
  nn::Parallelize(model, model.Plan());
  EXPECT_FAILS(nn::Parallelize(model, model.Plan()), "call Parallelize once");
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
  EXPECT_FAILS(Max(layer(Ones({2}))), "only some of these features");
}

}  // namespace
}  // namespace lockstep
