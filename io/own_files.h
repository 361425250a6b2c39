// Which of a folder's files Lockstep wrote. It replaces and removes no others.
#pragma once

#include <string>

#include "io/json.h"

namespace lockstep {

// Neither follows a link, so a broken link exists.
bool Exists(const std::string& path);
bool IsLink(const std::string& path);

// The SHA-256 of each of the folder's files, by name. A subfolder's is that of its own list.
Json ChecksumsIn(const std::string& folder);

// The checksums of the folder's manifest and of the files that it lists. Empty if it has none.
// Throws if the file of that name is something else.
Json FilesOfManifest(const std::string& folder, const std::string& name, int newest);

// Throws, naming the file, if something is at `path` and Lockstep did not write it.
void RequireOwn(const std::string& path, bool is_own);

// The same, where `checksum` is of what Lockstep wrote there, or null if it wrote nothing.
void RequireUnchanged(const std::string& path, const Json& checksum);

}  // namespace lockstep
