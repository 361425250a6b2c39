#include "models/transformer/relative_bias.h"

#include <algorithm>
#include <cmath>

#include "core/math/portable_math.h"
#include "models/transformer/sequence.h"

namespace lockstep::models {
namespace {

// Half of the buckets hold one distance each, and the rest widen geometrically up to `reach`. The
// arithmetic is fp32, since trained models depend on which side of a boundary that rounds to.
int64_t Bucket(int64_t distance, int64_t buckets, int64_t reach) {
  const int64_t exact = buckets / 2;
  if (distance < exact) return distance;
  const auto log_of = [](double value) { return static_cast<float>(portable::Log(value)); };
  const float share = log_of(static_cast<float>(distance) / static_cast<float>(exact)) /
                      log_of(static_cast<double>(reach) / static_cast<double>(exact));
  return std::min(buckets - 1,
                  exact + static_cast<int64_t>(share * static_cast<float>(buckets - exact)));
}

}  // namespace

RelativeBias::RelativeBias(const LayerMaker& maker, bool causal)
    : reach_(maker.spec().relative_reach),
      table_(maker.Table(Layer::kRelativeBias, maker.spec().relative_buckets, maker.spec().heads)) {
  maker.Shard(table_.weight(), 1, maker.spec().heads);
  const int64_t count = maker.spec().relative_buckets;
  std::vector<int64_t> buckets;
  for (int64_t ahead = -reach_; ahead <= reach_; ++ahead) {
    buckets.push_back(causal ? Bucket(std::max<int64_t>(0, -ahead), count, reach_)
                             : (ahead > 0 ? count / 2 : 0) +
                                   Bucket(std::abs(ahead), count / 2, reach_));
  }
  buckets_ = Tensor::FromInts({std::ssize(buckets)}, buckets);
}

Tensor RelativeBias::operator()(const Dim& queries, const Dim& keys) const {
  const Tensor index = PositionsAfter(reach_ + 1 - keys, queries + keys - 1);
  return Transpose(
      table_(Gather(buckets_, 0, Minimum(Maximum(index, 0), static_cast<double>(2 * reach_)))));
}

}  // namespace lockstep::models
