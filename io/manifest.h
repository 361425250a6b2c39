// The JSON file that seals a folder: its format's version, each other file's SHA-256 under "files",
// and its own under "sha256".
#pragma once

#include <string>

#include "io/json.h"

namespace lockstep {

// Thrown for a folder that a later release wrote, which is not damage.
class NewerFormat : public Error {
 public:
  using Error::Error;
};

void WriteManifest(const std::string& path, Json manifest);

// Throws unless every checksum holds, and "format_version" is at most `newest`.
Json ReadManifest(const std::string& folder, const std::string& name, int newest);

// The same, but it reads none of the other files.
Json ReadManifestAlone(const std::string& folder, const std::string& name, int newest);

}  // namespace lockstep
