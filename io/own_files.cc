#include "io/own_files.h"

#include <filesystem>

#include "io/manifest.h"
#include "io/sha256.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kAdvice[] = "; move it away, or send the output elsewhere";

fs::file_status StatusOf(const std::string& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored);
}

std::string ChecksumOf(const std::string& path) {
  return fs::is_directory(StatusOf(path)) ? Sha256::Of(ChecksumsIn(path).ToString())
                                          : Sha256::Of(File(path));
}

}  // namespace

bool Exists(const std::string& path) { return fs::exists(StatusOf(path)); }
bool IsLink(const std::string& path) { return fs::is_symlink(StatusOf(path)); }

Json ChecksumsIn(const std::string& folder) {
  Json checksums = Json::Object();
  for (const std::string& name : ListFolder(folder))
    checksums.Set(name, ChecksumOf(JoinPath(folder, name)));
  return checksums;
}

Json FilesOfManifest(const std::string& folder, const std::string& name, int newest) {
  const std::string path = JoinPath(folder, name);
  if (!Exists(path)) return Json::Object();
  try {
    Json files = ReadManifestAlone(folder, name, newest)["files"];
    files.Set(name, Sha256::Of(File(path)));
    return files;
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error&) {
    Fail(ErrorKind::kFailedPrecondition, path,
         " would be replaced, and it is damaged or Lockstep did not write it", kAdvice);
  }
}

void RequireOwn(const std::string& path, bool is_own) {
  Require(!IsLink(path), ErrorKind::kFailedPrecondition, path,
          " would be replaced, and it is a link that Lockstep did not make", kAdvice);
  Require(is_own || !Exists(path), ErrorKind::kFailedPrecondition, path,
          " would be replaced, and Lockstep did not write it", kAdvice);
}

void RequireUnchanged(const std::string& path, const Json& checksum) {
  RequireOwn(path, !checksum.is_null() && (IsFile(path) || IsFolder(path)));
  Require(!Exists(path) || checksum == Json(ChecksumOf(path)), ErrorKind::kFailedPrecondition, path,
          " would be replaced, and it has changed since Lockstep wrote it", kAdvice);
}

}  // namespace lockstep
