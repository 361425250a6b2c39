// When one rank's transfers start, and what it holds meanwhile.
#include "distributed/testing.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using distributed::LoneRank;
using testing::ElementsAre;

// Each weight fills a bucket.
class Layers : public nn::Module {
 public:
  static constexpr int64_t kWidth = 1024;

  Layers() : Module(nn::Root(1)) {
    for (const char* name : {"h.0", "h.1", "h.2"})
      layers_.emplace_back(Child(name), kWidth, kWidth,
                           nn::LinearOptions{false, {}, nn::Constant(0)});
  }

  // Calls `watch` on each layer's output.
  Tensor Loss(const std::function<void(const Tensor&)>& watch) const {
    Tensor x = Ones({kWidth});
    for (const nn::Linear& layer : layers_) watch(x = layer(x));
    return Sum(x);
  }

 private:
  std::vector<nn::Linear> layers_;
};

class Overlap : public testing::Test {
 protected:
  LoneRank::Log log_;
  LoneRank world_{0, 2, log_};
  distributed::Mesh mesh_{&world_};
  Layers model_;
};

TEST_F(Overlap, BucketsLeaveDuringTheLastBackwardPassUnlessItHasNoSync) {
  const DataParallel parallel(model_.Parameters());
  const auto sums_so_far = [&] {
    std::vector<int> sums;
    Backward(model_.Loss([&](const Tensor& y) {
      AddGradientHook(y, [&](const Tensor&) {
        sums.push_back(log_.sums);
        return Tensor();
      });
    }));
    return sums;
  };
  StepCounter steps(1);
  StepScope scope(steps, 2);
  EXPECT_THAT(sums_so_far(), ElementsAre(0, 0, 0));
  scope.BeginMicroBatch(1);
  {
    const NoSyncScope no_sync;
    EXPECT_THAT(sums_so_far(), ElementsAre(0, 0, 0));
  }
  EXPECT_THAT(sums_so_far(), ElementsAre(0, 1, 2));
}

TEST_F(Overlap, FromTheSecondStepOnStage3GathersOneBlockAhead) {
  const DataParallel parallel(model_.Parameters(), {.sharding_stage = 3});
  const auto blocks_so_far = [&] {
    std::vector<int64_t> blocks;
    log_.gathered = 0;
    Backward(model_.Loss(
        [&](const Tensor&) { blocks.push_back(log_.gathered / Layers::kWidth / Layers::kWidth); }));
    return blocks;
  };
  EXPECT_THAT(blocks_so_far(), ElementsAre(1, 2, 3));
  EXPECT_THAT(blocks_so_far(), ElementsAre(2, 3, 3));
}

}  // namespace
}  // namespace lockstep
