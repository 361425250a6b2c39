#include "distributed/host.h"

#include <algorithm>

#include "distributed/stream.h"

namespace lockstep::distributed {

void Barrier(const std::string& what) {
  Stream::Add({.axis = Axis::kWorld, .what = what, .patient = true});
  Stream::Wait();
}

void SumOverRanks(std::span<int64_t> values, const std::string& what) {
  Stream::Add({Axis::kWorld, what + " (" + std::to_string(values.size()) + " values)",
               [&](Communicator& world) {
                 return world.AllReduce({values.data(), DType::kI64, std::ssize(values)});
               }});
  Stream::Wait();
}

std::vector<std::string> GatherText(const std::string& text, const std::string& what) {
  const Group group(Axis::kWorld);
  std::vector<int64_t> sizes(group.size());
  sizes[group.rank()] = std::ssize(text);
  SumOverRanks(sizes, what);
  const int64_t longest = std::ranges::max(sizes);
  std::string all(longest * group.size(), '\0');
  text.copy(all.data() + longest * group.rank(), text.size());
  Stream::Add({Axis::kWorld, what, [&](Communicator& world) {
                 return world.AllGather({all.data(), DType::kBool, std::ssize(all)});
               }});
  Stream::Wait();
  std::vector<std::string> texts;
  for (int rank = 0; rank < group.size(); ++rank)
    texts.push_back(all.substr(longest * rank, sizes[rank]));
  return texts;
}

}  // namespace lockstep::distributed
