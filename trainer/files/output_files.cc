#include "trainer/files/output_files.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "distributed/host.h"
#include "io/own_files.h"
#include "io/sha256.h"
#include "serving/folder.h"
#include "trainer/files/cache_folder.h"
#include "trainer/files/input_files.h"
#include "trainer/files/output_folder.h"
#include "trainer/files/recognize.h"

namespace lockstep::trainer {
namespace {

namespace fs = std::filesystem;

bool WritesOutputFile(const Options& o) {
  return !o.output.output_file.empty() && o.output.output_file != "/dev/stdout";
}

// An empty file in the cache, which says that Lockstep wrote predictions with the contents of
// `path`, or for `export`, such a model.
std::string ReceiptPath(const Options& o, const std::string& path) {
  return JoinPath(CacheFolder(o.data),
                  Sha256::Of(File(path)) + (o.command == kExport ? ".export" : ".output"));
}

// Returns the file that a write to `given` would replace.
std::string CheckPlace(const Options& o, const InputFiles& inputs, const std::string& flag,
                       const std::string& given) {
  const fs::path spelt(given);
  // Its own name is not resolved, since a link of that name would be replaced.
  std::string path = Exists(given) ? spelt : Resolved(spelt.parent_path() / ".") / spelt.filename();
  const std::string shown = absl::StrCat("--", flag, "=", given);
  Require(spelt.has_filename() && !IsFolder(path), shown, " is a folder");
  inputs.RequireUnread(path, flag);
  Require(!IsLink(path), shown, " is a link, which would be replaced; give the file's own path");
  Require(IsFile(path) || !Exists(path), shown, " must be a regular file");
  Require(o.command != kTrain || !OutputFolder::Reserves(o.output.output_dir, path), shown,
          " is where the run itself writes; choose another name");
  return path;
}

// As a script's `mktemp` leaves it.
bool IsEmpty(const std::string& path) { return IsFile(path) && File(path).size() == 0; }

void CheckOutputFile(const Options& o, const InputFiles& inputs) {
  const std::string path = CheckPlace(o, inputs, "output_file", o.output.output_file);
  Require(
      o.execution.trace_file.empty() || FileIdentity(o.execution.trace_file) != FileIdentity(path),
      "--trace_file and --output_file both name ", path, "; give each its own");
  for (const char* extension : {".xlsx", ".xls", ".ods", ".parquet"}) {
    Require(!absl::EndsWithIgnoreCase(path, extension), "--output_file=", o.output.output_file,
            ": Lockstep does not write ", extension,
            "; name a .csv file, which a spreadsheet opens");
  }
  Require(!Exists(path) || IsEmpty(path) || IsFile(ReceiptPath(o, path)) ||
              IsFirstReleasesPredictions(path),
          path,
          " would be replaced, and the cache does not know it as unedited predictions; remove it, "
          "move it away, or choose another --output_file");
}

// As in train.1.dead_code.txt.
bool IsNameOfDump(const std::string& name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
  return parts.size() == 4 && parts[3] == "txt" &&
         std::ranges::all_of(parts[1], absl::ascii_isdigit) &&
         std::ranges::count(std::array{"train", "eval", "forward", "generate", "generate2"},
                            parts[0]) != 0;
}

void CheckDumps(const Options& o, const InputFiles& inputs) {
  const std::string folder = Resolved(o.execution.dump_passes);
  Require(!IsFile(folder), "--dump_passes=", o.execution.dump_passes, " is a file; give a folder");
  for (const std::string& name : ListFolder(folder)) {
    if (!IsNameOfDump(name)) continue;
    const std::string path = JoinPath(folder, name);
    inputs.RequireUnread(path, "dump_passes");
    RequireOwn(path, IsOwnPassDump(path));
  }
}

// ProgramWriter refuses the files of others.
void CheckProgramFolder(const std::string& folder, const InputFiles& inputs) {
  const Json earlier = FilesOfManifest(folder, kProgramFile, kProgramFolderVersion);
  for (const auto& [name, checksum] : earlier.AsObject())
    inputs.RequireUnread(JoinPath(folder, name), "output_dir");
}

}  // namespace

void CheckOutputFiles(const Options& o, bool compiles) {
  if (!distributed::IsRankZero()) return;
  const InputFiles inputs(o);
  if (WritesOutputFile(o)) CheckOutputFile(o, inputs);
  if (!o.execution.trace_file.empty() && !o.is_dry_run) {
    const std::string path = CheckPlace(o, inputs, "trace_file", o.execution.trace_file);
    RequireOwn(path, IsEmpty(path) || IsOwnTrace(path));
  }
  if (!o.execution.dump_passes.empty()) CheckDumps(o, inputs);
  if (compiles && !o.output.output_dir.empty())
    CheckProgramFolder(Resolved(o.output.output_dir), inputs);
}

void CheckExportedFile(const Options& o) {
  const std::string path = CheckPlace(o, InputFiles(o), "output_file", o.output.output_file);
  if (!Exists(path) || IsEmpty(path)) return;
  Require(IsFile(ReceiptPath(o, path)), ErrorKind::kFailedPrecondition, path,
          " would be replaced, and the cache does not know it as an unedited export; remove it, "
          "move it away, or choose another --output_file");
  Require(o.output.overwrite_output_dir, ErrorKind::kFailedPrecondition, path,
          " already holds a model; choose another --output_file, or pass --overwrite_output_dir");
}

void RememberOutputFile(const Options& o) {
  if (!WritesOutputFile(o) || !distributed::IsRankZero()) return;
  // The file is written, and a cache that cannot take the note is no reason to fail.
  CatchErrors([&] {
    MakeFolders(CacheFolder(o.data));
    WriteFile(ReceiptPath(o, o.output.output_file), "");
  }).IgnoreError();
}

}  // namespace lockstep::trainer
