#include "data/sampler.h"

#include <algorithm>

#include "core/math/random.h"
#include "core/memory/buffer.h"

namespace lockstep {

int64_t Sampler::StepsPerEpoch() const {
  const int64_t batch = micro_batch_size * micro_batches;
  return drop_last ? examples / batch : CeilDiv(examples, batch);
}

std::vector<int64_t> Sampler::MicroBatch(int64_t step, int64_t index) const {
  const uint64_t key = FoldKey(FoldKey(seed, "order"), EpochOf(step));
  const int64_t first = (step % StepsPerEpoch() * micro_batches + index) * micro_batch_size;
  std::vector<int64_t> chosen;
  for (int64_t i = first; i < std::min(examples, first + micro_batch_size); ++i) {
    chosen.push_back(shuffle ? PermuteIndex(key, i, examples) : i);
  }
  return chosen;
}

}  // namespace lockstep
