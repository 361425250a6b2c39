// The hash that --log_weights_hash logs, from a saved file and the definition in docs/same-bits.md.
#pragma once

#include "absl/strings/strip.h"
#include "core/math/random.h"
#include "io/safetensors.h"
#include "tests/support/run.h"

namespace lockstep {

inline std::string HashOfSavedWeights(const std::string& folder) {
  const SafetensorsReader file(WeightsIn(folder));
  uint64_t sum = 0;
  for (const auto& [name, entry] : file.entries()) {
    std::vector<uint32_t> bits(entry.bytes / sizeof(uint32_t));
    file.Read(entry, bits.data());
    const uint64_t key = FoldKey(0, absl::StripPrefix(name, "base_model.model."));
    for (size_t place = 0; place < bits.size(); ++place) sum += FoldKey(key + bits[place], place);
  }
  return absl::StrCat(absl::Hex(sum, absl::kZeroPad16));
}

}  // namespace lockstep
