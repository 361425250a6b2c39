// How a checkpoint describes the parts in which a tensor is stored, and how any layout reads them.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>

#include "distributed/shards.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "ops/tensor.h"

namespace lockstep::trainer {

// Where the elements that this rank holds lie in the whole tensor. An undivided tensor is one run,
// all of which is this rank's.
struct OwnElements {
  explicit OwnElements(const Tensor& tensor);

  // Calls read(place in the whole, place in the rank's memory, count) for what it has of `run`.
  template <typename Read>
  void Within(distributed::Range run, const Read& read) const {
    for (int64_t i = run.start / period; i * period < run.end(); ++i) {
      const int64_t shift =
          i * period + own.start - i * own.count;  // From the rank's part to the whole.
      const int64_t first = std::max({run.start - shift, i * own.count, held.start});
      const int64_t end = std::min({run.end() - shift, (i + 1) * own.count, held.end()});
      if (first < end) read(first + shift, first - held.start, end - first);
    }
  }

  // The places in the whole, from a place in the rank's memory to the end of its run.
  distributed::Range RunFrom(int64_t place) const;

  distributed::Range held;
  int64_t period;
  distributed::Range own{};  // In each period.
};

// The run of elements that this rank saves, and where it begins. Ranks that hold the same elements
// divide them.
std::pair<Tensor, int64_t> PartToSave(const Tensor& tensor);

Json DescribeWhole(const Tensor& tensor, const std::string& file);
Json DescribePart(const Tensor& tensor, const std::string& file, int64_t offset);
Json DescribeTensor(const Tensor& tensor, const Json::Array& slices);

// Overwrites what this rank holds of `tensor`. `open` gives the file of a name.
void LoadSlices(const Json& described,
                const std::function<const SafetensorsReader&(const std::string&)>& open,
                const Tensor& tensor);

}  // namespace lockstep::trainer
