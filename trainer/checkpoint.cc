#include "trainer/checkpoint.h"

#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "distributed/host.h"
#include "io/manifest.h"
#include "io/sha256.h"
#include "models/weight_files.h"
#include "trainer/slices.h"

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
  for (const Tensor& weight : contents.weights)
    slices[weight.name()] = {DescribeWhole(weight, models::kWeightsFile)};
  Json::Object tensors;
  for (const Tensors* list : {&contents.weights, &contents.optimizer}) {
    for (const Tensor& tensor : *list)
      tensors.emplace_back(tensor.name(), DescribeTensor(tensor, slices[tensor.name()]));
  }
  return Json::Object{{"format_version", kCheckpointFormatVersion},
                      {"state", contents.state},
                      {"files", Json::Object(digests.begin(), digests.end())},
                      {"tensors", tensors}};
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
  const std::string doomed = folder + ".old.incomplete";
  RemoveAll(doomed);
  RenameDurably(folder, doomed);
  RemoveAll(doomed);
}

Checkpoint::Checkpoint(std::string folder) : folder_(std::move(folder)) {
  const std::string path = JoinPath(folder_, kCheckpointFile);
  Require(IsFolder(folder_), "there is no checkpoint folder ", folder_);
  Require(IsFile(path), folder_, " has no ", kCheckpointFile,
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
