// A program folder: writing it whole, and reading it back checked. docs/programs.md describes the
// format. Failures throw Error.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "distributed/mesh.h"
#include "io/folder_lock.h"
#include "io/json.h"
#include "io/staged_files.h"
#include "static/ir/program.h"

namespace lockstep {

inline constexpr int kProgramFolderVersion = 1;
inline constexpr char kProgramFile[] = "program.json";
inline constexpr char kProgramTensorsFile[] = "tensors.safetensors";

// The member of a manifest's "model" that has its PageShape, if it generates with a paged cache.
inline constexpr char kPagesKey[] = "pages";

// The function for one step of generation.
inline const char* StepFunctionName(bool paged) { return paged ? "decode" : "generate"; }

class ProgramFolder {
 public:
  static bool Is(const std::string& path);

  // Verifies every file's checksum.
  explicit ProgramFolder(std::string path);

  const std::string& path() const { return path_; }
  const Json& manifest() const { return manifest_; }

  // "inference", "training" or "function".
  const std::string& kind() const { return manifest_["kind"].AsString(); }

  Reading reading() const { return StoredReading(manifest_.Int(kReadingKey, 1), path_); }

  int ranks() const;
  distributed::MeshOptions mesh() const;

  // Unset for a file that is not part of the program.
  std::optional<std::string> Find(const std::string& file) const;
  std::optional<Tokenizer> LoadTokenizer() const;

  std::vector<std::string> FunctionNames() const;

  // One verified program for each set of inputs that the function takes. The process's mesh must be
  // that rank's.
  std::vector<ir::StaticProgram> Function(const std::string& name, int rank = 0) const;

  // On the CPU, they map the file and must not be written, unless `writable`. The first call loads
  // them.
  const TensorMap& Tensors(bool writable = false) const;

 private:
  std::string path_;
  Json manifest_;
  mutable std::optional<TensorMap> tensors_;
};

// An earlier program in the folder stays whole until Commit, which replaces it in one step.
class ProgramWriter {
 public:
  // Refuses a folder that holds anything but a program, and that too unless it `replaces`.
  // Another's file beside the program stays, but is refused at once if its name is among the
  // `reserved`.
  ProgramWriter(const std::string& path, bool replaces,
                const std::vector<std::string>& reserved = {});

  // For other files of the program.
  const std::string& staging() const { return staged_.path(); }

  // `variant` counts a function's sets of inputs. Ranks come in order.
  void AddFunction(const std::string& name, int variant, const ir::StaticProgram& program);

  // Has the next rank run what `rank` does.
  void RepeatRank(int rank);

  // A name stands for the same values each time.
  void AddTensor(const std::string& name, const Tensor& tensor) { tensors_.emplace(name, tensor); }

  // `manifest` has the kind, and what belongs to it.
  void Commit(Json manifest);

 private:
  std::string path_;
  FolderLock lock_;
  StagedFiles staged_;
  std::map<std::pair<std::string, int>, Json::Array> functions_;  // A file for each rank.
  std::map<std::string, std::string> files_;                      // By checksum.
  TensorMap tensors_;
};

}  // namespace lockstep
