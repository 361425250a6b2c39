// The passes for data parallelism and sharding, text in and text out, on the second of two ranks.
#include "distributed/mesh.h"
#include "distributed/testing.h"
#include "static/passes/passes.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

class SecondRank : public testing::Test {
  distributed::LoneRank::Log log_;
  distributed::LoneRank world_{1, 2, log_};
  distributed::Mesh mesh_{&world_};
};

TEST_F(SecondRank, AFullBucketLeavesAfterItsLastGradientOnceAStep) {
  const std::string start = R"(
micro_batches 2
input %x: f32[1048576]
gradient @a.gradient: i64[1048576] sharding 0
gradient @a.status: i64[3]
gradient @b.gradient: i64[1048576] sharding 0
gradient @b.status: i64[3]
accumulate_gradient(!@b.gradient, !@b.status, %x, _) {terms=8, exact=1} backward
accumulate_gradient(!@a.gradient, !@a.status, %x, _) {terms=4, exact=1} backward
)";
  const std::string last =
      "accumulate_gradient(!@b.gradient, !@b.status, %x, _) {terms=8, exact=1} backward\n";
  EXPECT_EQ(After(InsertGradientCollectives, start + last),
            start + "all_reduce(!@a.gradient) {over=\"data\", name=\"a\"} backward each_step\n" +
                last +
                R"(all_reduce(!@b.gradient) {over="data", name="b"} backward each_step
all_reduce(!@a.status, !@b.status) {over="data", name="the gradients\' statuses"} backward each_step
wait_all() backward each_step
)");
}

TEST_F(SecondRank, FromStage2OnEachMicroBatchsGradientsAreScattered) {
  const std::string state = R"(
micro_batches 2
input %x: f32[1500]
gradient @a.gradient: i64[1500] split sharding 2
gradient @a.status: i64[3]
)";
  EXPECT_EQ(
      After(InsertGradientCollectives,
            state +
                "accumulate_gradient(!@a.gradient, !@a.status, %x, _) {terms=4, exact=1} backward"),
      state + R"(gradient @a.gradient.shard: i64[476]
scatter_gradients(!@a.gradient.shard, !@a.status, %x, _) {exact=1, name="a", terms=[4]} backward
wait_all() backward
all_reduce(!@a.status) {over="data", name="the gradients\' statuses"} backward each_step
wait_all() backward each_step
)");
}

TEST_F(SecondRank, TheNormAndTheUpdateWorkOnShards) {
  const std::string state = R"(
parameter @w: f32[1500] sharding 1
optimizer @v: f32[1500] offloaded split
gradient @sum: i64[1500] sharding 1
gradient @status: i64[3]
constant @zero: i64[69]
)";
  EXPECT_EQ(
      After(ShardUpdates, state + R"(%0: i64[69] = add_squares(@zero, @sum, @status, _) optimize
%1: f32[] = root_of_sum(%0) optimize
sgd(@sum, @status, %1, %1, _, !@w, _, !@v) optimize)"),
      state + R"(optimizer @v.shard: f32[476] offloaded
%0: i64[476] = window(@sum) {start=1024, count=476} optimize
%1: i64[69] = add_squares(@zero, %0, @status, _) optimize
%2: f32[] = root_of_sum(%1) optimize
%3: i64[476] = window(@sum) {start=1024, count=476} optimize
%4: f32[476] = window(@w) {start=1024, count=476} optimize
sgd(%3, @status, %2, %2, _, !%4, _, !@v.shard) optimize
all_gather(!@w) {name="the updated weights"} optimize
wait_all() optimize
)");
}

TEST_F(SecondRank, WeightsAreGatheredABlockAheadAndAgainForBackward) {
  const std::string state = R"(
parameter @h.0.w: f32[1500] split sharding 3
parameter @h.1.w: f32[1500] split sharding 3
)";
  EXPECT_EQ(After(GatherSplitWeights, state + R"(%0: f32[1500] = exp(@h.0.w) forward
%1: f32[1500] = add(%0, @h.1.w) forward
%2: f32[1500] = add(%1, @h.1.w) backward
%3: f32[1500] = add(%2, @h.0.w) backward)"),
            state + R"(parameter @h.0.w.shard: f32[476]
parameter @h.1.w.shard: f32[476]
%0: f32[1500] = gather_shards(@h.0.w.shard) {sizes=[1500], name="h.0"} forward
%1: f32[1500] = gather_shards(@h.1.w.shard) {sizes=[1500], name="h.1"} forward
wait(%0) forward
%2: f32[1500] = exp(%0) forward
%3: f32[1500] = gather_shards(@h.0.w.shard) {sizes=[1500], name="h.0"} forward
wait(%1) forward
%4: f32[1500] = add(%2, %1) forward
%5: f32[1500] = add(%4, %1) backward
wait(%3) backward
%6: f32[1500] = add(%5, %3) backward
)");
}

}  // namespace
}  // namespace lockstep::ir
