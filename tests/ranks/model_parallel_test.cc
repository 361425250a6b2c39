// The contract under pipelines, alone and with other layouts.
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tests/ranks/layouts.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

// The recipes, with heads that 2 and 4 ranks divide, and sizes that they do not.
std::vector<Recipe> Recipes() {
  std::vector<Recipe> recipes(std::begin(kRecipes), std::end(kRecipes));
  recipes.insert(recipes.begin(), kLlamaLikeRecipes[0]);
  for (Recipe& recipe : recipes) {
    absl::StrReplaceAll(
        {{"\"num_heads\": 3", "\"num_heads\": 4"},
         {"\"num_attention_heads\": 6, \"num_key_value_heads\": 2",
          "\"num_attention_heads\": 8, \"num_key_value_heads\": 4, \"attention_bias\": true"},
         {"132", "64"},
         {"140", "70"}},
        &recipe.config);
  }
  return recipes;
}

// Eight micro-batches of different lengths, and an evaluation.
std::string Base() {
  return "--per_device_train_batch_size=2 --global_batch_size=16 --max_steps=2 --eval_steps=2 "
         "--max_eval_samples=5 --per_device_eval_batch_size=2 --validation_file=" +
         RaggedRows();
}

class ModelParallel : public testing::TestWithParam<Recipe> {
 protected:
  // The recipes take turns at a list of choices, and each count of ranks starts one further. So
  // every launch tries every choice, and over 2, 3 and 4 ranks, every recipe meets each of three.
  template <typename Choices>
  static std::string InTurn(const Choices& choices, int shift = 0) {
    const auto place = std::ranges::find(kRecipes, GetParam().name, &Recipe::name) - kRecipes;
    return choices[(place + Ranks() + shift) % std::size(choices)];
  }
};
INSTANTIATE_TEST_SUITE_P(All, ModelParallel, testing::ValuesIn(Recipes()),
                         [](const auto& info) { return info.param.name; });

TEST_P(ModelParallel, EachScheduleGivesOneEagerProcesssBytes) {
  const std::string base = absl::StrCat(
      Base(), InTurn(kPrecisions),
      GetParam().name == "t5" ? " --predict_with_generate --max_target_length=62" : "");
  const std::string expected = TrainAlone(GetParam(), base + " --mode=eager");
  for (const char* schedule : {"FThenB", "1F1B", "VPP", "ZBH1"}) {
    const uint64_t extras = FoldKey(FoldKey(Ranks(), schedule), GetParam().name);
    const std::string flags = absl::StrCat(
        " --pipeline_parallel_degree=", Ranks(), " --pipeline_schedule=", schedule,
        (extras & 1) != 0 ? " --recompute" : "", (extras & 2) != 0 ? " --optimize_offload" : "");
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), base + flags) == expected) << flags;
  }
  // Two stages with data parallelism and each sharding stage, where tied weights meet shards.
  for (int stage = 1; stage <= 3 && Ranks() == 4; ++stage) {
    const std::string flags =
        absl::StrCat(" --pipeline_parallel_degree=2 --sharding=stage", stage,
                     " --pipeline_schedule=", InTurn(std::array{"1F1B", "VPP", "ZBH1"}, stage));
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), base + flags) == expected) << flags;
  }
}

// On 8 ranks, the first layouts are tensor 2 by pipeline 4, and the last are 2 by 2 by 2.
TEST_P(ModelParallel, CombinedLayoutsGiveOneProcesssBytes) {
  const std::string base =
      Base() + InTurn(std::array{" --bf16", " --fp16 --fp16_opt_level=O2"}, Ranks() / 4);
  const std::string tensor = absl::StrCat(" --tensor_parallel_degree=", Ranks() % 2 == 0 ? 2 : 1);
  const int rest = Ranks() % 2 == 0 ? Ranks() / 2 : Ranks();
  const std::string expected = TrainAlone(GetParam(), base + " --mode=eager");
  std::vector<std::string> layouts;
  for (const char* schedule : {"1F1B", "FThenB"}) {
    layouts.push_back(rest == 1 ? ""
                                : absl::StrCat(" --pipeline_parallel_degree=", rest,
                                               " --pipeline_schedule=", schedule));
  }
  for (int stage = 1; stage <= 3 && rest % 2 == 0; ++stage) {
    layouts.push_back(absl::StrCat(
        " --sharding=stage", stage,
        " --recompute --optimize_cast --optimize_offload --pipeline_parallel_degree=", rest / 2));
  }
  for (const std::string& layout : layouts)
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), absl::StrCat(base, tensor, layout)) == expected)
        << layout;
}

// What each rank did in a step of eight micro-batches, from the trace file.
struct Trace {
  explicit Trace(const std::string& flags, const Recipe& recipe = Recipes().back())
      : jobs(Ranks()), events(Ranks()) {
    TrainOnAllRanks(recipe,
                    absl::StrCat("--per_device_train_batch_size=1 --gradient_accumulation_steps=8 "
                                 "--max_steps=1 --trace_file=",
                                 ScratchPath("trace.json"), " --pipeline_parallel_degree=", Ranks(),
                                 " ", flags));
    if (Rank() != 0) return;
    const Json trace = Json::ParseFile(ScratchPath("trace.json"));
    for (const Json& event : trace["traceEvents"].AsArray()) {
      const std::string& name = event["name"].AsString();
      if (event["cat"] == Json("jobs"))
        jobs.at(event["pid"].AsInt()) += name == "OPT" ? name : name + " ";
      events.at(event["pid"].AsInt()).push_back(event);
      sends += name.starts_with("sending");
      receives += name.starts_with("receiving");
      attentions += name == "attention";
    }
  }

  std::vector<std::string> jobs;
  std::vector<Json::Array> events;  // In the order in which they began.
  int sends = 0;
  int receives = 0;
  int attentions = 0;
};

// A rank's jobs, and within them: ">" for a message, "+" for the start of a sum over the data
// ranks, and "." for other kernels. Repeats of a mark count once.
std::string OrderOf(const Json::Array& events) {
  std::string order;
  const auto mark = [&](char sign) {
    if (!order.ends_with(sign)) order += sign;
  };
  for (const Json& event : events) {
    const std::string& name = event["name"].AsString();
    if (event["cat"] == Json("jobs")) {
      order += " " + name + ":";
    } else if (name.starts_with("sending")) {
      mark('>');
    } else if (event["cat"] == Json("ops")) {
      mark(name == "all_reduce" || name == "reduce_scatter" ? '+' : '.');
    }
  }
  return order;
}

TEST(Pipeline, SumsOverTheDataRanksBeginInTheLastBackwardJobs) {
  if (Ranks() != 4) GTEST_SKIP() << "It is for two pipelines of two ranks";
  // A block fills more than a bucket, and the first and the last stage share a weight.
  const Recipe wide{
      "gpt2",
      R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 64, "n_head": 4, "n_layer": 4, "n_inner": 8200})",
      "--task=causal_lm --per_device_train_batch_size=1 --max_seq_length=8 --max_steps=1 "
      "--optim=sgd"};
  const std::string expected = TrainAlone(wide, "--gradient_accumulation_steps=6 --mode=eager");
  // What the first rank and the second do from their last backward job on. A job that another stage
  // waits for sends to that first.
  const std::array<std::array<std::string, 3>, 4> cases = {
      {{"1F1B", R"(B2:\.\+\.[.+]* OPT)", R"(B2:\.>\+ OPT)"},
       {"FThenB --sharding=stage1", R"(B2:\.\+\.[.+]* OPT)", R"(B2:\.>\+ OPT)"},
       {"ZBH1", R"(W2:\.\+\.[.+]* OPT)", R"(W2:\.\+\.[.+]* OPT)"},
       {"VPP --sharding=stage1", R"(B2:\.>\+ B2:\.[.+]* OPT)", R"(B2:\.>\+ B2:\.>\+? OPT)"}}};
  for (const auto& [schedule, first, second] : cases) {
    const Trace trace(
        "--pipeline_parallel_degree=2 --gradient_accumulation_steps=3 "
        "--pipeline_schedule=" +
            schedule,
        wide);
    if (Rank() != 0) continue;
    EXPECT_TRUE(Outcome(ScratchPath("out")) == expected) << schedule;
    for (int rank = 0; rank < 4; ++rank) {
      EXPECT_THAT(OrderOf(trace.events[rank]),
                  testing::ContainsRegex("^[^+]*" + (rank % 2 == 0 ? first : second)))
          << schedule << " on rank " << rank;
    }
  }
}

TEST(Pipeline, EvaluationHasABoundedCountOfBatchesInFlight) {
  const int most = 4 * Ranks();
  const Trace trace(absl::StrCat("--per_device_eval_batch_size=1 --max_eval_samples=", most + 2,
                                 " --validation_file=", RaggedRows()));
  if (Rank() != 0) return;
  std::string jobs = "OPT";
  for (int i = 0; i < most + 2; ++i) absl::StrAppend(&jobs, "F", i % most, " ");
  EXPECT_THAT(trace.jobs, testing::Each(testing::EndsWith(jobs)));
  // The first stage takes up each batch without waiting for the outputs of any before it.
  const auto is_update = [](const Json& event) { return event["name"] == Json("OPT"); };
  int started = 0;
  for (auto event = std::ranges::find_if(trace.events[0], is_update) + 1;
       !absl::StrContains((*event)["name"].AsString(), "for the outputs"); ++event)
    started += (*event)["cat"] == Json("jobs");
  EXPECT_EQ(started, most);
}

TEST(Pipeline, EachRankRunsItsJobsInTheSchedulesOrder) {
  const Trace all_forward_first("--pipeline_schedule=FThenB");
  const Trace in_turn("");
  if (Rank() != 0) return;
  EXPECT_THAT(all_forward_first.jobs,
              testing::Each("F0 F1 F2 F3 F4 F5 F6 F7 B0 B1 B2 B3 B4 B5 B6 B7 OPT"));
  const std::vector<std::string> of_four = {"F0 F1 F2 F3 B0 F4 B1 F5 B2 F6 B3 F7 B4 B5 B6 B7 OPT",
                                            "F0 F1 F2 B0 F3 B1 F4 B2 F5 B3 F6 B4 F7 B5 B6 B7 OPT",
                                            "F0 F1 B0 F2 B1 F3 B2 F4 B3 F5 B4 F6 B5 F7 B6 B7 OPT",
                                            "F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 F5 B5 F6 B6 F7 B7 OPT"};
  EXPECT_EQ(in_turn.jobs, std::vector(of_four.end() - Ranks(), of_four.end()));
}

TEST(Pipeline, RecomputeSendsNothingAgain) {
  const Trace plain("--bf16");
  const Trace recomputed("--bf16 --recompute");
  if (Rank() != 0) return;
  EXPECT_GE(plain.sends, 8 * 2 * (Ranks() - 1));
  EXPECT_THAT(
      (std::array{plain.receives, recomputed.sends, recomputed.receives, recomputed.attentions}),
      ElementsAre(plain.sends, plain.sends, plain.sends, 2 * plain.attentions));
}

}  // namespace
}  // namespace lockstep
