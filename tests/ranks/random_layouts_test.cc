// Draws a model, sizes, a precision and a layout, and compares the bytes with one eager process's.
#include "absl/strings/match.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "tests/dice.h"
#include "tests/ranks/layouts.h"

namespace lockstep {
namespace {

Recipe RandomRecipe(Dice& dice) {
  const int64_t heads = dice.Among<int64_t>({1, 2, 3, 4, 4, 6, 12});
  const int64_t head_width = 2 * dice.From(1, 6);
  const int64_t inner = dice.From(4, 90);
  const int64_t layers = dice.From(1, 4);
  Json config = Json::Object{{"vocab_size", dice.From(296, 420)}};
  const auto set = [&](const Json::Object& members) {
    for (const auto& [key, value] : members) config.Set(key, value);
  };
  const std::string type = dice.Word({"gpt2", "llama", "bert", "ernie", "t5"});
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
    return {type, config.ToString(), "--task=causal_lm"};
  }
  set({{"max_position_embeddings", 64}});
  return {type, config.ToString(),
          "--task=" + dice.Word({"classification", "regression", "masked_lm", "ernie_pretrain"})};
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

// A trial replaces the files that the one before may still be reading.
void AwaitAllRanks() {
  const distributed::Mesh mesh(distributed::MpiWorld());
  distributed::Barrier("ending a trial");
}

// Those that docs/reliability.md lists.
bool IsListedRefusal(std::string_view message) {
  return absl::StrContains(message, "does not divide the model's");
}

TEST(RandomLayouts, GiveOneEagerProcesssBytesOrAListedRefusal) {
  const int64_t trials = Setting("TRIALS", 6);
  int64_t refused = 0;
  for (int64_t trial = 0; trial < trials; ++trial) {
    AwaitAllRanks();
    Dice dice(FoldKey(Ranks(), trial));
    const Recipe recipe = RandomRecipe(dice);
    const int64_t tensor = dice.OneIn(3) ? dice.DivisorOf(Ranks()) : 1;
    std::string run = RandomRun(dice, Ranks() / tensor);
    const std::string layout =
        RandomLayout(dice, Ranks() / tensor,
                     absl::StrContains(run, "--bf16") || absl::StrContains(run, "--fp16"));
    SCOPED_TRACE(absl::StrCat("trial ", trial, ": ", recipe.config, " ", recipe.flags, run, layout,
                              " on a tensor degree of ", tensor));
    // Another tensor degree rounds differently, so there the reference is eager and divided.
    absl::StrAppend(&run, " --tensor_parallel_degree=", tensor);
    const absl::StatusOr<std::string> actual =
        CatchErrors([&] { return TrainOnAllRanks(recipe, run + layout); });
    if (!actual.ok()) {
      ASSERT_TRUE(IsListedRefusal(actual.status().message())) << actual.status();
      ++refused;
      continue;
    }
    run += " --mode=eager --threads=1";
    EXPECT_TRUE(*actual == (tensor > 1 ? TrainOnAllRanks(recipe, run) : TrainAlone(recipe, run)));
  }
  SetThreadCount(1);
  EXPECT_LT(refused, trials / 2 + 1);
  if (Rank() == 0) std::cout << trials << " layouts, of which " << refused << " were refused\n";
}

}  // namespace
}  // namespace lockstep
