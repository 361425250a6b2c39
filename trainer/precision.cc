#include "trainer/precision.h"

#include <set>

#include "absl/strings/str_split.h"

namespace lockstep::trainer {
namespace {

// Sorted. Takes a Python list too.
std::vector<std::string> Words(const std::string& list) {
  const std::set<std::string> words =
      absl::StrSplit(list, absl::ByAnyChar(", []'\""), absl::SkipEmpty());
  return {words.begin(), words.end()};
}

}  // namespace

amp::AutocastOptions AutocastOf(const Options& o) {
  return {.dtype = o.fp16 ? DType::kF16 : (o.bf16 ? DType::kBF16 : DType::kF32),
          .level = o.fp16_opt_level == "O2" ? amp::Level::kO2 : amp::Level::kO1,
          .keep_weight_copies = o.optimize_cast,
          .white_list = Words(o.amp_custom_white_list),
          .black_list = Words(o.amp_custom_black_list)};
}

std::string PrecisionName(const Options& o) {
  if (!o.fp16 && !o.bf16) return "fp32";
  return (o.fp16 ? "fp16 " : "bf16 ") + o.fp16_opt_level;
}

}  // namespace lockstep::trainer
