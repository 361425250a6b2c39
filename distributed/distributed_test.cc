// The mesh, shards and deadlines, as one rank sees them.
#include "core/testing.h"
#include "distributed/host.h"
#include "distributed/shards.h"
#include "distributed/testing.h"

namespace lockstep::distributed {
namespace {

using testing::FieldsAre;

TEST(Mesh, TensorRanksAreNearestAndReplicasMostDistant) {
  LoneRank::Log log;
  LoneRank world(17, 24, log);
  const Mesh mesh(&world, {.sharding_degree = 3, .pipeline_degree = 2, .tensor_degree = 2});
  const auto place = [](Axis axis) {
    return std::tuple(Group(axis).rank(), Group(axis).size(), Group(axis).WorldRank(0));
  };
  EXPECT_THAT(place(Axis::kTensor), FieldsAre(1, 2, 16));
  EXPECT_THAT(place(Axis::kPipeline), FieldsAre(0, 2, 17));
  EXPECT_THAT(place(Axis::kSharding), FieldsAre(1, 3, 13));
  EXPECT_THAT(place(Axis::kReplica), FieldsAre(1, 2, 5));
  EXPECT_THAT(place(Axis::kData), FieldsAre(4, 6, 1));
  EXPECT_FAILS(Mesh(&world), "already has a mesh");
}

TEST(Mesh, DegreesMustDivide) {
  LoneRank::Log log;
  LoneRank world(0, 6, log);
  EXPECT_FAILS(Mesh(&world, {.sharding_degree = 4}),
               "4 does not divide the data-parallel degree 6");
  EXPECT_FAILS(Mesh(&world, {.tensor_degree = 4}), "does not divide the 6 ranks");
}

TEST(Shards, CutOnlyBetweenBlocksOfTheNorm) {
  EXPECT_THAT(ShardOf(3100, 0, 3), FieldsAre(0, 2048));
  EXPECT_THAT(ShardOf(3100, 1, 3), FieldsAre(2048, 1052));
  EXPECT_THAT(ShardOf(3100, 2, 3), FieldsAre(3100, 0));
}

TEST(Stream, ARankThatNeverComesIsNamed) {
  LoneRank::Log log{.answers = false};
  LoneRank world(1, 3, log);
  const Mesh mesh(&world, {.timeout_seconds = 0.01});
  EXPECT_FAILS(GatherText("", "counting"),
               "timed out after 0.01 seconds: rank 1 is counting (3 values); ranks 0, 2 are stuck");
}

}  // namespace
}  // namespace lockstep::distributed
