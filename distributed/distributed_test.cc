// The mesh, shards, deadlines and schedules, as one rank sees them.
#include <set>

#include "core/testing.h"
#include "distributed/axes.h"
#include "distributed/dry_run.h"
#include "distributed/health/activity.h"
#include "distributed/host.h"
#include "distributed/schedule.h"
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
               "the sharding degree 4 does not divide the 6 ranks of the data axis");
  EXPECT_FAILS(Mesh(&world, {.tensor_degree = 4}), "does not divide the 6 ranks");
  EXPECT_FAILS(Mesh(&world, {.pipeline_degree = 2, .tensor_degree = 2}),
               "the tensor degree 2 times the pipeline degree 2 does not divide the 6 ranks");
  EXPECT_FAILS(Mesh(&world, {.tensor_degree = 0}), "the tensor degree 0 does not divide");
}

TEST(Mesh, AxesKeepTheNamesThatStoredProgramsUse) {
  int number = 0;
  for (const char* name : {"world", "data", "replica", "sharding", "pipeline", "tensor", "context",
                           "expert", "expert_replica"}) {
    EXPECT_EQ(AxisNamed(name), static_cast<Axis>(number++));
    EXPECT_EQ(AxisName(AxisNamed(name)), name);
  }
  EXPECT_FAILS(AxisNamed("time"), "the mesh has no axis 'time'");
}

TEST(Mesh, ADryRunHidesTheRealOneAndSendsNothing) {
  LoneRank::Log log;
  LoneRank world(0, 2, log);
  const Mesh mesh(&world);
  int64_t value = 7;
  {
    const DryRunMesh dry_run(5, 8, {.tensor_degree = 2});
    EXPECT_EQ(Group(Axis::kData).rank(), 2);
    SumOverRanks({&value, 1}, "counting");
    EXPECT_EQ(log.sums, 0);
  }
  SumOverRanks({&value, 1}, "counting");
  EXPECT_EQ(log.sums, 1);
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

TEST(Activity, TheOddRankComesFirstAndRunsOfRanksAreShort) {
  std::vector<RankState> states;
  for (int rank = 0; rank < 512; ++rank)
    states.push_back({rank, rank == 2 ? "saving" : "training"});
  EXPECT_EQ(Describe(states), "rank 2 is saving; ranks 0, 1, 3-511 are training");
}

TEST(Schedule, IdleTimeFollowsEachFormula) {
  for (int p = 2; p <= 6; ++p) {
    for (const int m : {2 * p, 3 * p}) {
      // A whole backward pass takes twice as long as a forward one, and half of it is for weights.
      constexpr double kF = 6;
      constexpr double kB = 12;
      constexpr double kW = 6;
      const auto idle = [&](PipelineSchedule kind, int v, JobTimes times) {
        return Simulate(MakeSchedule(kind, p, v, m), times) - m * (kF + kB);
      };
      EXPECT_EQ(idle(PipelineSchedule::kFThenB, 1, {kF, kB}), (p - 1) * (kF + kB));
      EXPECT_EQ(idle(PipelineSchedule::k1F1B, 1, {kF, kB}), (p - 1) * (kF + kB));
      for (const int v : {2, 3})
        EXPECT_EQ(idle(PipelineSchedule::kVpp, v, {kF / v, kB / v}), (p - 1) * (kF + kB) / v);
      EXPECT_EQ(idle(PipelineSchedule::kZbh1, 1, {kF, kB - kW, kW}), (p - 1) * (kF + kB - 2 * kW));
    }
  }
}

TEST(Schedule, NoCountHangsOrLosesAJob) {
  using enum PipelineSchedule;
  for (const auto& [kind, v] :
       {std::pair{kFThenB, 1}, {k1F1B, 1}, {kZbh1, 1}, {kVpp, 2}, {kVpp, 3}}) {
    for (int p = 2; p <= 7; ++p) {
      for (int m = 1; m <= 17; ++m) {
        const Schedule schedule = MakeSchedule(kind, p, v, m);
        EXPECT_GT(Simulate(schedule), 0);
        for (const std::vector<Job>& jobs : schedule) {
          EXPECT_EQ(std::set(jobs.begin(), jobs.end()).size(), m * v * (kind == kZbh1 ? 3 : 2));
        }
      }
    }
  }
  Schedule knotted = MakeSchedule(k1F1B, 2, 1, 1);
  std::swap(knotted[0][0], knotted[0][1]);
  EXPECT_FAILS(Simulate(knotted), "rank 0 never starts B0");
}

TEST(Schedule, Under1F1BStageSHoldsAtMostPMinusSMicroBatches) {
  const Schedule schedule = MakeSchedule(PipelineSchedule::k1F1B, 5, 1, 12);
  for (int stage = 0; stage < 5; ++stage) {
    int held = 0;
    int most = 0;
    for (const Job& job : schedule[stage])
      most = std::max(most, held += job.kind == Job::kForward ? 1 : -1);
    EXPECT_EQ(most, 5 - stage);
  }
}

}  // namespace
}  // namespace lockstep::distributed
