#include "trainer/files/final_model.h"

#include <algorithm>
#include <random>

#include "core/status.h"
#include "data/tokenizer/tokenizer.h"
#include "distributed/host.h"
#include "io/manifest.h"
#include "io/own_files.h"
#include "io/progress.h"
#include "io/sha256.h"
#include "io/staged_files.h"
#include "models/hf/sentence_files.h"
#include "models/hf/source.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/files/model_card.h"
#include "trainer/files/recognize.h"

namespace lockstep::trainer {
namespace {

constexpr char kConfigFile[] = "config.json";
constexpr char kGenerationFile[] = "generation_config.json";

// True if a checkpoint in the folder has the same config.json, as a run's final model does.
bool HasConfigOfCheckpoint(const std::string& folder) {
  return std::ranges::any_of(ListFolder(folder), [&](const std::string& name) {
    const auto is_same = [&] {
      return FilesOfManifest(JoinPath(folder, name), kCheckpointFile,
                             kCheckpointFormatVersion)[kConfigFile] ==
             Json(Sha256::Of(File(JoinPath(folder, kConfigFile))));
    };
    return CatchErrors(is_same).value_or(false);
  });
}

// The first release kept no record. If it saved a model here, or began to, these are the files that
// it would have written.
Json UnrecordedFiles(const std::string& folder) {
  Json files = Json::Object();
  const auto add = [&](const std::string& name) {
    const std::string path = JoinPath(folder, name);
    if (IsFile(path)) files.Set(name, Sha256::Of(File(path)));
    return IsFile(path);
  };
  if (IsOwnWeights(JoinPath(folder, models::kWeightsFile)) && HoldsOwnLogs(folder)) {
    add(models::kWeightsFile);
  } else if (!HasConfigOfCheckpoint(folder)) {
    return files;
  }
  add(kConfigFile);
  add(kGenerationFile);
  // It saved only the first of these that its source had.
  if (add("tokenizer.json") || add("vocab.txt") || add("spiece.model") || add("tokenizer.model") ||
      (add("vocab.json") && add("merges.txt"))) {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json",
                             "added_tokens.json", "chat_template.jinja"})
      add(name);
  }
  return files;
}

// The checksums of the earlier model's files.
Json EarlierFiles(const std::string& folder) {
  return Exists(JoinPath(folder, kSavedFilesRecord))
             ? FilesOfManifest(folder, kSavedFilesRecord, kSavedFilesVersion)
             : UnrecordedFiles(folder);
}

// A tokenizer that is read from the output folder is already where it belongs.
bool Stays(const std::string& folder, const ModelFlags& model, const std::string& name) {
  return IsFolder(model.tokenizer_name) &&
         FileIdentity(model.tokenizer_name) == FileIdentity(folder) &&
         std::ranges::count(TokenizerFileNames(), name) != 0 && IsFile(JoinPath(folder, name));
}

// The earlier card goes with its model, unless it is edited: then the new one gives way.
void SettleCards(const std::string& folder, const std::string& staging, Json& files,
                 Json& earlier) {
  for (const char* name : {kCardFile, kCurvesFile}) {
    const std::string path = JoinPath(folder, name);
    if (IsUneditedCard(path)) {
      earlier.Set(name, Sha256::Of(File(path)));
    } else if (Exists(path) && files.Has(name)) {
      RemoveAll(JoinPath(staging, name));
      Note(path +
           " is edited or not Lockstep's, so it is left as it is, and may describe another model");
    }
    files.Erase(name);
  }
}

}  // namespace

const std::vector<std::string>& TokenizerFileNames() { return Tokenizer::FileNames(); }

std::vector<std::string> ModelFileNames() {
  std::vector<std::string> names = {kConfigFile,
                                    models::kWeightsFile,
                                    models::kWeightsIndexFile,
                                    kGenerationFile,
                                    models::kAdapterConfigFile,
                                    models::kAdapterWeightsFile,
                                    models::kAdapterRecordFile};
  std::ranges::copy(TokenizerFileNames(), std::back_inserter(names));
  std::ranges::copy(models::SentenceFileNames(), std::back_inserter(names));
  return names;
}

void CheckMaySaveModel(const std::string& folder, const ModelFlags& model,
                       const InputFiles* inputs) {
  Require(model.chat_template_path.empty() || !Stays(folder, model, Tokenizer::kChatTemplateFile),
          "the template of --chat_template_path could not be saved, as --output_dir holds the "
          "tokenizer's own; choose another --output_dir");
  const Json earlier = EarlierFiles(folder);
  std::vector<std::string> names = ModelFileNames();
  for (const auto& [name, checksum] : earlier.AsObject()) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  for (const std::string& name : names) {
    const std::string path = JoinPath(folder, name);
    if (Stays(folder, model, name) || !Exists(path)) continue;
    if (inputs != nullptr) inputs->RequireUnread(path, "output_dir");
    RequireUnchanged(path, earlier[name]);
  }
}

void SaveFinalModel(const std::string& folder, const ModelFlags& model,
                    const std::function<void(const std::string&)>& write) {
  if (!distributed::IsRankZero()) return write(folder);
  const StagedFiles staged(folder, models::ModelSeals());
  Json earlier;
  // A file may have come or changed while the run went on.
  absl::Status in_the_way = CatchErrors([&] { earlier = EarlierFiles(folder); });
  WithContext("saving the model failed, and any earlier one in " + folder + " is kept", [&] {
    write(staged.path());
    Json files = ChecksumsIn(staged.path());
    SettleCards(folder, staged.path(), files, earlier);
    for (const std::string& name : TokenizerFileNames()) {
      if (!Stays(folder, model, name)) continue;
      RemoveAll(JoinPath(staged.path(), name));
      earlier.Has(name) ? files.Set(name, earlier[name]) : files.Erase(name);
      if (earlier.Has(name)) earlier.Erase(name);
    }
    WriteManifest(JoinPath(staged.path(), kSavedFilesRecord),
                  Json::Object{{"format_version", kSavedFilesVersion}, {"files", files}});
  });
  if (in_the_way.ok()) in_the_way = CatchErrors([&] { staged.CheckReplacesOnly(earlier); });
  if (in_the_way.ok()) return staged.Switch(earlier);
  const std::string aside =
      JoinPath(folder, absl::StrCat("model-", absl::Hex(std::random_device()())));
  RenameDurably(staged.path(), aside);
  Fail(ErrorKind::kFailedPrecondition, in_the_way.message(), ". The new model is saved in ", aside);
}

}  // namespace lockstep::trainer
