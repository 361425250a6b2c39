#include "io/manifest.h"

#include "io/file.h"
#include "io/sha256.h"

namespace lockstep {

void WriteManifest(const std::string& path, Json manifest) {
  manifest.Set("sha256", Sha256::Of(manifest.ToString()));
  WriteFile(path, manifest.ToString() + "\n");
}

Json ReadManifestAlone(const std::string& folder, const std::string& name, int newest) {
  const std::string path = JoinPath(folder, name);
  Json manifest = Json::ParseFile(path);
  const int64_t version = WithContext(path, [&] { return manifest["format_version"].AsInt(); });
  if (version > newest) {
    throw NewerFormat(ErrorKind::kUnimplemented,
                      absl::StrCat(folder, " has format version ", version,
                                   ", and this release reads up to ", newest));
  }
  const Json checksum = manifest["sha256"];
  manifest.Erase("sha256");
  Require(checksum == Json(Sha256::Of(manifest.ToString())), ErrorKind::kDataLoss, path,
          " fails its checksum");
  for (const auto& [file, digest] : manifest["files"].AsObject())
    Require(IsPlainName(file), path, " names a file outside its folder");
  return manifest;
}

Json ReadManifest(const std::string& folder, const std::string& name, int newest) {
  Json manifest = ReadManifestAlone(folder, name, newest);
  for (const auto& [file, digest] : manifest["files"].AsObject()) {
    Require(digest == Json(Sha256::Of(File(JoinPath(folder, file)))), ErrorKind::kDataLoss,
            JoinPath(folder, file), " fails its checksum");
  }
  return manifest;
}

}  // namespace lockstep
