// The versions of the rules by which files become examples: how rows, labels and model folders are
// read, and how text is tokenized.
//
// A checkpoint records its version, and a run that resumes from it keeps to that, because it must
// see the same examples as before. A stored program keeps to its own for its model and its
// tokenizer. Everything else reads by the latest. So a change to what a file
// gives, or a new refusal, goes behind `if (reading >= ...)`. Once a version is released, such a
// change needs a new one. That also rebuilds the caches of tokenized data.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace lockstep {

enum class Reading : uint8_t {
  kFirst = 1,

  // Labels keep their spelling, and all that a model's folder says is honoured or refused.
  kStrict = 2,

  kLatest = kStrict,
};

// The member of a checkpoint's state or a program's manifest. The first release wrote none.
inline constexpr char kReadingKey[] = "reading_version";

// `version` is that member of what `folder` holds.
inline Reading StoredReading(int64_t version, std::string_view folder) {
  Require(version >= 1 && version <= static_cast<int>(Reading::kLatest), folder,
          " read its data by version ", version,
          " of the rules, which this Lockstep lacks; use the Lockstep that wrote it");
  return static_cast<Reading>(version);
}

}  // namespace lockstep
