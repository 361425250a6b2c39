// The files that a command reads, which it must not replace or remove.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// The path made absolute and free of links, also where some of its folders are yet to be made.
std::string Resolved(const std::string& path);

// A key that is equal for every spelling of a path and every link to a file. The file need not
// exist.
std::string FileIdentity(const std::string& path);

class InputFiles {
 public:
  // Passes over what cannot be read, which its reader reports.
  explicit InputFiles(const Options& options);

  // Throws if the command reads `path`, or a file in that folder. `flag` names what would write it.
  void RequireUnread(const std::string& path, const std::string& flag) const;

 private:
  std::map<std::string, std::string> sources_;  // The flag that names a file, by its identity.
};

}  // namespace lockstep::trainer
