// `plan`, and the refusal of a run that cannot fit. benchmarks/plan.py compares it with real runs.
#include "absl/strings/str_join.h"
#include "tests/support/recipes.h"
#include "trainer/spec.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr int64_t kParameters = 124'439'808;

std::string PlanOfGpt2(const std::string& flags) {
  return Lockstep("plan --config_name=", Scratch("gpt2.json", R"({"model_type": "gpt2"})"),
                  " --max_seq_length=256 ", flags);
}

Json RankOf(const std::string& flags, int rank = 0) {
  return Json::Parse(PlanOfGpt2("--json " + flags))["ranks"].AsArray().at(rank);
}

double BytesAParameter(const std::string& flags, const char* kind) {
  return RankOf(flags)["memory_bytes"][kind].AsDouble() / kParameters;
}

TEST(Plan, StateFollowsTheShardingFormula) {
  for (int stage = 0; stage <= 3; ++stage) {
    const std::string flags =
        stage > 0 ? absl::StrCat("--nproc=4 --sharding=stage", stage) : "--nproc=4";
    EXPECT_NEAR(BytesAParameter(flags, "optimizer"), stage >= 1 ? 2 : 8, 0.05) << stage;
    EXPECT_NEAR(BytesAParameter(flags, "gradients"), stage >= 2 ? 2 : 8, 0.05) << stage;
    EXPECT_NEAR(BytesAParameter(flags, "weights"), stage >= 3 ? 1 : 4, 0.05) << stage;
  }
  EXPECT_NEAR(RankOf("--optimize_offload")["offloaded_bytes"].AsDouble() / kParameters, 8, 0.01);
  EXPECT_LT(BytesAParameter("--recompute", "activations"),
            0.6 * BytesAParameter("", "activations"));
}

TEST(Plan, CountsTheBytesThatARankSends) {
  EXPECT_EQ(RankOf("")["sent_bytes"].AsInt(), 0);
  // An all-reduce of int64 sums sends all but a rank's own quarter twice.
  EXPECT_NEAR(RankOf("--nproc=4")["sent_bytes"].AsDouble() / kParameters, 8 * 1.5, 0.05);
  // A middle stage sends activations one way, and their gradients the other.
  EXPECT_NEAR(RankOf("--nproc=3 --pipeline_parallel_degree=3 --gradient_accumulation_steps=4 "
                     "--pipeline_split=transformer.h.4,transformer.h.8",
                     1)["sent_bytes"]
                      .AsDouble() /
                  (8 * 256 * 768 * 4),
              8, 0.1);
}

TEST(Plan, IdleTimeFollowsTheSchedule) {
  const std::string config =
      Scratch("deep.json", R"({"model_type": "gpt2", "vocab_size": 8, "n_layer": 8})");
  const std::string plan =
      "plan --config_name=" + config +
      " --nproc=4 --pipeline_parallel_degree=4 --gradient_accumulation_steps=9";
  const auto idle = [&](const char* flags) {
    return Json::Parse(Lockstep(plan, " --json ", flags))["idle_share"].AsDouble();
  };
  EXPECT_NEAR(idle(""), 3.0 / (9 + 3), 0.02);
  EXPECT_LT(idle("--pipeline_schedule=ZBH1"), 0.7 * idle(""));
  EXPECT_THAT(Lockstep(plan), testing::ContainsRegex("stage 3 +\\.+F+B+f+b+"));
}

TEST(Plan, CountsTheEvaluationBatchesInAPipeline) {
  const auto bytes = [](int rows) {
    return RankOf(absl::StrCat(
        "--nproc=2 --pipeline_parallel_degree=2 --max_seq_length=2 ",
        "--per_device_train_batch_size=1 --per_device_eval_batch_size=64 ",
        "--tokenizer_name=bytes --max_eval_samples=", rows, " --validation_file=",
        Scratch("rows.txt", std::string(4000, 'a'))))["memory_bytes"]["evaluation"]
        .AsDouble();
  };
  // The first stage may hold what it sends of each, and eight are in flight at most.
  EXPECT_NEAR((bytes(8 * 64) - bytes(4 * 64)) / (64 * 2 * 768 * 4), 4, 0.1);
  EXPECT_EQ(bytes(20 * 64), bytes(8 * 64));
}

TEST(Plan, ListsOnlyLayoutsThatFitAndTheFastestFirst) {
  const std::string job = "--nproc=4 --per_device_train_batch_size=1 --global_batch_size=8 ";
  const Json::Array layouts =
      Json::Parse(PlanOfGpt2(job + "--json --memory_budget=1.5GiB"))["layouts"].AsArray();
  ASSERT_GT(layouts.size(), 2);
  double time = 1;
  for (const Json& layout : layouts) {
    std::string flags = job + "--json";
    for (const Json& flag : layout["flags"].AsArray()) flags += " " + flag.AsString();
    EXPECT_LE(Json::Parse(PlanOfGpt2(flags))["peak_bytes"].AsInt(), int64_t{3} << 29) << flags;
    EXPECT_GE(layout["relative_time"].AsDouble(),
              std::exchange(time, layout["relative_time"].AsDouble()));
  }
  EXPECT_FAILS(PlanOfGpt2(job + "--memory_budget=50MB"), "no layout of 4 ranks fits");
  EXPECT_FAILS(PlanOfGpt2(job + "--memory_budget=16"), "give a size with its unit");
}

TEST(Plan, TellsWhichLayoutsChangeTheRounding) {
  const auto same_bits = [](const std::string& flags) {
    const Json found = Json::Parse(
        PlanOfGpt2("--json --memory_budget=80GiB --pipeline_parallel_degree=1 " + flags));
    return found["layouts"].AsArray().at(0)["same_bits"].AsBool();
  };
  EXPECT_TRUE(same_bits("--nproc=4 --tensor_parallel_degree=2 --context_parallel_degree=2"));
  EXPECT_FALSE(same_bits("--nproc=3 --tensor_parallel_degree=3"));
  EXPECT_FALSE(same_bits("--nproc=2 --tensor_parallel_degree=1 --gradient_sum=fast"));
  EXPECT_FALSE(
      Json::Parse(PlanOfGpt2("--json --nproc=3 --tensor_parallel_degree=3"))["same_bits"].AsBool());
  EXPECT_TRUE(same_bits("--nproc=2 --tensor_parallel_degree=1 --device=cuda"));
  EXPECT_FALSE(
      same_bits("--nproc=2 --tensor_parallel_degree=1 --context_parallel_degree=2 --device=cuda"));
}

TEST(Plan, ContextRanksShareTheActivations) {
  const std::string job = "--max_seq_length=1024 --per_device_train_batch_size=2 ";
  for (const char* flags : {"", "--recompute", "--bf16 --use_peft"}) {
    EXPECT_LT(
        BytesAParameter(job + flags + " --nproc=4 --context_parallel_degree=4", "activations"),
        0.35 * BytesAParameter(job + flags, "activations"))
        << flags;
  }
}

TEST(Plan, RefusesWhatContextRanksCannotDivide) {
  EXPECT_FAILS(PlanOfGpt2("--nproc=4 --context_parallel_degree=3"),
               "times --context_parallel_degree=3 times --pipeline_parallel_degree=1 does not");
  TrainerSpec spec;
  spec.metrics = {{"none", [](const TensorMap&, const TensorMap&) { return std::vector{0.0F}; }}};
  std::ostringstream out;
  EXPECT_THAT(trainer::RunCommand({"plan", "--config_name=" + ScratchPath("gpt2.json"), "--nproc=2",
                                   "--context_parallel_degree=2"},
                                  out, spec)
                  .status()
                  .message(),
              HasSubstr("does not work with a trainer whose own model, loss or metrics"));
}

// Without sequence parallelism, the stream and its norms would keep this share above a third.
TEST(Plan, TensorRanksShareAllTheActivations) {
  const std::string job = "--max_seq_length=1024 --per_device_train_batch_size=2 ";
  EXPECT_LT(BytesAParameter(job + "--nproc=4 --tensor_parallel_degree=4", "activations"),
            0.33 * BytesAParameter(job, "activations"));
}

// In units of all but a rank's own run of the stream. Each sublayer gathers three times, and sums
// once in each pass. Of those, only the forward sum goes to all ranks, since a bias follows it.
TEST(Plan, TensorRanksSendOnlyTheirRunsOfASum) {
  const double sent = RankOf("--nproc=4 --tensor_parallel_degree=4")["sent_bytes"].AsDouble();
  // A norm's gradients swap three values, of which a rank has a quarter.
  EXPECT_NEAR(sent / (0.75 * 8 * 256 * 768 * 4) / 24, 3 + 2 + 1 + 0.75, 0.4);
}

TEST(Plan, FindsContextRanksWhereOneRowIsTooLong) {
  const std::string config = Scratch(
      "long.json",
      R"({"model_type": "gpt2", "vocab_size": 8, "n_layer": 4, "n_embd": 64, "n_head": 4, "n_positions": 65536})");
  const Json found = Json::Parse(Lockstep(
      "plan --json --config_name=", config,
      " --nproc=4 --tensor_parallel_degree=1 --pipeline_parallel_degree=1 --recompute=false"
      " --max_seq_length=65536 --per_device_train_batch_size=1 --memory_budget=600MiB"));
  ASSERT_EQ(found["layouts"].AsArray().size(), 1);
  EXPECT_THAT(found.ToString(), HasSubstr("--context_parallel_degree=4"));
}

TEST(Train, RefusesARunThatCannotFitAndNamesWhatHelps) {
  const std::string train = TrainCommand(kRecipes[5], ScratchPath("out"));
  const std::string huge = Scratch(
      "huge.json", R"({"model_type": "gpt2", "n_embd": 65536, "n_head": 64, "n_layer": 40})");
  EXPECT_THAT(FailureOf([&] { Lockstep(train, "--config_name=", huge); }),
              AllOf(HasSubstr("would be out of memory"), HasSubstr("TiB"),
                    HasSubstr("--optimize_offload: ")));
  EXPECT_FAILS(Lockstep(train, "--memory_budget=10MiB"), "--memory_budget is 10.0 MiB");
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

}  // namespace
}  // namespace lockstep
