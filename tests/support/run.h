// Runs the `lockstep` program inside a test.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/testing.h"
#include "io/file.h"
#include "io/json.h"
#include "models/hf/weight_files.h"
#include "ops/state/parameter.h"
#include "trainer/commands/commands.h"

namespace lockstep {

// `parts` join into a command line whose words hold no spaces. Returns standard output, or throws.
template <typename... Parts>
std::string Lockstep(const Parts&... parts) {
  setenv("LOCKSTEP_CACHE", ScratchPath("cache").c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);
  std::ostringstream out;
  OrThrow(trainer::RunCommand(absl::StrSplit(absl::StrCat(parts...), ' ', absl::SkipEmpty()), out));
  return out.str();
}

// Runs a shell command in a process of its own. Throws its output if it fails.
template <typename... Parts>
void Shell(const Parts&... parts) {
  const std::string log = ScratchPath("shell.log");
  const std::string command =
      absl::StrCat("LOCKSTEP_CACHE=", ScratchPath("cache"), " ", parts..., " >", log, " 2>&1");
  if (std::system(command.c_str()) != 0) Fail(ReadFile(log));  // NOLINT(bugprone-command-processor)
}

// A file or folder that tests/reference/make_references.py wrote.
inline std::string Reference(std::string_view name) {
  return JoinPath("tests/reference/data", name);
}

// Writes a scratch file, and returns its path.
inline std::string Scratch(std::string_view name, std::string_view contents) {
  MakeFolders(std::filesystem::path(ScratchPath(name)).parent_path());
  WriteFile(ScratchPath(name), contents);
  return ScratchPath(name);
}

// A scratch copy of a model's folder, with `changes` in its config.json.
inline std::string ChangedModel(const std::string& folder, const Json::Object& changes,
                                const std::string& name = "changed") {
  for (const std::string& file : ListFolder(folder))
    Scratch(JoinPath(name, file), ReadFile(JoinPath(folder, file)));
  Json config = Json::ParseFile(folder + "/config.json");
  for (const auto& [key, value] : changes) config.Set(key, value);
  Scratch(name + "/config.json", config.ToString());
  return ScratchPath(name);
}

inline Json::Array JsonLines(const std::string& path) {
  Json::Array lines;
  for (const std::string_view line : absl::StrSplit(ReadFile(path), '\n', absl::SkipEmpty()))
    lines.push_back(Json::Parse(line));
  return lines;
}

// The values of a stored tensor, as f32.
inline std::vector<float> StoredValues(const models::WeightFiles& file, const std::string& name) {
  const Tensor tensor = NewTensor({DType::kF32, file.ShapeOf(name)});
  file.Load(name, tensor);
  return tensor.ToFloats();
}

// The values of `key` in a run's metrics.jsonl.
inline std::vector<double> Logged(const std::string& folder, std::string_view key) {
  std::vector<double> values;
  for (const Json& line : JsonLines(folder + "/metrics.jsonl")) {
    if (line.Has(key)) values.push_back(line[key].AsDouble());
  }
  return values;
}

// The file of a run's final weights.
inline std::string WeightsIn(const std::string& folder) {
  const std::string adapter = folder + "/adapter_model.safetensors";
  return IsFile(adapter) ? adapter : folder + "/model.safetensors";
}

// All that a run must repeat to the bit: its weights, and its metrics without their timings.
inline std::string Outcome(const std::string& folder) {
  std::string outcome = ReadFile(WeightsIn(folder));
  for (Json line : JsonLines(folder + "/metrics.jsonl")) {
    line.Erase("step_s");
    line.Erase("tokens_per_s");
    outcome += line.ToString();
  }
  return outcome;
}

}  // namespace lockstep
