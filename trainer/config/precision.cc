#include "trainer/config/precision.h"

#include <set>

#include "absl/strings/str_split.h"
#include "io/progress.h"

namespace lockstep::trainer {
namespace {

// Sorted. Takes a Python list too.
std::vector<std::string> Words(const std::string& list) {
  const std::set<std::string> words =
      absl::StrSplit(list, absl::ByAnyChar(", []'\""), absl::SkipEmpty());
  return {words.begin(), words.end()};
}

}  // namespace

// Backward reads the rounded weights, so a plain step holds them all at its peak anyway.
bool KeepsWeightCopies(const Options& o) {
  if (o.Given("optimize_cast")) return o.memory.optimize_cast;
  const bool saves_memory =
      o.memory.recompute || o.memory.optimize_offload || o.layout.sharding_stage > 0;
  return o.command == kTrain && (o.precision.fp16 || o.precision.bf16) && !saves_memory;
}

// It is no error, since other trainers' scripts spell out this default.
void NoteOverruledCastFlag(const Options& o) {
  if (o.Given("optimize_cast") && !o.memory.optimize_cast &&
      (o.precision.fp16 || o.precision.bf16) &&
      (o.precision.fp16_opt_level == "O2" || o.layout.sharding_stage == 3))
    Note("--optimize_cast=false has no effect: O2 and stage 3 always keep the 16-bit copies");
}

amp::AutocastOptions AutocastOf(const Options& o) {
  return {.dtype = o.precision.fp16 ? DType::kF16 : (o.precision.bf16 ? DType::kBF16 : DType::kF32),
          .level = o.precision.fp16_opt_level == "O2" ? amp::Level::kO2 : amp::Level::kO1,
          .keep_weight_copies = KeepsWeightCopies(o),
          .white_list = Words(o.precision.amp_custom_white_list),
          .black_list = Words(o.precision.amp_custom_black_list)};
}

std::string PrecisionName(const PrecisionFlags& precision) {
  if (!precision.fp16 && !precision.bf16) return "fp32";
  return (precision.fp16 ? "fp16 " : "bf16 ") + precision.fp16_opt_level;
}

}  // namespace lockstep::trainer
