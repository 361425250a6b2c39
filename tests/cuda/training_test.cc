// Whole runs with --device=cuda: near the CPU's, and with the same bits in every mode and layout.
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "core/memory/accelerator.h"
#include "distributed/testing.h"
#include "distributed/transport/nccl_communicator.h"
#include "lockstep.h"
#include "tests/cuda/testing.h"
#include "tests/support/encoder_recipes.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

const Recipe& RecipeNamed(const std::string& name) {
  // The host harness takes long over each launch, and every expert has its own.
  static const Recipe experts{
      "experts",
      R"({"model_type": "ernie4_5_moe", "vocab_size": 301, "hidden_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1, "moe_layer_start_index": 0, "moe_num_experts": 4, "moe_k": 2, "moe_intermediate_size": 11, "output_router_logits": true})",
      "--task=causal_lm"};
  if (name == experts.name) return experts;
  return *std::ranges::find(kRecipes, name, &Recipe::name);
}

std::string Command(const std::string& recipe, const std::string& out, const std::string& flags) {
  return absl::StrCat(
      TrainCommand(RecipeNamed(recipe), ScratchPath(out)),
      "--device=cuda --per_device_train_batch_size=1 --global_batch_size=2 --max_steps=2 ", flags);
}

std::string Train(const std::string& recipe, const std::string& flags,
                  const std::string& out = "out") {
  Lockstep(Command(recipe, out, flags));
  return Outcome(ScratchPath(out));
}

struct Trial {
  std::string name;
  std::string recipe;
  std::string flags;
  double tolerance = 0;
  int ranks = 1;
};

std::string NameOfTrial(const testing::TestParamInfo<Trial>& info) { return info.param.name; }

// SGD at a rate of 1 leaves the gradients in the weights, which Adam would hide.
void ExpectNearlyEqual(const std::string& actual, const std::string& expected, double tolerance) {
  for (const char* key : {"loss", "grad_norm"}) {
    const std::vector<double> values = Logged(expected, key);
    ASSERT_EQ(Logged(actual, key).size(), values.size());
    for (size_t i = 0; i < values.size(); ++i)
      EXPECT_NEAR(Logged(actual, key)[i] / values[i], 1, tolerance) << key;
  }
  const models::WeightFiles ours(WeightsIn(actual));
  const models::WeightFiles theirs(WeightsIn(expected));
  for (const std::string& name : theirs.Names()) {
    const std::vector<float> a = StoredValues(ours, name);
    const std::vector<float> b = StoredValues(theirs, name);
    double squares = 0;
    for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
    EXPECT_LE(std::sqrt(squares), tolerance) << name;
  }
}

constexpr char kPlainSteps[] = " --optim=sgd --learning_rate=1 --max_grad_norm=0.5";

class Model : public OnGpu, public testing::WithParamInterface<Trial> {};
INSTANTIATE_TEST_SUITE_P(
    All, Model,
    testing::Values(Trial{"gpt2", "gpt2", "", 2e-5}, Trial{"t5", "t5", "", 2e-5},
                    Trial{"llama", "llama", "", 2e-5}, Trial{"ernie", "ernie", "", 2e-5},
                    Trial{"llama_lora", "llama",
                          "--use_peft --lora_r=3 --lora_target_modules=all-linear", 2e-5},
                    Trial{"llama_4bit", "llama", "--use_peft --lora_r=8 --load_in_4bit", 2e-5},
                    Trial{"experts", "experts", "", 2e-5},
                    Trial{"experts_4bit", "experts", "--use_peft --lora_r=8 --load_in_4bit --bf16",
                          0x1p-5},
                    Trial{"gpt2_bf16", "gpt2", "--bf16", 0x1p-5},
                    Trial{"t5_bf16", "t5_v1_1", "--bf16 --fp16_opt_level=O2", 0x1p-5},
                    Trial{"bert_fp16", "bert", "--fp16 --scale_loss=256", 0x1p-8}),
    NameOfTrial);

TEST_P(Model, TrainsAsOnTheCpuWithinRounding) {
  const Trial& run = GetParam();
  Train(run.recipe, run.flags + kPlainSteps, "gpu");
  Train(run.recipe, run.flags + kPlainSteps + " --device=cpu", "cpu");
  ExpectNearlyEqual(ScratchPath("gpu"), ScratchPath("cpu"), run.tolerance);
}

TEST_P(Model, HasTheSameBitsEagerlyAndWithTheMemorySavers) {
  const Trial& run = GetParam();
  const std::string savers = run.flags + " --recompute --optimize_offload" +
                             (absl::StrContains(run.flags, "16") ? " --optimize_cast" : "");
  const std::string expected = Train(run.recipe, run.flags + " --mode=eager");
  EXPECT_TRUE(Train(run.recipe, run.flags) == expected);
  EXPECT_TRUE(Train(run.recipe, savers + (run.recipe == "gpt2" ? " --mode=eager" : "")) ==
              expected);
}

TEST_F(OnGpu, PackedRowsAndAChunkedLossTrainAsOnTheCpu) {
  const std::string flags = absl::StrCat(
      "--packing --max_seq_length=32 --max_steps=1 --recompute --config_name=",
      Scratch(
          "wide.json",
          R"({"model_type": "gpt2", "vocab_size": 16421, "n_embd": 8, "n_head": 1, "n_layer": 1})"),
      kPlainSteps);
  const std::string expected = Train("gpt2", flags, "gpu");
  EXPECT_TRUE(Train("gpt2", flags + " --mode=eager") == expected);
  Train("gpt2", flags + " --device=cpu", "cpu");
  ExpectNearlyEqual(ScratchPath("gpu"), ScratchPath("cpu"), 2e-5);
}

TEST_F(OnGpu, TheTasksOnLabelsTrainAsOnTheCpu) {
  const std::vector<std::string> tasks = LabelTasks();
  const char* const types[] = {"llama", "distilbert", "xlm-roberta", "modernbert", "roberta"};
  for (size_t i = 0; i < tasks.size(); ++i) {
    SCOPED_TRACE(tasks[i]);
    const std::string flags = absl::StrCat(
        tasks[i],
        "--per_device_train_batch_size=2 --max_steps=1 --max_eval_samples=2 --config_name=",
        Scratch("encoder.json", SmallEncoder(types[i]).ToString()), kPlainSteps);
    const std::string expected = Train("bert", flags, "gpu");
    EXPECT_TRUE(Train("bert", flags + " --mode=eager") == expected);
    Train("bert", flags + " --device=cpu", "cpu");
    ExpectNearlyEqual(ScratchPath("gpu"), ScratchPath("cpu"), 1e-4);
  }
}

TEST_F(OnGpu, Tf32ChangesOnlyTheRoundingAndAResumeKeepsIt) {
  const std::string flags = absl::StrCat("--save_steps=1", kPlainSteps);
  const std::string rounded = Train("gpt2", flags + " --tf32", "tf32");
  EXPECT_TRUE(Train("gpt2", flags + " --tf32 --mode=eager") == rounded);
  EXPECT_FALSE(Train("gpt2", flags, "fp32") == rounded);
  ExpectNearlyEqual(ScratchPath("tf32"), ScratchPath("fp32"), 0x1p-8);
  const std::string resume =
      flags + " --resume_from_checkpoint=" + ScratchPath("tf32/checkpoint-1");
  EXPECT_FAILS(Train("gpt2", resume, "resumed"), "--tf32 was true and is now false");
  EXPECT_FAILS(Train("gpt2", resume + " --tf32 --device=cpu", "resumed"),
               "--tf32 has no effect without --device=cuda");
  Train("gpt2", resume + " --device=cpu", "resumed");
}

// The process that compiles uses no GPU, and must still cut the loss as a GPU does.
TEST_F(OnGpu, AStoredProgramHasTheBitsOfEagerMode) {
  const std::string model =
      "--config_name=" +
      Scratch(
          "odd.json",
          R"({"model_type": "gpt2", "vocab_size": 4201, "n_embd": 8, "n_head": 1, "n_layer": 1})");
  Lockstep(absl::StrReplaceAll(Command("gpt2", "program", model),
                               {{"train ", "compile --for=training "}}));
  Lockstep("train --program=", ScratchPath("program"), " --output_dir=", ScratchPath("stored"));
  EXPECT_TRUE(Train("gpt2", model + " --mode=eager") == Outcome(ScratchPath("stored")));
}

TEST_F(OnGpu, TheGridOfTheSumsFollowsLargeGradientsAsOnTheCpu) {
  const std::string flags = absl::StrCat("--task=regression --shuffle=false --train_file=",
                                         RowsWithScores({1e9, 3e9, 1, 2}), kPlainSteps);
  const std::string expected = Train("bert", flags, "gpu");
  EXPECT_TRUE(Train("bert", flags + " --mode=eager") == expected);
  Train("bert", flags + " --device=cpu", "cpu");
  ExpectNearlyEqual(ScratchPath("gpu"), ScratchPath("cpu"), 2e-5);
  EXPECT_THAT(Logged(ScratchPath("gpu"), "grid_exponent"), testing::ElementsAre(16));
}

TEST_F(OnGpu, ResumesToTheSameBitsAndOnTheCpuOnlyIfAsked) {
  const std::string expected = Train("gpt2", "--save_steps=1 --device=gpu", "whole");
  const std::string resume = "--resume_from_checkpoint=" + ScratchPath("whole/checkpoint-1");
  Train("gpt2", resume + " --optimize_offload");
  EXPECT_TRUE(expected.starts_with(ReadFile(ScratchPath("out/model.safetensors"))));
  const std::string unsaid =
      absl::StrReplaceAll(Command("gpt2", "cpu", resume), {{"--device=cuda", ""}});
  EXPECT_FAILS(Lockstep(unsaid), "was trained with --device=cuda");
  Lockstep(unsaid, " --device=cpu");
  EXPECT_NEAR(Logged(ScratchPath("cpu"), "loss").back(),
              Logged(ScratchPath("whole"), "loss").back(), 1e-4);
}

TEST_F(OnGpu, EvaluatesAndGeneratesAsOnTheCpu) {
  Train("t5", "--device=cpu");
  const auto run = [](const std::string& command, const std::string& device) {
    return Lockstep(command, " --task=seq2seq --max_target_length=3 --model_name_or_path=",
                    ScratchPath("out"), " --device=", device);
  };
  const std::string rows =
      Scratch("few.jsonl", "{\"input_ids\": [5, 6, 7]}\n{\"input_ids\": [9]}\n");
  const auto predict = [&](const char* device) {
    return JsonLines(Scratch(device, run("predict --test_file=" + rows, device)));
  };
  const Json::Array on_gpu = predict("cuda");
  const Json::Array on_cpu = predict("cpu");
  for (size_t row = 0; row < 2; ++row) {
    EXPECT_EQ(on_gpu.at(row)["output_ids"].AsArray(), on_cpu.at(row)["output_ids"].AsArray());
    EXPECT_NEAR(on_gpu[row].Double("score", 0), on_cpu[row].Double("score", 0), 1e-4);
  }
  const auto loss = [&](const char* device) {
    return Json::Parse(run("eval --validation_file=" + rows, device))["eval_loss"].AsDouble();
  };
  EXPECT_NEAR(loss("cuda"), loss("cpu"), 1e-4);
}

TEST_F(OnGpu, NcclRunsOnOneRank) {
  distributed::LoneRank::Log log;
  distributed::LoneRank host(0, 1, log);
  const auto nccl = distributed::MakeNcclCommunicator(host, 60);
  const Tensor first = Tensor::FromInts({3}, {1, -2, int64_t{1} << 60});
  const Tensor second = Zeros({3}, DType::kI64);
  const distributed::Span values{DataOf(first), DType::kI64, 3};
  nccl->AllReduce(values);
  nccl->ReduceScatter(values);
  nccl->AllGather(values);
  nccl->Broadcast(values, 0);
  nccl->Exchange({{values, 0}}, {{{DataOf(second), DType::kI64, 3}, 0}});
  EXPECT_THAT(second.ToInts(), testing::ElementsAre(1, -2, int64_t{1} << 60));
}

TEST(TwoRanks, CannotShareAGpu) {
  SKIP_WITHOUT_GPUS(1);
  EXPECT_FAILS(Shell("CUDA_VISIBLE_DEVICES=0 ", std::getenv("LOCKSTEP_PROGRAM"), " ",
                     Command("gpt2", "out", "--nproc=2")),
               "ranks 0 and 1 would share the GPU");
}

class Ranks : public testing::TestWithParam<Trial> {};
INSTANTIATE_TEST_SUITE_P(
    All, Ranks,
    testing::Values(
        Trial{"data", "gpt2", "", 0, 2},
        Trial{"eager_stage1", "bert", "--mode=eager --sharding=stage1", 0, 2},
        Trial{"stage2", "gpt2", "--sharding=stage2 --optimize_offload", 0, 2},
        Trial{"stage3", "t5", "--sharding=stage3 --recompute", 0, 2},
        Trial{"eager_stage3", "gpt2", "--mode=eager --sharding=stage3", 0, 2},
        Trial{"pipeline", "t5",
              "--pipeline_parallel_degree=2 --pipeline_schedule=VPP --virtual_pp_degree=2", 0, 2},
        Trial{"long_pipeline", "gpt2", "--pipeline_parallel_degree=3", 0, 3},
        Trial{"data_and_pipeline", "gpt2",
              "--pipeline_parallel_degree=2 --pipeline_schedule=ZBH1 --sharding=stage1", 0, 4},
        Trial{"experts", "experts", "--expert_parallel_degree=2 --sharding=stage2", 0, 2},
        Trial{"context", "llama", "--context_parallel_degree=2", 2e-5, 2},
        Trial{"tensor", "gpt2", "--tensor_parallel_degree=2", 2e-5, 2}),
    NameOfTrial);

// The doubles run the streams in two opposite orders.
TEST_P(Ranks, TrainAsOneGpuDoes) {
  const Trial& run = GetParam();
  SKIP_WITHOUT_GPUS(run.ranks);
  const std::string steps = run.tolerance > 0 ? kPlainSteps : "";
  const std::string expected = Train(run.recipe, steps, "one");
  const bool pretend = AcceleratorOf(Device::kCuda)->Model() == "a test double";
  for (int order = 0; order <= pretend; ++order) {
    Shell("LOCKSTEP_SIDE_STREAMS_FIRST=", order, " ", std::getenv("LOCKSTEP_PROGRAM"), " ",
          Command(run.recipe, "many", run.flags + steps), " --ddp_timeout=60 --nproc=", run.ranks);
    if (run.tolerance > 0) {
      ExpectNearlyEqual(ScratchPath("many"), ScratchPath("one"), run.tolerance);
    } else {
      EXPECT_TRUE(Outcome(ScratchPath("many")) == expected) << "order " << order;
    }
  }
}

}  // namespace
}  // namespace lockstep
