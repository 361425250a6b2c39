#include "trainer/checkpoint/checkpoint.h"

#include <filesystem>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "distributed/host.h"
#include "io/manifest.h"
#include "io/own_files.h"
#include "io/progress.h"
#include "io/sha256.h"
#include "models/hf/weight_files.h"
#include "ops/state/parameter.h"
#include "trainer/checkpoint/slices.h"

namespace lockstep::trainer {
namespace {

// Writes this rank's part of each tensor, and returns the file's checksum and the slices.
Json WriteOwnPart(const std::string& folder, const Tensors& tensors) {
  const distributed::Group ranks(distributed::Axis::kWorld);
  const std::string file = ranks.size() == 1
                               ? "optimizer.safetensors"
                               : absl::StrCat("optimizer-", ranks.rank(), ".safetensors");
  Tensors parts;
  Json::Object slices;
  for (const Tensor& tensor : tensors) {
    const auto [part, offset] = PartToSave(tensor);
    if (NumElements(part.shape()) == 0) continue;
    parts.push_back(part);
    slices.emplace_back(tensor.name(), DescribePart(tensor, file, offset));
  }
  models::SaveTensors(JoinPath(folder, file), parts);
  return Json::Object{
      {"file", file}, {"sha256", Sha256::Of(File(JoinPath(folder, file)))}, {"slices", slices}};
}

Json Manifest(const std::string& folder, const CheckpointContents& contents,
              const std::vector<std::string>& parts) {
  std::map<std::string, Json> digests;
  std::map<std::string, Json::Array> slices;
  for (const std::string& text : parts) {
    const Json part = Json::Parse(text);
    digests[part["file"].AsString()] = part["sha256"];
    for (const auto& [name, slice] : part["slices"].AsObject()) slices[name].push_back(slice);
  }
  for (const std::string& name : ListFolder(folder)) {
    if (!digests.contains(name)) digests[name] = Sha256::Of(File(JoinPath(folder, name)));
  }
  for (const Tensor& weight : contents.weights) {
    Json slice = DescribeWhole(weight, contents.weights_file);
    const FilePiece place = PlaceInFile(weight);
    slice.Set("key", contents.key_prefix + place.name);
    if (place.is_saved) slice.Set("skip", place.start);
    slices[weight.name()] = {slice};
  }
  Json::Object tensors;
  for (const Tensors* list : {&contents.weights, &contents.optimizer}) {
    for (const Tensor& tensor : *list)
      tensors.emplace_back(tensor.name(), DescribeTensor(tensor, slices[tensor.name()]));
  }
  const bool holds_whole_model = contents.weights_file == models::kWeightsFile;
  return Json::Object{{"format_version", holds_whole_model ? 1 : kCheckpointFormatVersion},
                      {"state", contents.state},
                      {"files", Json::Object(digests.begin(), digests.end())},
                      {"tensors", tensors}};
}

// True if each file that the folder still has is as it was saved.
bool IsUnchanged(const std::string& folder) {
  return CatchErrors([&] {
           const Json saved = FilesOfManifest(folder, kCheckpointFile, kCheckpointFormatVersion);
           for (const std::string& name : ListFolder(folder))
             RequireUnchanged(JoinPath(folder, name), saved[name]);
         })
      .ok();
}

// Damage cannot be told from a user's work, so both are kept, under a name that no run touches.
void SetAside(const std::string& folder) {
  const std::filesystem::path path(folder);
  const std::string first = path.parent_path() / ("changed-" + path.filename().string());
  std::string aside = first;
  for (int number = 2; Exists(aside); ++number) aside = absl::StrCat(first, ".", number);
  RenameDurably(folder, aside);
  Note(absl::StrCat(folder, " has changed since it was saved, so it is kept as ", aside));
}

}  // namespace

void WriteCheckpoint(const std::string& folder, const CheckpointContents& contents) {
  const bool leads = distributed::IsRankZero();
  const std::string staging = folder + ".incomplete";
  const absl::Cleanup tidy = [&] {
    if (leads) CatchErrors([&] { RemoveAll(staging); }).IgnoreError();
  };
  if (leads) RemoveAll(staging);
  contents.save_model(staging);
  distributed::Barrier("waiting for the model to be saved");
  const Json own = WriteOwnPart(staging, contents.optimizer);
  distributed::Barrier("waiting for the optimizer to be saved");
  const std::vector<std::string> parts =
      distributed::GatherText(own.ToString(), "listing a checkpoint's files");
  if (!leads) return;
  WriteManifest(JoinPath(staging, kCheckpointFile), Manifest(staging, contents, parts));
  RemoveCheckpoint(folder);
  RenameDurably(staging, folder);
}

void RemoveCheckpoint(const std::string& folder) {
  if (!IsFolder(folder)) return;
  if (!IsUnchanged(folder)) return SetAside(folder);
  const std::string doomed = folder + ".old.incomplete";
  RemoveAll(doomed);
  RenameDurably(folder, doomed);
  RemoveAll(doomed);
}

Checkpoint::Checkpoint(std::string folder) : folder_(std::move(folder)) {
  const std::string path = JoinPath(folder_, kCheckpointFile);
  Require(IsFolder(folder_), ErrorKind::kNotFound, "there is no checkpoint folder ", folder_);
  Require(IsFile(path), ErrorKind::kNotFound, folder_, " has no ", kCheckpointFile,
          ", so it is not a whole Lockstep checkpoint");
  manifest_ = ReadManifest(folder_, kCheckpointFile, kCheckpointFormatVersion);
}

void Checkpoint::Load(const Tensors& tensors) const {
  std::map<std::string, SafetensorsReader> files;
  const auto open = [&](const std::string& name) -> const SafetensorsReader& {
    Require(manifest_["files"].Has(name), "its file is not among the checkpoint's");
    return files.try_emplace(name, JoinPath(folder_, name)).first->second;
  };
  std::map<std::string_view, const Json*> stored;
  for (const auto& [name, entry] : manifest_["tensors"].AsObject()) stored[name] = &entry;
  for (const Tensor& tensor : tensors) {
    WithContext(absl::StrCat(folder_, ": '", tensor.name(), "'"), [&] {
      Require(stored.contains(tensor.name()), "the checkpoint lacks it");
      LoadSlices(*stored[tensor.name()], open, tensor);
    });
  }
}

}  // namespace lockstep::trainer
