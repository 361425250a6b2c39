#include "trainer/task.h"

#include "core/exact_sum.h"
#include "ops/ops.h"

namespace lockstep::trainer {
namespace {

void CheckId(int64_t id, int64_t vocabulary) {
  Require(id >= 0 && id < vocabulary, "the token id ", id,
          " is out of range: the model's vocab_size is ", vocabulary);
}

}  // namespace

const Tokenizer& TaskContext::RequireTokenizer() const {
  if (!tokenizer)
    Fail(
        "text needs a tokenizer, and the model has none; give --tokenizer_name (`bytes` is built "
        "in)");
  return *tokenizer;
}

void TaskContext::CheckIds(std::span<const int32_t> ids) const {
  WithContext("the tokenizer does not fit the model", [&] {
    for (const int32_t id : ids) CheckId(id, limits.vocabulary);
  });
}

std::vector<int32_t> TaskContext::ReadIds(const Row& row, std::string_view column,
                                          bool labels) const {
  const Json& list = row.Get(column);
  return WithContext(column, [&] {
    std::vector<int32_t> ids;
    for (const Json& item : list.AsArray()) {
      if (!labels || item.AsInt() != kIgnoreLabel) CheckId(item.AsInt(), limits.vocabulary);
      ids.push_back(static_cast<int32_t>(item.AsInt()));
    }
    return ids;
  });
}

double Total(const Tally& tally, const std::string& name) {
  ExactSum sum;
  if (const auto found = tally.find(name); found != tally.end()) {
    for (const double value : found->second) sum.Add(value);
  }
  return sum.Value();
}

}  // namespace lockstep::trainer
