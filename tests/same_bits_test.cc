// The contract: with dropout on and rows of different lengths, the mode and the number of threads
// change no byte of the weights, the losses or the norms.
#include "core/random.h"
#include "kernels/cpu/isa.h"
#include "tests/run.h"

namespace lockstep {
namespace {

struct Recipe {
  std::string name;
  std::string config;
  std::string flags;
};

// Wide enough that every kernel splits its work among the threads.
constexpr char kEncoder[] =
    R"("vocab_size": 301, "hidden_size": 132, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 140)";
constexpr char kT5[] =
    R"({"model_type": "t5", "vocab_size": 301, "d_model": 132, "d_kv": 20, "num_heads": 3, "num_layers": 2, "d_ff": 140)";
const Recipe kRecipes[] = {
    {"ernie", absl::StrCat(R"({"model_type": "ernie", "use_task_id": true, )", kEncoder, "}"),
     "--task=ernie_pretrain"},
    {"bert", absl::StrCat(R"({"model_type": "bert", )", kEncoder, "}"), "--task=classification"},
    {"t5", absl::StrCat(kT5, "}"), "--task=seq2seq"},
    {"t5_v1_1",
     absl::StrCat(kT5, R"(, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": false})"),
     "--task=seq2seq"},
    {"llama",
     R"({"model_type": "llama", "vocab_size": 301, "hidden_size": 132, "num_attention_heads": 6, "num_key_value_heads": 2, "num_hidden_layers": 2, "intermediate_size": 140, "attention_dropout": 0.1})",
     "--task=causal_lm"},
    {"gpt2",
     R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 132, "n_head": 4, "n_layer": 2})",
     "--task=causal_lm"},
};

std::string RaggedRows() {
  std::string rows;
  for (int row = 0; row < 23; ++row) {
    Json ids;
    for (uint64_t i = 0; i < 2 + FoldKey(1, row) % 60; ++i) ids.Append(5 + FoldKey(row, i) % 290);
    rows += Json(Json::Object{{"input_ids", ids}, {"labels", ids}, {"label", row % 2}}).ToString() +
            "\n";
  }
  return Scratch("rows.jsonl", rows);
}

class SameBits : public testing::TestWithParam<Recipe> {
 protected:
  static std::string Train(const std::string& flags) {
    Lockstep("train --config_name=", Scratch("config.json", GetParam().config),
             " --train_file=", RaggedRows(), " --output_dir=", ScratchPath("out"),
             " --overwrite_output_dir --max_steps=4 --logging_steps=1 --learning_rate=1e-3 "
             "--weight_decay=0.1 ",
             GetParam().flags, " ", flags);
    return Outcome(ScratchPath("out"));
  }
};
INSTANTIATE_TEST_SUITE_P(All, SameBits, testing::ValuesIn(kRecipes),
                         [](const auto& info) { return info.param.name; });

TEST_P(SameBits, AcrossModesAndThreads) {
  // The second has a short step, which ends in an empty micro-batch.
  for (const std::string batch :
       {"--per_device_train_batch_size=11",
        "--per_device_train_batch_size=5 --gradient_accumulation_steps=3"}) {
    const std::string expected = Train(batch + " --mode=eager --threads=1");
    for (const char* layout :
         {" --mode=eager --threads=2", " --mode=eager --threads=3", " --mode=static --threads=1",
          " --mode=static --threads=2", " --mode=static --threads=3"}) {
      EXPECT_TRUE(Train(batch + layout) == expected) << batch << layout;
    }
  }
}

TEST_P(SameBits, OnEachInstructionSet) {
  for (const std::string& isa : kernels::cpu::SupportedIsas()) {
    EXPECT_TRUE(Train("--mode=eager --threads=3 --isa=" + isa) == Train("--threads=1 --isa=" + isa))
        << isa;
  }
  OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0]));
}

// Shows that the runs above have dropout on: here the weights and the order are fixed, and only
// the masks follow the seed.
TEST_P(SameBits, DropoutIsOn) {
  Train("");
  const auto losses = [&](int seed) {
    Lockstep("train --model_name_or_path=", ScratchPath("out"), " --train_file=", RaggedRows(),
             " --output_dir=", ScratchPath("next"),
             " --overwrite_output_dir --max_steps=1 --logging_steps=1 --shuffle=false --seed=",
             seed, " ", GetParam().flags);
    return Logged(ScratchPath("next"), "loss");
  };
  EXPECT_NE(losses(1), losses(2));
}

}  // namespace
}  // namespace lockstep
