// What a step at full size asks of a GPU, as benchmarks/gpu/estimate.cc counts it.
#include "absl/strings/str_join.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using testing::AllOf;

constexpr char kGpt2[] = R"({"model_type": "gpt2"})";
constexpr char kLlama[] = R"({"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048,
  "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8,
  "vocab_size": 128256, "tie_word_embeddings": true})";

class Counts {
 public:
  Counts(const char* config, int batch, int length, int ranks = 1) {
    const std::string row =
        absl::StrCat(R"({"input_ids": [)", absl::StrJoin(std::vector(length, 1), ","), "]}");
    Shell("benchmarks/gpu/estimate train --bf16 --task=causal_lm --config_name=",
          Scratch("model.json", config), " --train_file=",
          Scratch("rows.jsonl", absl::StrJoin(std::vector(int64_t{batch} * ranks, row), "\n")),
          " --per_device_train_batch_size=", batch, " --max_seq_length=", length,
          " --nproc=", ranks, " --cache_dir=", ScratchPath("cache"));
    report_ = ReadFile(ScratchPath("shell.log"));
  }

  double After(const std::string& label) const {
    return std::stod(report_.substr(report_.find(label)).substr(label.size()));
  }

 private:
  std::string report_;
};

TEST(AStepOfGpt2, HasFewLaunchesLittleTrafficNoFullLogitsAndNoPaddedCopies) {
  const Counts counts(kGpt2, 16, 1024);
  EXPECT_THAT(counts.After("Launches: "), AllOf(testing::Ge(12 * 12), testing::Le(600)));
  EXPECT_THAT(counts.After("| elementwise | "), AllOf(testing::Ge(10), testing::Le(20)));
  EXPECT_EQ(counts.After("Most classes at once: "), 16384);
  EXPECT_EQ(counts.After("Copies for products, in MB: "), 0);
}

TEST(AStepOfGpt2, OnEightRanksMakesFewNcclCalls) {
  const Counts counts(kGpt2, 16, 1024, 8);
  EXPECT_LE(counts.After("NCCL calls: "), 100);
  EXPECT_NEAR(counts.After("NCCL bytes, in MB: "), 8 * 124.44, 1);
}

TEST(AStepOfLlama, HasFewLaunchesAndLittleTraffic) {
  const Counts counts(kLlama, 4, 2048);
  EXPECT_THAT(counts.After("Launches: "), AllOf(testing::Ge(16 * 21), testing::Le(900)));
  EXPECT_THAT(counts.After("| elementwise | "), AllOf(testing::Ge(25), testing::Le(50)));
  EXPECT_EQ(counts.After("Copies for products, in MB: "), 0);
}

TEST(Estimate, RefusesAFolderThatMayHoldARealRun) {
  EXPECT_FAILS(Shell("benchmarks/gpu/estimate train --output_dir=", ScratchPath("out")),
               "remove --output_dir=");
}

}  // namespace
}  // namespace lockstep
