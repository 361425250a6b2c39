// The contract across ranks: no layout changes a byte of the weights or the metrics.
#include "distributed/communicator.h"
#include "distributed/mpi_world.h"
#include "eager/data_parallel.h"
#include "ops/ops.h"
#include "tests/ranks/layouts.h"
#include "trainer/loop/writer.h"

namespace lockstep {
namespace {

using distributed::MpiWorld;

class AcrossRanks : public testing::TestWithParam<Recipe> {};
INSTANTIATE_TEST_SUITE_P(All, AcrossRanks, testing::ValuesIn(kRecipes),
                         [](const auto& info) { return info.param.name; });

// A step has 12 micro-batches, of which the last is short, and evaluation has 5 batches. Over 2, 3
// and 4 ranks, each stage meets each precision in each mode.
TEST_P(AcrossRanks, EachStageInEachModeGivesOneProcesssBytes) {
  const int ranks = MpiWorld()->size();

  const std::string base = absl::StrCat(
      "--per_device_train_batch_size=2 --global_batch_size=24 --max_steps=2 "
      "--per_device_eval_batch_size=5 --eval_steps=2 --validation_file=",
      RaggedRows());
  std::map<std::string, std::string> expected;
  for (const char* precision : kPrecisions) {
    expected[precision] = TrainAlone(GetParam(), base + precision);
  }
  for (int layout = 0; layout < 8; ++layout) {
    const int stage = layout / 2;
    const std::string precision = kPrecisions[(layout + ranks) % 3];
    const uint64_t extras = FoldKey(FoldKey(ranks, layout), GetParam().name);
    std::string flags = layout % 2 == 0 ? " --mode=eager" : "";
    if (stage > 0) absl::StrAppend(&flags, " --sharding=stage", stage);
    if ((extras & 1) != 0) flags += stage > 0 ? " offload" : " --optimize_offload";
    if ((extras & 2) != 0) flags += " --recompute";
    if ((extras & 4) != 0 && !precision.empty()) flags += " --optimize_cast";
    if ((extras & 8) != 0 && stage > 0 && ranks == 4) flags += " --sharding_parallel_degree=2";
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), absl::StrCat(base, precision, flags)) ==
                expected[precision])
        << precision << flags;
  }
}

// The order of fast sums follows the layout, so they agree only within rounding. SGD passes any
// error in a gradient on to the next step's loss.
TEST(FastSums, EachLayoutMatchesOneProcessWithinRounding) {
  const Recipe tied = {
      "gpt2",
      R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 24, "n_head": 12, "n_layer": 2})",
      "--task=causal_lm --gradient_sum=fast --optim=sgd --learning_rate=0.5 --max_steps=2 "
      "--per_device_train_batch_size=1 --global_batch_size=12"};
  TrainAlone(tied, "");
  std::vector<std::string> layouts = {absl::StrCat("--pipeline_parallel_degree=", Ranks()),
                                      absl::StrCat("--tensor_parallel_degree=", Ranks())};
  // The modes take turns, and change places with the count of ranks.
  for (const char* sharding : {"", "--sharding=stage1", "--sharding=stage2", "--sharding=stage3"})
    layouts.push_back(
        absl::StrCat(sharding, (layouts.size() + Ranks()) % 2 == 0 ? " --mode=eager" : ""));
  for (const std::string& layout : layouts) {
    TrainOnAllRanks(tied, layout);
    if (Rank() != 0) continue;
    for (const char* key : {"loss", "grad_norm"}) {
      EXPECT_THAT(Logged(ScratchPath("out"), key),
                  testing::Pointwise(testing::DoubleNear(2e-5), Logged(ScratchPath("alone"), key)))
          << key << " with " << layout;
    }
  }
}

// Counts up from 1 to its input, and then ends.
class Counter final : public models::Network {
 public:
  Counter()
      : Network(nn::Root(1)), table_(AddParameter("table", {64, 64}, [](uint64_t, int64_t i) {
          return i % 65 == 0 ? 1.0F : 0.0F;
        })) {}

  TensorMap Forward(const TensorMap& inputs) const override { return inputs; }

  Tensor NextLogits(const TensorMap& inputs, KvCache& /*cache*/) const override {
    const Tensor latest = Slice(inputs.at("decoder_input_ids"), 1, 0, 1);
    return Embedding(table_,
                     Reshape(Where(Less(latest, inputs.at("input_ids")), latest + 1, 63), {-1}));
  }

 private:
  Tensor table_;
};

TEST(Generation, AtStage3OneRankMayEndLongBeforeAnother) {
  const distributed::Mesh mesh(MpiWorld(), {.timeout_seconds = 60});
  const models::LoadedModel loaded{
      std::make_unique<Counter>(),
      Json::Object{{"decoder_start_token_id", 0}, {"eos_token_id", 63}}};
  const DataParallel parallel(loaded.model->Parameters(), {.sharding_stage = 3});
  for (const char* mode : {"eager", "static"}) {
    const trainer::Options options{.execution = {.mode = mode}, .layout = {.sharding_stage = 3}};
    const int length = MpiWorld()->rank() == 1 ? 5 : 1;
    trainer::Writer writer(options, loaded, {64}, /*has_encoder=*/true, {});
    const std::vector<Request> requests(1 + MpiWorld()->rank() % 2, {{length}, {9}});
    EXPECT_EQ(writer.generator().Run(requests).back()->generated().size(), length);
  }
}

}  // namespace
}  // namespace lockstep
