#include "trainer/files/input_files.h"

#include <sys/stat.h>

#include <filesystem>

#include "core/status.h"
#include "data/files/rows.h"
#include "io/file.h"
#include "models/hf/adapter_folder.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/files/final_model.h"

namespace lockstep::trainer {

std::string Resolved(const std::string& path) {
  std::error_code ignored;
  std::filesystem::path resolved;
  // Part by part, since a link may follow a folder that is absent, as in new/../link.
  for (const auto& part : std::filesystem::absolute(path, ignored)) {
    resolved /= part;
    const std::filesystem::path plain = std::filesystem::weakly_canonical(resolved, ignored);
    if (!plain.empty()) resolved = plain;
  }
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::string FileIdentity(const std::string& path) {
  std::string resolved = Resolved(path);
  struct stat status{};
  if (stat(resolved.c_str(), &status) != 0) return resolved;
  return absl::StrCat(status.st_dev, ":", status.st_ino);
}

InputFiles::InputFiles(const Options& o) {
  const auto add = [&](const std::string& path, std::string_view flag, const std::string& value) {
    // A stored program also fills in the model's flags, and messages should name the user's.
    const std::string source = absl::StrCat("--", flag, "=", value);
    const auto [entry, is_new] = sources_.emplace(FileIdentity(path), source);
    if (!is_new && flag == "program") entry->second = source;
  };
  const auto add_matches = [&](std::string_view flag, const std::string& pattern) {
    if (pattern.empty()) return;
    CatchErrors([&] {
      for (const std::string& path : MatchFiles(pattern)) add(path, flag, pattern);
    }).IgnoreError();
  };
  for (const Flag& flag : AllFlags()) {
    const std::string value = FlagText(o, flag.name);
    if (flag.Has(Flag::kInputFiles)) add_matches(flag.name, value);
    if (!flag.Has(Flag::kInputModel | Flag::kInputTokenizer)) continue;
    if (IsFile(value)) add(value, flag.name, value);
    if (!IsFolder(value)) continue;
    // Also the files that the folder lacks, since writing one would change the model.
    for (const std::string& name :
         flag.Has(Flag::kInputModel) ? ModelFileNames() : TokenizerFileNames())
      add(JoinPath(value, name), flag.name, value);
  }
  if (const std::string base = models::BaseOfAdapter(o.model.model_name_or_path); IsFolder(base)) {
    for (const std::string& name : ModelFileNames())
      add(JoinPath(base, name), "model_name_or_path", o.model.model_name_or_path + ", as its base");
  }
  add_matches("validation_file", o.data.mismatched_file);
  if (const std::string& folder = o.output.resume_from_checkpoint;
      folder != "latest" && IsFolder(folder))
    add(JoinPath(folder, kCheckpointFile), "resume_from_checkpoint", folder);
  if (o.command == kPredict && IsFile("/dev/stdin"))
    sources_.emplace(FileIdentity("/dev/stdin"), "standard input");
}

void InputFiles::RequireUnread(const std::string& path, const std::string& flag) const {
  if (const auto source = sources_.find(FileIdentity(path)); source != sources_.end()) {
    Fail(path, ", which this run starts from (", source->second, "), would be replaced; choose ",
         "another --", flag);
  }
  for (const std::string& name : ListFolder(path)) {
    if (IsFile(JoinPath(path, name))) RequireUnread(JoinPath(path, name), flag);
  }
}

}  // namespace lockstep::trainer
