#include "trainer/commands/export.h"

#include <filesystem>

#include "absl/strings/str_join.h"
#include "core/device.h"
#include "io/folder_lock.h"
#include "io/own_files.h"
#include "io/progress.h"
#include "io/staged_files.h"
#include "models/gguf/export.h"
#include "models/hf/merge.h"
#include "serving/folder.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/flags.h"
#include "trainer/files/final_model.h"
#include "trainer/files/output_files.h"
#include "trainer/setup/chat_files.h"
#include "trainer/setup/families.h"

namespace lockstep::trainer {
namespace {

void CheckExportFolder(const Options& o) {
  const std::string& folder = o.output.output_dir;
  Require(!IsFile(folder), "--output_dir=", folder, " is a file");
  Require(!ProgramFolder::Is(folder) && !Exists(JoinPath(folder, kCheckpointFile)), folder,
          " is a compiled program or a checkpoint; choose another --output_dir");
  const InputFiles inputs(o);
  CheckMaySaveModel(folder, o.model, &inputs);
  Require(o.output.overwrite_output_dir || !models::HoldsModel(folder),
          ErrorKind::kFailedPrecondition, folder,
          " already holds a model; choose another --output_dir, or pass --overwrite_output_dir");
}

// The merged model is another one, which was never trained in that form.
void ForgetQuantization(Json& config) {
  for (const char* flag : {"load_in_4bit", "load_in_8bit"}) {
    Json record = config[models::kSavedFlagsKey];
    if (!record.Has(flag)) continue;
    Note(absl::StrCat("The adapter was trained with --", flag,
                      ". It is merged into the base's unquantized weights, so results differ a "
                      "little from the adapter's own"));
    record.Erase(flag);
    config.Set(models::kSavedFlagsKey, std::move(record));
  }
}

void CheckFolderFlags(const Options& o) {
  Require(!o.Given("format") || o.output.format == "hf", "--format=", o.output.format,
          " is for `inspect`; `export` writes hf or gguf");
  RefuseFlags(o, {"output_file", "quantize"}, "without --format=gguf");
  Require(!o.output.output_dir.empty(), "exporting needs --output_dir");
}

void CheckGgufFlags(const Options& o) {
  RefuseFlags(o, {"output_dir"}, "with --format=gguf, which writes one --output_file");
  Require(!o.Given("dtype"), "--dtype has no effect with --format=gguf; give --quantize");
  Require(!o.output.quantize.starts_with("int"), "--quantize=", o.output.quantize,
          " is for `compile`; a GGUF file takes f16, q8_0 or q4_0");
  Require(!o.output.output_file.empty(), "--format=gguf needs --output_file");
  CheckExportedFile(o);
}

void ExportFolder(const Options& options, const models::LoadedModel& loaded,
                  const std::optional<Tokenizer>& tokenizer) {
  const std::string& folder = options.output.output_dir;
  if (!IsFolder(folder)) CheckExportFolder(options);  // Before the lock makes the folder.
  const FolderLock lock(folder);
  StagedFiles::Recover(folder, models::ModelSeals());
  CheckExportFolder(options);
  SaveFinalModel(folder, options.model, [&](const std::string& staging) {
    models::SaveMergedModel(staging, loaded, tokenizer, options.export_.dtype);
  });
  Note("Saved the model in " + folder);
}

void ExportGguf(const Options& o, const models::Family& family, const models::LoadedModel& loaded,
                const Tokenizer& tokenizer) {
  const std::string& path = o.output.output_file;
  const gguf::Contents contents = WithContext(o.model.model_name_or_path, [&] {
    return gguf::Convert(family, loaded, tokenizer,
                         o.output.quantize.empty() ? "f16" : o.output.quantize);
  });
  MakeFolders(std::filesystem::path(path).parent_path() / ".");
  AtomicFile file(path);
  gguf::Write(contents, file);
  CheckExportedFile(o);  // Writing takes a while, in which a file may have come.
  file.Commit();
  RememberOutputFile(o);
  Note("Saved the model in " + path);
}

}  // namespace

void Export(const Options& options) {
  const std::string& name = options.model.model_name_or_path;
  const bool as_gguf = options.output.format == "gguf";
  Require(!name.empty(), "give --model_name_or_path");
  as_gguf ? CheckGgufFlags(options) : CheckFolderFlags(options);
  UseDevice(Device::kCpu);
  models::ModelSource source(name, /*weights=*/true, OwnFamily(*options.spec), Reading::kLatest,
                             options.model.base_model_name_or_path);
  const std::optional<models::Head> head = source.DefaultHead();
  if (as_gguf) WithContext(name, [&] { gguf::RequireLanguageModel(source.family(), head); });
  Require(head.has_value(), name, ": \"architectures\" names no head that Lockstep has");
  const std::optional<Tokenizer> tokenizer = WithGivenChatTemplate(
      source.LoadTokenizer(options.model.tokenizer_name), options.model.chat_template_path);
  models::LoadedModel loaded = source.Build(*head, source.ConfigFor(*head), /*seed=*/0);
  Require(loaded.fresh.empty(), name, " lacks the weights ", absl::StrJoin(loaded.fresh, ", "),
          ", so the exported ones would be random; train it first");
  models::NoteUnmatchedWeights(loaded, /*with_fresh=*/false);
  ForgetQuantization(loaded.config);
  if (!as_gguf) return ExportFolder(options, loaded, tokenizer);
  Require(tokenizer.has_value(), name,
          " has no tokenizer, which a GGUF file must hold; give --tokenizer_name");
  ExportGguf(options, source.family(), loaded, *tokenizer);
}

}  // namespace lockstep::trainer
