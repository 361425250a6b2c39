// Tensor degrees 2, 4 and 8 give the bytes of one process.
#include <bit>

#include "tests/ranks/layouts.h"
#include "tests/support/dice.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

// Eight heads, and other sizes that eight ranks do not divide.
Recipe WithEightHeads(const std::string& name, const std::string& type, const std::string& keys,
                      const std::string& flags) {
  return {name, absl::StrCat(R"({"model_type": ")", type, R"(", )", keys, "}"),
          absl::StrCat("--per_device_train_batch_size=3 --max_steps=2 --eval_steps=2 "
                       "--max_eval_samples=3 ",
                       flags)};
}

std::vector<Recipe> EachFamilyAndAdapter() {
  const std::string sizes =
      R"("hidden_size": 48, "num_attention_heads": 8, "num_hidden_layers": 2, "intermediate_size": 70, "attention_dropout": 0.1, )";
  const std::string small = sizes + R"("vocab_size": 301)";
  // The loss takes each of eight leaves in two chunks.
  const std::string large = sizes + R"("vocab_size": 37003)";
  // Some of eight ranks have one feature of its MLP.
  const std::string gpt2 =
      R"("vocab_size": 301, "n_positions": 64, "n_embd": 48, "n_head": 8, "n_layer": 2, "n_inner": 11)";
  const std::string t5 =
      R"("vocab_size": 301, "d_model": 40, "d_kv": 6, "num_heads": 8, "num_layers": 2, "d_ff": 70)";
  const std::string text = "--task=causal_lm ";
  const std::string lora = "--use_peft --lora_r=3 --lora_dropout=0.2 --lora_target_modules=";
  return {
      WithEightHeads("gpt2", "gpt2", gpt2, text),
      WithEightHeads(
          "llama", "llama",
          R"("vocab_size": 37003, "hidden_size": 48, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 4, "num_hidden_layers": 2, "intermediate_size": 70, "attention_dropout": 0.1, "mlp_bias": true)",
          text),
      WithEightHeads("qwen3", "qwen3", small + R"(, "num_key_value_heads": 8, "head_dim": 10)",
                     text + "--label_smoothing_factor=0.1"),
      WithEightHeads(
          "gemma3", "gemma3_text",
          small +
              R"(, "num_key_value_heads": 1, "head_dim": 10, "sliding_window": 9, "final_logit_softcapping": 5)",
          text + "--packing --max_seq_length=64"),
      WithEightHeads("ernie", "ernie", small, "--task=ernie_pretrain"),
      WithEightHeads("modernbert", "modernbert", small + R"(, "pad_token_id": 0)",
                     "--task=classification"),
      WithEightHeads("t5", "t5", t5 + R"(, "feed_forward_proj": "gated-gelu")", "--task=seq2seq"),
      WithEightHeads("gpt2_lora", "gpt2", gpt2, absl::StrCat(text, lora, "all-linear")),
      WithEightHeads("qwen2_lora_on_4_bits", "qwen2", large + R"(, "num_key_value_heads": 8)",
                     absl::StrCat(text, lora, "all-linear --load_in_4bit")),
      WithEightHeads("mistral_lora_on_output", "mistral", small + R"(, "num_key_value_heads": 1)",
                     absl::StrCat(text, lora, "k_proj,lm_head")),
  };
}

using TensorDegree = testing::TestWithParam<Recipe>;
INSTANTIATE_TEST_SUITE_P(All, TensorDegree, testing::ValuesIn(EachFamilyAndAdapter()),
                         [](const auto& info) { return info.param.name; });

// The precisions take turns, so that over 2, 4 and 8 ranks each recipe meets three.
// ALL_PRECISIONS=1 tries every one.
TEST_P(TensorDegree, ChangesNoBit) {
  constexpr const char* kAll[] = {"", " --bf16", " --fp16 --fp16_opt_level=O2 --scale_loss=256",
                                  " --bf16 --fp16_opt_level=O2", " --fp16 --scale_loss=256"};
  if (Ranks() == 3) {
    EXPECT_FAILS(
        TrainOnAllRanks(GetParam(), "--tensor_parallel_degree=3 --validation_file=" + RaggedRows()),
        "does not divide the model's attention heads; use one of 1, 2, 4, 8");
    return;
  }
  const uint64_t first = FoldKey(0, GetParam().name) % 10 + std::countr_zero<unsigned>(Ranks());
  for (uint64_t i = first; i < first + (Setting("ALL_PRECISIONS", 0) != 0 ? std::size(kAll) : 1);
       ++i) {
    const std::string flags =
        absl::StrCat("--validation_file=", RaggedRows(), kAll[i % std::size(kAll)]);
    const std::string eager = " --mode=eager --recompute";
    const std::string expected = TrainAlone(GetParam(), i % 2 == 0 ? flags + eager : flags);
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), absl::StrCat(flags, i % 2 == 0 ? "" : eager,
                                                         " --tensor_parallel_degree=", Ranks())) ==
                expected)
        << flags;
  }
}

class TwoLayers : public nn::Module {
 public:
  TwoLayers() : Module(nn::Root(1)) {
    nn::DivideWeights(Parameters(), {{"up.weight", 0}, {"down.weight", 1}});
  }

  // The output and the input's gradient in bf16, with the input and the loss scaled.
  std::string Bytes(double of_input, double of_loss) const {
    const amp::AutocastScope autocast({.dtype = DType::kBF16});
    const Tensor y = Cast(down_(up_(input_ * of_input)), DType::kF32);
    Backward(Sum(y * (Wave(y.shape()) * of_loss)));
    return BytesIn({y, Gradient(input_)});
  }

 private:
  Tensor input_ = AddParameter("input", {20, 16}, nn::Normal(1));
  nn::Linear up_{Child("up"), 16, 256, {.bias = false, .initializer = nn::Normal(0.25)}};
  nn::Linear down_{Child("down"), 256, 16, {.bias = false, .initializer = nn::Normal(0.25)}};
};

TEST(TensorDegreeInBf16, TakesSubnormalSumsAsZeroLikeOneProcess) {
  if (Ranks() == 3) return;
  for (const auto& [of_input, of_loss] : {std::pair(1e-37, 1.0), std::pair(1e35, 1e-37)}) {
    const std::string expected = TwoLayers().Bytes(of_input, of_loss);
    const distributed::Mesh mesh(distributed::MpiWorld(), {.tensor_degree = Ranks()});
    EXPECT_TRUE(TwoLayers().Bytes(of_input, of_loss) == expected) << of_input;
  }
}

TEST(OtherTensorDegrees, AreEqualWithinRoundingAndSaySo) {
  if (Ranks() != 3) return;
  // SGD, since Adam would magnify the rounding of the smallest gradients.
  const Recipe twelve_heads = {
      "qwen3",
      R"({"model_type": "qwen3", "vocab_size": 301, "hidden_size": 24, "num_attention_heads": 12, "num_key_value_heads": 1, "head_dim": 4, "num_hidden_layers": 2, "intermediate_size": 70, "attention_dropout": 0.1})",
      "--task=causal_lm --optim=sgd --learning_rate=0.5 --max_steps=2 --save_steps=1"};
  TrainAlone(twelve_heads, "");
  testing::internal::CaptureStderr();
  TrainOnAllRanks(twelve_heads, "--tensor_parallel_degree=3");
  const std::string notes = testing::internal::GetCapturedStderr();
  if (Rank() != 0) return;
  EXPECT_THAT(notes, testing::HasSubstr("one process's only within rounding"));
  const models::WeightFiles joined(ScratchPath("out/model.safetensors"));
  const models::WeightFiles whole(ScratchPath("alone/model.safetensors"));
  for (const std::string& name : whole.Names()) {
    EXPECT_THAT(StoredValues(joined, name),
                testing::Pointwise(testing::FloatNear(1e-5), StoredValues(whole, name)))
        << name;
  }
  TrainAlone(twelve_heads, "--resume_from_checkpoint=" + ScratchPath("out/checkpoint-1"));
  EXPECT_THAT(ReadFile(ScratchPath("alone.log")),
              testing::HasSubstr("--tensor_parallel_degree was 3 and is now 1"));
}

}  // namespace
}  // namespace lockstep
