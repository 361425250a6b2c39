#include "distributed/host.h"

#include <algorithm>

#include "distributed/stream.h"

namespace lockstep::distributed {

namespace {

void RunOnHost(Transfer transfer) {
  transfer.device = Device::kCpu;
  Stream::Add(std::move(transfer));
  Stream::Wait();
}

}  // namespace

void Barrier(const std::string& what) {
  RunOnHost({.axis = Axis::kWorld, .what = what, .patient = true});
}

void SumOverRanks(std::span<int64_t> values, const std::string& what, Axis axis) {
  RunOnHost(
      {axis, what + " (" + std::to_string(values.size()) + " values)", [&](Communicator& ranks) {
         return ranks.AllReduce({values.data(), DType::kI64, std::ssize(values)});
       }});
}

std::vector<std::string> GatherText(const std::string& text, const std::string& what, Axis axis) {
  const Group group(axis);
  std::vector<int64_t> sizes(group.size());
  sizes[group.rank()] = std::ssize(text);
  SumOverRanks(sizes, what, axis);
  const int64_t longest = std::ranges::max(sizes);
  std::string all(longest * group.size(), '\0');
  text.copy(all.data() + longest * group.rank(), text.size());
  RunOnHost({axis, what, [&](Communicator& ranks) {
               return ranks.AllGather({all.data(), DType::kBool, std::ssize(all)});
             }});
  std::vector<std::string> texts;
  for (int rank = 0; rank < group.size(); ++rank)
    texts.push_back(all.substr(longest * rank, sizes[rank]));
  return texts;
}

}  // namespace lockstep::distributed
