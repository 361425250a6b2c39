#include "trainer/checkpoint/state_hash.h"

#include <atomic>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/math/random.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"
#include "trainer/checkpoint/slices.h"

namespace lockstep::trainer {
namespace {

uint64_t HashHeldPart(const Tensor& tensor) {
  const OwnElements elements(tensor);
  const FilePiece saved = PlaceInFile(tensor);
  const uint64_t key = FoldKey(0, saved.name);
  const int64_t size = SizeOf(tensor.dtype());
  std::atomic<uint64_t> total = 0;
  int64_t done = 0;
  ScanBytes(HeldPart(tensor), [&](std::string_view bytes) {
    const int64_t count = std::ssize(bytes) / size;
    ParallelFor(count, 8, [&](int64_t begin, int64_t end) {
      uint64_t sum = 0;
      for (int64_t i = begin; i < end;) {
        const distributed::Range run = elements.RunFrom(done + i);
        const int64_t stop = std::min(end, i + run.count);
        for (uint64_t place = saved.start + run.start; i < stop; ++i, ++place) {
          uint64_t bits = 0;
          // A constant size makes the usual case one load.
          size == 4 ? std::memcpy(&bits, bytes.data() + i * 4, 4)
                    : std::memcpy(&bits, bytes.data() + i * size, size);
          sum += FoldKey(key + bits, place);
        }
      }
      total += sum;
    });
    done += count;
  });
  return total;
}

// True on one of all the ranks that hold the same elements.
bool HoldsFirstCopy(const Parameter& parameter) {
  return parameter.placement.IsFirstHolder() &&
         distributed::Group(parameter.CopiesAxis()).rank() == 0;
}

}  // namespace

std::vector<TensorHash> HashTensors(const Tensors& tensors) {
  enum Sum : uint8_t { kOfFirstCopy, kOfAllCopies, kElementsHeld, kSums };
  Tensors plain = tensors;
  std::erase_if(plain, NeedsDecoding);
  // It also ends the transfers that bring other ranks' updates.
  distributed::Barrier("waiting to hash the weights");
  std::vector<int64_t> sums(kSums * plain.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    const Parameter& parameter = ParameterOf(plain[i]);
    if (!parameter.placement.IsHeld()) continue;
    const auto hash = static_cast<int64_t>(HashHeldPart(plain[i]));
    sums[kSums * i + kOfFirstCopy] = HoldsFirstCopy(parameter) ? hash : 0;
    sums[kSums * i + kOfAllCopies] = hash;
    sums[kSums * i + kElementsHeld] = NumElements(HeldPart(plain[i]).shape()).value();
  }
  distributed::SumOverRanks(sums, "hashing the weights");
  std::vector<TensorHash> hashes;
  for (size_t i = 0; i < plain.size(); ++i) {
    const auto sum = [&](Sum which) { return static_cast<uint64_t>(sums[kSums * i + which]); };
    const uint64_t copies =
        sum(kElementsHeld) / std::max<int64_t>(1, NumElements(WholeType(plain[i]).shape).value());
    hashes.push_back(
        {plain[i].name(), sum(kOfFirstCopy), sum(kOfAllCopies) == copies * sum(kOfFirstCopy)});
  }
  return hashes;
}

std::string JointHash(const std::vector<TensorHash>& hashes) {
  uint64_t sum = 0;
  for (const TensorHash& one : hashes) sum += one.hash;
  return absl::StrCat(absl::Hex(sum, absl::kZeroPad16));
}

}  // namespace lockstep::trainer
