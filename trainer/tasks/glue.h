// The eight GLUE tasks: their files, columns, labels, metrics and T5 prompts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::trainer {

struct GlueTask {
  struct Field {
    std::string column;  // In GLUE's TSV files.
    std::string t5_name;
  };

  std::string name;
  std::string folder;
  std::vector<Field> fields;  // One or two.
  std::string label_column;
  std::vector<std::string> labels;  // In the order of their ids; also T5's words. None for STS-B.
  std::string metric;               // "f1" or "matthews_correlation", beside the accuracy.
  bool t5_reverses = false;         // T5 reads the second field first.
  std::vector<std::string> implied_header;
};

// Null for an empty name. Takes "SST-2" for "sst2", and so on. Throws for any other name.
const GlueTask* FindGlueTask(std::string_view name);

}  // namespace lockstep::trainer
