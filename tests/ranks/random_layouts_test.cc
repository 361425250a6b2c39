// Draws a model, sizes, a precision and a layout, and compares the bytes with one eager process's.
#include <cmath>

#include "absl/strings/match.h"
#include "core/threads.h"
#include "kernels/cpu/isa.h"
#include "tests/ranks/layouts.h"
#include "tests/ranks/weights_hash.h"
#include "tests/support/chat.h"
#include "tests/support/dice.h"
#include "tests/support/encoder_recipes.h"

namespace lockstep {
namespace {

// The keys that make a Llama one of the families that grew from it, or leave it as it is.
Json::Object RandomKinOfLlama(Dice& dice) {
  const std::string type =
      dice.Word({"llama", "qwen2", "qwen3", "mistral", "gemma3_text", "ernie4_5"});
  Json::Object keys = {{"model_type", type}, {"head_dim", 2 * dice.From(1, 6)}};
  if (type == "ernie4_5") keys.emplace_back("use_bias", dice.OneIn(2));
  if (type == "llama" || type == "ernie4_5") return keys;
  keys.insert(keys.end(), {{"sliding_window", dice.From(1, 40)},
                           {"use_sliding_window", true},
                           {"max_window_layers", dice.From(0, 2)},
                           {"sliding_window_pattern", dice.From(1, 3)}});
  return keys;
}

Recipe RandomRecipe(Dice& dice) {
  const int64_t heads = dice.Among<int64_t>({1, 2, 3, 4, 4, 6, 12});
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
    set(RandomKinOfLlama(dice));
    return {type, config.ToString(), "--task=causal_lm"};
  }
  set({{"max_position_embeddings", 64}});
  return {type, config.ToString(),
          "--task=" + dice.Word({"classification", "regression", "masked_lm", "ernie_pretrain"})};
}

// The tasks take turns, so that a few trials cover them all.
Recipe RandomLabelTask(Dice& dice, int64_t turn) {
  const std::vector<std::string> tasks = LabelTasks();
  const size_t task = turn % tasks.size();
  std::vector<std::string> types = {"roberta",    "xlm-roberta", "distilbert",
                                    "modernbert", "modernbert",  "bert"};
  if (task < 3) types.emplace_back("llama");
  const std::string type = dice.Word(types);
  const auto heads = dice.Among<int64_t>({2, 4, 12});
  return {type, SmallEncoder(type, heads, dice.From(1, 4)).ToString(), tasks[task]};
}

// What may change the result. Any count of data-parallel ranks divides the micro-batches.
std::string RandomRun(Dice& dice, int64_t ranks) {
  const int64_t batch = dice.From(1, 4);
  std::string flags = absl::StrCat(" --per_device_train_batch_size=", batch,
                                   " --global_batch_size=", batch * ranks * dice.From(1, 3));
  absl::StrAppend(&flags, " --max_steps=", dice.From(2, 3));
  absl::StrAppend(&flags, " --seed=", dice.From(0, 1000));
  flags += dice.Word({"", "", " --optim=sgd", " --max_grad_norm=0"});
  flags += dice.Word({"", "", " --bf16", " --bf16 --fp16_opt_level=O2", " --fp16 --scale_loss=64",
                      " --fp16 --scale_loss=64 --fp16_opt_level=O2"});
  if (dice.OneIn(3))
    flags +=
        " --max_eval_samples=5 --per_device_eval_batch_size=2 --validation_file=" + RaggedRows();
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

// Ranks take turns at the instruction sets, as if they were on machines of different makes.
std::string OwnIsa(int64_t trial) {
  std::vector<std::string> isas = kernels::cpu::SupportedIsas();
  if (isas.size() > 1) std::erase(isas, kernels::cpu::kIsaWithoutFma);
  return " --isa=" + isas[(trial + Rank()) % isas.size()];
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

// Those that docs/reliability.md lists.
bool IsListedRefusal(std::string_view message) {
  return absl::StrContains(message, "does not divide the model's");
}

enum class Draw : uint8_t {
  kAnyTask,
  kWildLabels,
  kAdapters,
  kPreferences,
  kLabelTasks,
  kGeneration
};

void TryLayouts(int64_t trials, Draw draw) {
  const bool wild_labels = draw == Draw::kWildLabels;
  int64_t refused = 0;
  for (int64_t trial = 0; trial < trials; ++trial) {
    AwaitAllRanks();  // A trial replaces the files that the one before may still be reading.
    Dice dice(FoldKey(Ranks(), draw >= Draw::kAdapters ? -1 - trial : trial));
    Recipe recipe = RandomRecipe(dice);
    while (wild_labels && recipe.flags != "--task=regression") recipe = RandomRecipe(dice);
    while (draw == Draw::kPreferences && !absl::StrContains(recipe.flags, "--task=causal_lm"))
      recipe = RandomRecipe(dice);
    while (draw == Draw::kGeneration && recipe.name != "t5") recipe = RandomRecipe(dice);
    if (draw == Draw::kLabelTasks) recipe = RandomLabelTask(dice, trial + Ranks());
    const int64_t tensor = dice.OneIn(3) ? dice.DivisorOf(Ranks()) : 1;
    std::string run = RandomRun(dice, Ranks() / tensor);
    if (absl::StrContains(recipe.flags, "--task=causal_lm") && trial % 2 == 0) {
      absl::StrAppend(&run, " --max_seq_length=40 --tokenizer_name=", ChatTokenizer(),
                      " --train_file=", RaggedChats());
    }
    if (draw == Draw::kGeneration) {
      absl::StrAppend(
          &run, " --predict_with_generate --max_target_length=6 --max_eval_samples=5 --num_beams=",
          1 + trial % 2, " --per_device_eval_batch_size=2 --validation_file=", RaggedRows());
    }
    if (draw == Draw::kLabelTasks) run += " --validation_file=";
    if (draw == Draw::kAdapters || (draw == Draw::kLabelTasks && dice.OneIn(4)))
      run += RandomAdapter(dice);
    if (draw == Draw::kPreferences) {
      absl::StrAppend(&run, " --task=dpo --max_seq_length=24 --tokenizer_name=", ChatTokenizer(),
                      " --max_eval_samples=3 --validation_file=", RaggedPairs(),
                      " --train_file=", RaggedPairs());
      if (trial % 2 == 1) run += RandomAdapter(dice) + " --lora_dropout=0";
    }
    if (wild_labels) run += WildLabels(dice, absl::StrContains(run, "--fp16 "));
    if (!wild_labels) DrawChunksAndPacking(Dice(dice.From(0, 1 << 30)), recipe, run);
    const std::string layout =
        RandomLayout(dice, Ranks() / tensor,
                     absl::StrContains(run, "--bf16") || absl::StrContains(run, "--fp16"));
    SCOPED_TRACE(absl::StrCat("trial ", trial, ": ", recipe.config, " ", recipe.flags, run, layout,
                              " on a tensor degree of ", tensor));
    // Another tensor degree rounds differently, so there the reference is eager and divided.
    absl::StrAppend(&run, " --log_weights_hash --tensor_parallel_degree=", tensor);
    const absl::StatusOr<std::string> actual =
        CatchErrors([&] { return TrainOnAllRanks(recipe, run + layout + OwnIsa(trial)); });
    if (!actual.ok()) {
      ASSERT_TRUE(IsListedRefusal(actual.status().message())) << actual.status();
      ++refused;
      continue;
    }
    if (Rank() == 0) {
      // That of each step is in the outcome, which is compared below.
      EXPECT_THAT(ReadFile(ScratchPath("out/metrics.jsonl")),
                  testing::HasSubstr(HashOfSavedWeights(ScratchPath("out"))));
    }
    if (wild_labels && Rank() == 0) {
      EXPECT_TRUE(absl::StrContains(*actual, "grid_exponent"));
    }
    if (trial < Setting("VERIFIED_TRIALS", 1))
      ExpectNoFalseAlarm(absl::StrCat(TrainFlags(recipe, ScratchPath("out")), run, layout));
    run += " --mode=eager --threads=1";
    EXPECT_TRUE(*actual == (tensor > 1 ? TrainOnAllRanks(recipe, run) : TrainAlone(recipe, run)));
  }
  SetThreadCount(1);
  EXPECT_LT(refused, trials / 2 + 1);
  if (Rank() == 0) std::cout << trials << " layouts, of which " << refused << " were refused\n";
}

TEST(RandomLayouts, GiveOneEagerProcesssBytesOrAListedRefusal) {
  TryLayouts(Setting("TRIALS", 6), Draw::kAnyTask);
}

TEST(RandomLayouts, GiveOneEagerProcesssAdapter) {
  TryLayouts(Setting("TRIALS", 4), Draw::kAdapters);
}

TEST(RandomLayouts, GiveOneEagerProcesssBytesUnderDpo) {
  TryLayouts(Setting("TRIALS", 2), Draw::kPreferences);
}

TEST(RandomLayouts, GiveOneEagerProcesssBytesOnTagsPairsAndLists) {
  TryLayouts(Setting("TRIALS", 5), Draw::kLabelTasks);
}

TEST(RandomLayouts, GenerateOneEagerProcesssTexts) {
  TryLayouts(Setting("TRIALS", 4), Draw::kGeneration);
}

TEST(RandomLayouts, AgreeOnTheGridOfTheSums) {
  TryLayouts(Setting("TRIALS", 3), Draw::kWildLabels);
}

}  // namespace
}  // namespace lockstep
