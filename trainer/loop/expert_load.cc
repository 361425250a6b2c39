#include "trainer/loop/expert_load.h"

#include <algorithm>
#include <numeric>

#include "distributed/host.h"

namespace lockstep::trainer {

std::map<std::string, double> DescribeExpertLoad(const Tensors& loads, const Shape& shape) {
  std::vector<int64_t> totals(NumElements(shape).value());
  for (const Tensor& load : loads)
    std::ranges::transform(totals, load.ToInts(), totals.begin(), std::plus());
  distributed::SumOverRanks(totals, "summing the experts' load", distributed::Axis::kData);
  const double even = std::max(1.0, std::accumulate(totals.begin(), totals.end(), 0.0)) /
                      static_cast<double>(totals.size());
  const auto [least, most] = std::ranges::minmax(totals);
  return {{"expert_load_max", static_cast<double>(most) / even},
          {"expert_load_min", static_cast<double>(least) / even}};
}

}  // namespace lockstep::trainer
