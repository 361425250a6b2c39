// Replaces several files of a folder in one step, and leaves its other files alone.
#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace lockstep {

// Wherever a full disk or a kill cuts it, any reader finds all the earlier files or all the new
// ones. On a file system without links, a kill may instead leave the folder without its `seals`,
// the files that a reader cannot do without, until Recover. The caller holds the folder's lock.
class StagedFiles {
 public:
  static constexpr char kWorkFolder[] = ".lockstep.save";

  // Finishes or undoes a switch that was cut short, and removes what is left of it.
  static void Recover(const std::string& folder, const std::vector<std::string>& seals);

  StagedFiles(std::string folder, std::vector<std::string> seals);
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  // The folder to write the new files into.
  const std::string& path() const { return staging_; }

  // Throws if Switch would touch a file that is not in `earlier`, which has checksums by name.
  void CheckReplacesOnly(const Json& earlier) const;

  // The new files take the place of those that `earlier` names.
  void Switch(const Json& earlier) const;

 private:
  std::vector<std::string> Touched(const Json& earlier) const;
  std::string Work(const std::string& name) const;
  void SetLink(const std::string& path, const std::string& target) const;
  void KeepByLinks(const std::vector<std::string>& names) const;

  std::string folder_;
  std::vector<std::string> seals_;
  std::string staging_;
};

}  // namespace lockstep
