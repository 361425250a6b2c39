#include "models/t5/position_bias.h"

#include <algorithm>
#include <cmath>

#include "models/sequence.h"

namespace lockstep::models::t5 {
namespace {

// Half of the buckets hold one distance each, and the rest widen geometrically up to `reach`. The
// arithmetic is fp32, since trained models depend on which side of a boundary that rounds to.
int64_t Bucket(int64_t distance, int64_t buckets, int64_t reach) {
  const int64_t exact = buckets / 2;
  if (distance < exact) return distance;
  const auto log_of = [](double value) { return static_cast<float>(std::log(value)); };
  const float share = log_of(static_cast<float>(distance) / static_cast<float>(exact)) /
                      log_of(static_cast<double>(reach) / static_cast<double>(exact));
  return std::min(buckets - 1,
                  exact + static_cast<int64_t>(share * static_cast<float>(buckets - exact)));
}

}  // namespace

PositionBias::PositionBias(const nn::Place& place, const Config& config, int64_t heads, bool causal,
                           double deviation)
    : reach_(config.Size("relative_attention_max_distance", 128, 1 << 20)),
      table_(place, config.Size("relative_attention_num_buckets", 32), heads,
             nn::Normal(deviation)) {
  const int64_t count = table_.weight().dim(0).value();
  Require(count >= 4 && reach_ > count / 2,
          "\"relative_attention_num_buckets\" must be at least 4, and below twice "
          "\"relative_attention_max_distance\"");
  std::vector<int64_t> buckets;
  for (int64_t ahead = -reach_; ahead <= reach_; ++ahead) {
    buckets.push_back(causal ? Bucket(std::max<int64_t>(0, -ahead), count, reach_)
                             : (ahead > 0 ? count / 2 : 0) +
                                   Bucket(std::abs(ahead), count / 2, reach_));
  }
  buckets_ = Tensor::FromInts({std::ssize(buckets)}, buckets);
}

Tensor PositionBias::operator()(const Dim& queries, const Dim& keys) const {
  const Tensor index = PositionsAfter(reach_ + 1 - keys, queries + keys - 1);
  return Transpose(
      table_(Gather(buckets_, 0, Minimum(Maximum(index, 0), static_cast<double>(2 * reach_)))));
}

}  // namespace lockstep::models::t5
