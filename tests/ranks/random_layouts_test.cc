// Draws a model, sizes, a precision and a layout, and compares the bytes with one eager process's.
//
// A new way of dividing a model is a row of kDegrees, and a new decoder one of kKinOfLlama.
#include <cmath>
#include <map>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/memory/buffer.h"
#include "core/threads.h"
#include "kernels/cpu/isa.h"
#include "tests/ranks/layouts.h"
#include "tests/support/chat.h"
#include "tests/support/dice.h"
#include "tests/support/encoder_recipes.h"
#include "tests/support/weights_hash.h"

namespace lockstep {
namespace {

// A flag that divides the model among ranks. Pipelines and sharding are in RandomLayout.
struct Degree {
  std::string flag;

  // The keys of config.json that it must divide, times any other degree that names them. It is
  // seldom drawn for a model that has none of them, or that it does not divide.
  std::vector<std::string> divides;

  // Parts of the messages of those that docs/reliability.md lists.
  std::vector<std::string> refusals;

  // It divides the data-parallel ranks, and takes none of its own.
  bool among_data_ranks = false;

  // True for a degree that changes the rounding, which the reference then has too.
  bool (*rounds)(int64_t degree) = [](int64_t) { return false; };
};

const std::vector<std::string> kHeads = {"n_head", "num_heads", "num_attention_heads",
                                         "num_key_value_heads"};

const std::vector<std::string> kExpertCounts = {"num_local_experts", "moe_num_experts"};

const Degree kDegrees[] = {
    {.flag = "tensor_parallel_degree",
     .divides = kHeads,
     .refusals = {"does not divide the model's", "fewer features than there are tensor ranks"},
     .rounds = [](int64_t degree) { return 8 % degree != 0; }},
    {.flag = "context_parallel_degree"},
    {.flag = "expert_parallel_degree",
     .divides = kExpertCounts,
     .refusals = {"does not divide the model's", "the model has no experts"},
     .among_data_ranks = true},
};

Json::Object NoKeys(Dice& /*dice*/) { return {}; }

Json::Object RandomWindows(Dice& dice) {
  return {{"sliding_window", dice.From(1, 40)},
          {"use_sliding_window", true},
          {"max_window_layers", dice.From(0, 2)},
          {"sliding_window_pattern", dice.From(1, 3)}};
}

// Every family has at least one block with them.
Json::Object RandomExperts(Dice& dice, const std::string& count_key = kExpertCounts[0]) {
  const auto count = dice.Among<int64_t>({2, 3, 4, 6, 8, 12});
  return {{count_key, count},
          {"num_experts_per_tok", dice.From(1, std::min<int64_t>(count, 4))},
          {"moe_intermediate_size", dice.From(4, 40)},
          {"moe_layer_start_index", 0},
          {"norm_topk_prob", dice.OneIn(2)},
          {"output_router_logits", !dice.OneIn(3)},
          {"router_aux_loss_coef", 0.1}};
}

// Each `model_type`, and the keys that it has besides a Llama's.
const std::vector<std::pair<std::string, Json::Object (*)(Dice&)>> kKinOfLlama = {
    {"llama", NoKeys},
    {"qwen2", RandomWindows},
    {"qwen3", RandomWindows},
    {"mistral", RandomWindows},
    {"gemma3_text", RandomWindows},
    {"ernie4_5", [](Dice& dice) { return Json::Object{{"use_bias", dice.OneIn(2)}}; }},
    {"mixtral", [](Dice& dice) { return RandomExperts(dice); }},
    {"qwen3_moe", [](Dice& dice) { return RandomExperts(dice); }},
    {"granitemoe", [](Dice& dice) { return RandomExperts(dice); }},
    {"ernie4_5_moe", [](Dice& dice) { return RandomExperts(dice, kExpertCounts[1]); }},
};

Recipe RandomRecipe(Dice& dice) {
  const int64_t heads = dice.Among<int64_t>({1, 2, 3, 4, 4, 6, 8, 12});
  const int64_t head_width = 2 * dice.From(1, 6);
  const int64_t inner = dice.From(4, 90);
  const int64_t layers = dice.From(1, 4);
  Json config = Json::Object{{"vocab_size", dice.From(296, 420)}};
  const auto set = [&](const Json::Object& members) {
    for (const auto& [key, value] : members) config.Set(key, value);
  };
  const std::string type = dice.Word({"gpt2", "llama", "llama", "bert", "ernie", "t5"});
  set({{"model_type", type}, {"tie_word_embeddings", dice.OneIn(2)}});
  if (type == "gpt2") {
    set({{"n_embd", heads * head_width},
         {"n_head", heads},
         {"n_layer", layers},
         {"n_inner", inner},
         {"n_positions", 64}});
    return {type, config.ToString(), "--task=causal_lm"};
  }
  if (type == "t5") {
    set({{"d_model", dice.From(5, 60)},
         {"d_kv", head_width},
         {"num_heads", heads},
         {"num_layers", layers},
         {"num_decoder_layers", dice.From(1, 3)},
         {"d_ff", inner},
         {"feed_forward_proj", dice.Word({"relu", "gated-gelu"})}});
    return {type, config.ToString(), "--task=seq2seq"};
  }
  set({{"hidden_size", heads * head_width},
       {"num_attention_heads", heads},
       {"num_hidden_layers", layers},
       {"intermediate_size", inner}});
  if (type == "llama") {
    set({{"num_key_value_heads", dice.DivisorOf(heads)},
         {"attention_dropout", 0.1},
         {"attention_bias", dice.OneIn(2)}});
    const auto [kin, keys] = dice.Among(kKinOfLlama);
    set({{"model_type", kin}, {"head_dim", 2 * dice.From(1, 6)}});
    set(keys(dice));
    return {type, config.ToString(), "--task=causal_lm"};
  }
  set({{"max_position_embeddings", 64}});
  return {type, config.ToString(),
          "--task=" + dice.Word({"classification", "regression", "masked_lm", "ernie_pretrain"})};
}

// The tasks take turns, so that a few trials cover them all.
Recipe RandomLabelTask(Dice& dice, const std::vector<std::string>& tasks, int64_t turn) {
  const size_t task = turn % tasks.size();
  std::vector<std::string> types = {"roberta",    "xlm-roberta", "distilbert",
                                    "modernbert", "modernbert",  "bert"};
  if (task < 3) types.emplace_back("llama");
  const std::string type = dice.Word(types);
  const auto heads = dice.Among<int64_t>({2, 4, 8, 12});
  return {type, SmallEncoder(type, heads, dice.From(1, 4)).ToString(), tasks[task]};
}

// The files that trials read, which are written once.
struct Data {
  std::string rows = RaggedRows();
  std::string chats = RaggedChats();
  std::string pairs = RaggedPairs();
  std::string chat_tokenizer = ChatTokenizer();
  std::vector<std::string> label_tasks = LabelTasks();
};

// What a trial does with its ranks.
struct Split {
  explicit Split(Dice& dice) {
    const auto above_one = [&](int64_t ranks) {
      int64_t degree = 1;
      while (degree == 1 && ranks > 1) degree = dice.DivisorOf(ranks);
      return degree;
    };
    // Each prime factor goes to one axis, so that several often meet. An index past kDegrees is the
    // pipeline or the data.
    constexpr int64_t kOwn = std::ssize(kDegrees);
    for (int64_t left = Ranks(), prime = 2; left > 1;) {
      while (left % prime != 0) ++prime;
      const int64_t axis = dice.From(0, kOwn + 2);
      if (axis < kOwn && kDegrees[axis].among_data_ranks) continue;
      (axis < kOwn ? degrees[axis] : (axis == kOwn ? stages : data_ranks)) *= prime;
      left /= prime;
    }
    for (int64_t i = 0; i < kOwn; ++i) {
      if (kDegrees[i].among_data_ranks && dice.OneIn(3)) degrees[i] = above_one(data_ranks);
    }
  }

  bool Fits(const Json& config) const {
    std::map<std::string, int64_t> parts;
    for (size_t i = 0; i < degrees.size(); ++i) {
      const std::vector<std::string>& keys = kDegrees[i].divides;
      if (degrees[i] > 1 && !keys.empty() &&
          std::ranges::none_of(keys, [&](const std::string& key) { return config.Has(key); }))
        return false;
      for (const std::string& key : keys) parts.try_emplace(key, 1).first->second *= degrees[i];
    }
    // Every rank holds a lone key head.
    if (config["num_key_value_heads"] == Json(1)) parts.erase("num_key_value_heads");
    return std::ranges::all_of(
        parts, [&](const auto& part) { return config.Int(part.first, 0) % part.second == 0; });
  }

  bool MayRefuse(std::string_view message) const {
    for (size_t i = 0; i < degrees.size(); ++i) {
      for (const std::string& refusal : kDegrees[i].refusals) {
        if (degrees[i] > 1 && absl::StrContains(message, refusal)) return true;
      }
    }
    return false;
  }

  // Those of the degrees that change the rounding, or of those that do not.
  std::string Flags(bool that_round) const {
    std::string flags;
    for (size_t i = 0; i < degrees.size(); ++i) {
      if (degrees[i] > 1 && kDegrees[i].rounds(degrees[i]) == that_round)
        absl::StrAppend(&flags, " --", kDegrees[i].flag, "=", degrees[i]);
    }
    return flags;
  }

  // A count that the reference's data-parallel ranks divide too. A pipeline may get more than it
  // has stages, or fewer.
  int64_t RandomMicroBatches(Dice& dice) const {
    if (Flags(/*that_round=*/true).empty()) return data_ranks * dice.From(1, stages + 2);
    int64_t ranks = Ranks();
    for (size_t i = 0; i < degrees.size(); ++i) {
      if (kDegrees[i].rounds(degrees[i]) && !kDegrees[i].among_data_ranks) ranks /= degrees[i];
    }
    return ranks * dice.From(1, 3);
  }

  std::vector<int64_t> degrees = std::vector<int64_t>(std::size(kDegrees), 1);
  int64_t stages = 1;
  int64_t data_ranks = 1;
};

// What may change the result.
std::string RandomRun(Dice& dice, int64_t micro_batches, const Data& data) {
  const int64_t batch = dice.From(1, 4);
  std::string flags = absl::StrCat(" --per_device_train_batch_size=", batch,
                                   " --global_batch_size=", batch * micro_batches);
  absl::StrAppend(&flags, " --max_steps=", dice.From(2, 3));
  absl::StrAppend(&flags, " --seed=", dice.From(0, 1000));
  flags += dice.Word({"", "", " --optim=sgd", " --max_grad_norm=0"});
  flags += dice.Word({"", "", " --bf16", " --bf16 --fp16_opt_level=O2", " --fp16 --scale_loss=64",
                      " --fp16 --scale_loss=64 --fp16_opt_level=O2"});
  if (dice.OneIn(3)) {
    absl::StrAppend(&flags, " --max_eval_samples=", dice.From(1, 11),
                    " --per_device_eval_batch_size=", dice.From(1, 2),
                    " --validation_file=", data.rows);
  }
  return flags;
}

// Labels that are past the range of the finest grid in the first step, and swing after it. Under
// fp16 they stay near that range, as larger ones would overflow at every loss scale.
std::string WildLabels(Dice& dice, bool fp16) {
  std::vector<double> labels;
  for (int row = 0; row < 200; ++row) {
    const bool outlier = row == 0 || dice.OneIn(int64_t{8} * Ranks());
    labels.push_back(fp16 ? 5e6 : std::pow(10, outlier ? dice.From(9, 15) : dice.From(0, 4)));
  }
  return absl::StrCat(" --max_steps=4 --shuffle=false --train_file=", RowsWithScores(labels),
                      fp16 ? " --scale_loss=0.001953125" : "");
}

std::string RandomAdapter(Dice& dice) {
  std::string flags = absl::StrCat(" --use_peft --lora_dropout=0.2 --lora_r=", dice.From(1, 9));
  flags += dice.Word({"", " --lora_target_modules=all-linear"});
  flags += dice.Word({"", "", " --load_in_4bit", " --load_in_8bit"});
  return flags + dice.Word({"", " --use_rslora"});
}

// A vocabulary that the loss takes in several chunks, even on two tensor ranks, and packed rows.
void DrawChunksAndPacking(Dice dice, Recipe& recipe, std::string& run) {
  if (dice.OneIn(3)) {
    Json config = Json::Parse(recipe.config);
    config.Set("vocab_size", dice.From(4097, 9000));
    recipe.config = config.ToString();
  }
  const auto is_task = [&](const char* task) {
    return absl::StrContains(recipe.flags + run, task);
  };
  if (!is_task("seq2seq") && !is_task("ernie_pretrain") && !is_task("dpo") &&
      !is_task("embedding") && dice.OneIn(2))
    run += " --packing --max_seq_length=64";
}

// Ranks take turns at the instruction sets, as if they were on machines of different makes. Only
// one keeps the layout's threads, which spin between kernels.
std::string OwnMachine(int64_t trial) {
  std::vector<std::string> isas = kernels::cpu::SupportedIsas();
  if (isas.size() > 1) std::erase(isas, kernels::cpu::kIsaWithoutFma);
  return " --isa=" + isas[(trial + Rank()) % isas.size()] +
         (trial % Ranks() == Rank() ? "" : " --threads=1");
}

// `verify` must clear a sound job. Fast sums make it look for an op to blame, and there is none.
void ExpectNoFalseAlarm(const std::string& flags) {
  const Verdict exact = VerifyOnAllRanks(flags);
  EXPECT_TRUE(exact.status.ok()) << exact.status << "\n" << exact.report;
  const Verdict fast = VerifyOnAllRanks(flags + " --gradient_sum=fast");
  if (Rank() == 0) {
    EXPECT_THAT(fast.report, testing::ContainsRegex("Nothing differs|may be only rounding"))
        << fast.status;
  }
}

enum class Draw : uint8_t {
  kAnyTask,
  kWildLabels,
  kAdapters,
  kPreferences,
  kLabelTasks,
  kGeneration,
  kExpertRanks
};

struct Kind {
  std::string name;
  Draw draw;
  int64_t share;  // Of a launch's trials.
};

const Kind kKinds[] = {
    {"OnAnyTask", Draw::kAnyTask, 8},        {"WithAdapters", Draw::kAdapters, 4},
    {"UnderDpo", Draw::kPreferences, 2},     {"OnTagsPairsAndLists", Draw::kLabelTasks, 5},
    {"InGeneration", Draw::kGeneration, 3},  {"OnTheGridOfTheSums", Draw::kWildLabels, 3},
    {"OnExpertRanks", Draw::kExpertRanks, 3}};

// TRIALS counts those of all kinds together.
int64_t TrialsOf(const Kind& own) {
  int64_t shares = 0;
  for (const Kind& kind : kKinds) shares += kind.share;
  return CeilDiv(Setting("TRIALS", Ranks() > 4 ? 3 : shares) * own.share, shares);
}

Recipe RecipeFor(Draw draw, int64_t trial, const Data& data, Dice& dice) {
  if (draw == Draw::kLabelTasks) return RandomLabelTask(dice, data.label_tasks, trial + Ranks());
  const std::map<Draw, std::string> tasks = {{Draw::kWildLabels, "--task=regression"},
                                             {Draw::kPreferences, "--task=causal_lm"},
                                             {Draw::kGeneration, "--task=seq2seq"}};
  for (;;) {
    Recipe recipe = RandomRecipe(dice);
    if (!tasks.contains(draw) || recipe.flags == tasks.at(draw)) return recipe;
  }
}

// The split comes first, or large degrees would be rare. A few models need not fit theirs.
std::pair<Split, Recipe> SplitAndRecipe(Draw draw, int64_t trial, const Data& data, Dice& dice) {
  const bool must_fit = trial % 12 != 7;
  for (;;) {
    const Split split(dice);
    if (draw == Draw::kExpertRanks &&
        !absl::StrContains(split.Flags(/*that_round=*/false), "expert"))
      continue;
    for (int attempt = 0; attempt < 50; ++attempt) {
      const Recipe recipe = RecipeFor(draw, trial, data, dice);
      if (!must_fit || split.Fits(Json::Parse(recipe.config))) return {split, recipe};
    }
  }
}

std::string RunFor(Draw draw, int64_t trial, int64_t micro_batches, const Data& data,
                   Recipe& recipe, Dice& dice) {
  std::string run = " --log_weights_hash" + RandomRun(dice, micro_batches, data);
  if (absl::StrContains(recipe.flags, "--task=causal_lm") && trial % 2 == 0) {
    absl::StrAppend(&run, " --max_seq_length=40 --tokenizer_name=", data.chat_tokenizer,
                    " --train_file=", data.chats);
  }
  if (draw == Draw::kGeneration) {
    absl::StrAppend(
        &run, " --predict_with_generate --max_target_length=6 --max_eval_samples=5 --num_beams=",
        1 + trial % 2, " --per_device_eval_batch_size=2 --validation_file=", data.rows);
  }
  if (draw == Draw::kLabelTasks) run += " --validation_file=";
  if (draw == Draw::kAdapters ||
      ((draw == Draw::kLabelTasks || draw == Draw::kExpertRanks) && dice.OneIn(4)))
    run += RandomAdapter(dice);
  if (draw == Draw::kPreferences) {
    absl::StrAppend(&run, " --task=dpo --max_seq_length=24 --tokenizer_name=", data.chat_tokenizer,
                    " --max_eval_samples=3 --validation_file=", data.pairs,
                    " --train_file=", data.pairs);
    if (trial % 2 == 1) run += RandomAdapter(dice) + " --lora_dropout=0";
  }
  if (draw == Draw::kWildLabels) return run + WildLabels(dice, absl::StrContains(run, "--fp16 "));
  DrawChunksAndPacking(Dice(dice.From(0, 1 << 30)), recipe, run);
  return run;
}

class RandomLayouts : public testing::TestWithParam<Kind> {
 protected:
  void Try(int64_t trial) {
    const Draw draw = GetParam().draw;
    Dice dice(FoldKey(FoldKey(Ranks(), GetParam().name), trial));
    auto [split, recipe] = SplitAndRecipe(draw, trial, data_, dice);
    const std::string run =
        RunFor(draw, trial, split.RandomMicroBatches(dice), data_, recipe, dice);
    const std::string layout =
        split.Flags(/*that_round=*/false) +
        RandomLayout(dice, split.stages, split.data_ranks,
                     absl::StrContains(run, "--bf16") || absl::StrContains(run, "--fp16"));
    const std::string rounding = split.Flags(/*that_round=*/true);
    const std::string flags = run + rounding + layout;
    SCOPED_TRACE(absl::StrCat("trial ", trial, ": ", recipe.config, " ", recipe.flags, flags));
    // One process trains while the ranks do, who leave the cores idle for much of the time.
    std::optional<AloneRun> alone;
    if (rounding.empty()) alone.emplace(recipe, run + " --mode=eager");
    const absl::StatusOr<std::string> actual =
        CatchErrors([&] { return TrainOnAllRanks(recipe, flags + OwnMachine(trial)); });
    if (!actual.ok()) {
      ASSERT_TRUE(split.MayRefuse(actual.status().message())) << actual.status();
      // A model that fits its degrees is refused only if a layer is too narrow.
      ASSERT_TRUE(!split.Fits(Json::Parse(recipe.config)) ||
                  absl::StrContains(actual.status().message(), "fewer features"))
          << actual.status();
      ++refused_;
      return;
    }
    Count(flags, split.data_ranks);
    if (Rank() == 0) {
      // That of each step is in the outcome, which is compared below.
      EXPECT_THAT(ReadFile(ScratchPath("out/metrics.jsonl")),
                  testing::HasSubstr(HashOfSavedWeights(ScratchPath("out"))));
      EXPECT_TRUE(draw != Draw::kWildLabels || absl::StrContains(*actual, "grid_exponent"));
    }
    if (trial < Setting("VERIFIED_TRIALS", Ranks() > 4 ? 0 : 1))
      ExpectNoFalseAlarm(TrainFlags(recipe, ScratchPath("out")) + flags);
    EXPECT_TRUE(*actual ==
                (alone ? alone->Finish()
                       : TrainOnAllRanks(recipe, run + rounding + " --mode=eager --threads=1")));
  }

  void Count(const std::string& flags, int64_t data_ranks) {
    compared_["data"] += data_ranks > 1;
    compared_["sharding"] += data_ranks > 1 && absl::StrContains(flags, "--sharding=");
    compared_["pipeline"] += absl::StrContains(flags, "--pipeline_parallel_degree=");
    for (const Degree& degree : kDegrees)
      compared_[degree.flag] += absl::StrContains(flags, degree.flag);
  }

  const Data data_;
  int64_t refused_ = 0;
  std::map<std::string, int64_t> compared_;  // How many trials had each kind of parallelism.
};
INSTANTIATE_TEST_SUITE_P(, RandomLayouts, testing::ValuesIn(kKinds),
                         [](const auto& info) { return info.param.name; });

TEST_P(RandomLayouts, GiveOneEagerProcesssBytesOrAListedRefusal) {
  const int64_t trials = TrialsOf(GetParam());
  for (int64_t trial = 0; trial < trials && !HasFatalFailure(); ++trial) {
    AwaitAllRanks();  // A trial replaces the files that the one before may still be reading.
    Try(trial);
  }
  SetThreadCount(1);
  EXPECT_LE(refused_, trials / 2);
  if (Rank() != 0) return;
  std::cout << trials << " layouts, of which " << refused_ << " were refused. The others had: "
            << absl::StrJoin(compared_, ", ", absl::PairFormatter(" ")) << '\n';
}

}  // namespace
}  // namespace lockstep
