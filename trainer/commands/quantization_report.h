// What `compile --quantize` has cost and saved: the program's size, and its metrics beside the
// model's own.
#pragma once

#include <ostream>

#include "io/json.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// True if the flags name validation data, and `compile` then takes the flags of `eval` too.
bool JudgesQuantization(const Options& options);

// The metrics of the model in fp32, or of the `program` in its place. Null without validation data.
Json MetricsOf(const Options& compiling, const std::string& program = "");

// A table for people on standard error, and one JSON line on `out`.
void ReportQuantization(const Options& options, int64_t model_bytes, const Json& before,
                        std::ostream& out);

}  // namespace lockstep::trainer
