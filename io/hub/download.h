// One file from the hub: retries, resuming a broken transfer, and what each reply means.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "core/error.h"
#include "io/file.h"
#include "io/hub/settings.h"

namespace lockstep {

struct HubRequest {
  const HubSettings& settings;
  std::string model;
  std::string file;
  std::string commit;  // Empty for the newest.
  std::string folder;  // For the bytes as they arrive.
  bool retries = true;
  std::chrono::milliseconds first_wait{};  // Later waits double.
};

struct HubAnswer {
  enum Kind : uint8_t {
    kFile,
    kAbsent,   // The hub says that the commit has no such file.
    kBare404,  // That is how some mirrors say it, and how a faulty proxy answers.
    kFailed,
  };

  Kind kind = kFailed;
  std::string commit;                              // Empty if the server did not name one.
  std::string failure;                             // The cause, and what to do about it.
  ErrorKind error_kind = ErrorKind::kUnavailable;  // Of that failure.

  std::unique_ptr<AtomicFile> blob;  // Whole and verified, but not committed.
  std::string blob_name;             // As huggingface_hub would name it.
};

// Throws only for a fault on this side, such as a full disk.
HubAnswer DownloadFromHub(const HubRequest& request);

// True if the hub begins to send the file, at the first try. Keeps nothing.
bool HubServes(const HubRequest& request);

// True for a commit, a checksum or half of a model's name that is safe in a path.
bool IsHubWord(std::string_view word);

}  // namespace lockstep
