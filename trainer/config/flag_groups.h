// A struct for each group of flags: ModelFlags, DataFlags, LayoutFlags and so on. Their fields are
// the rows of flag_table.inc. Code that needs one group takes that one, and not all the Options.
#pragma once

#include <cstdint>
#include <string>

#include "data/reading.h"

namespace lockstep::trainer {

// The kinds of work that a flag may serve, as bits. kInference is compiling for inference. `plan`,
// `verify` and compiling for training take the flags of kTrain and their own.
enum Command : uint16_t {
  kTrain = 1,
  kEval = 2,
  kPredict = 4,
  kGenerate = 8,
  kInference = 16,
  kCompile = 32,
  kPlan = 64,
  kInspect = 128,
  kTokenize = 256,
  kChat = 512,
  kExport = 1024,
  kVerify = 2048,
};

// NOLINTBEGIN(bugprone-macro-parentheses,readability-redundant-string-init)
#define GROUP(Type, member) struct Type
#define HEADING(text) static_assert(true)
#define FLAG(Type, name, value, ...) \
  Type name { value }
#define DERIVED(Type, name, value) \
  Type name { value }
// NOLINTEND(bugprone-macro-parentheses,readability-redundant-string-init)
#include "trainer/config/flag_table.inc"
#undef GROUP
#undef HEADING
#undef FLAG
#undef DERIVED

}  // namespace lockstep::trainer
