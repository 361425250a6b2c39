#include "trainer/commands/predict.h"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "distributed/host.h"
#include "io/progress.h"
#include "trainer/commands/answers.h"
#include "trainer/commands/handed_flags.h"
#include "trainer/config/flags.h"
#include "trainer/files/cache_folder.h"
#include "trainer/files/scratch_folder.h"
#include "trainer/loop/evaluator.h"
#include "trainer/setup/families.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

// The extension for the format that the file's first characters show.
std::string ExtensionOf(const std::string& path, const std::string& encoding) {
  LineReader reader(path, encoding);
  std::string start;
  for (std::string line; start.size() < 2 && reader.Next(line);) {
    std::erase_if(line, absl::ascii_isspace);
    start += line;
  }
  if (start.starts_with("{\"")) return start.ends_with('}') ? ".jsonl" : ".json";
  return start.starts_with("[{") || start.starts_with("[\"") ? ".json" : ".txt";
}

// Readers pass over a file more than once, which a pipe does not allow.
std::string SaveStandardInput(const Options& options, const std::string& folder) {
  constexpr char kAdvice[] = "prediction needs --test_file, --prompt, or rows on standard input";
  Require(isatty(STDIN_FILENO) == 0, kAdvice);
  AtomicFile file(JoinPath(folder, "input"));
  std::array<char, 1 << 16> piece{};
  while (const int64_t size = std::cin.rdbuf()->sgetn(piece.data(), piece.size()))
    file.Write(std::string_view(piece.data(), size));
  Require(file.size() > 0, kAdvice);
  // What is no text is left for the reader to report.
  const std::string extension = CatchErrors([&] {
                                  return ExtensionOf(file.Flush().path(), options.data.encoding);
                                }).value_or(".txt");
  if (IsJsonFile(extension))
    RefuseFlags(options, {"column_names"}, "on JSON, whose rows have names");
  const std::string path = JoinPath(folder, "input" + extension);
  file.CommitAs(path);
  return path;
}

// Points --test_file at the rows if they are not in a file. Returns what to call them then.
std::string SaveInput(Options& options, const std::string& folder) {
  if (PredictsStandardInput(options)) {
    options.data.test_file = SaveStandardInput(options, folder);
    return "standard input";
  }
  if (!options.Given("prompt")) return "";
  options.data.test_file = JoinPath(folder, "prompt.jsonl");
  WriteFile(options.data.test_file,
            Json(Json::Object{{options.data.text_column, options.generation.prompt}}).ToString());
  return "--prompt";
}

}  // namespace

bool PredictsStandardInput(const Options& options) {
  if (options.command != kPredict || options.Given("prompt") || options.spec->read) return false;
  return options.data.test_file.empty() || options.data.test_file == "-" ||
         options.data.test_file == "/dev/stdin";
}

void Predict(Options options, std::ostream& out) {
  std::optional<ScratchFolder> scratch(std::in_place, CacheFolder(options.data), "predict");
  const std::string name = SaveInput(options, scratch->path());
  Setup setup(options);
  Answers answers(scratch->path(), options.output.output_file,
                  MatchFiles(setup.options().data.test_file).size() > 1);
  const Dataset data = [&] {
    try {
      return setup.PrepareTest(name, scratch->path(), std::bind_front(&Answers::AddRow, &answers));
    } catch (const Error& error) {
      if (name.empty()) throw;
      Fail(error.kind(), absl::StrReplaceAll(error.what(), {{options.data.test_file, name}}));
    }
  }();
  answers.EndRows();
  scratch.reset();  // Its files stay open, and a run that is killed leaves none behind.
  const models::LoadedModel loaded = setup.LoadModel();
  std::optional<AtomicFile> file;
  if (distributed::IsRankZero() && !options.output.output_file.empty() &&
      options.output.output_file != "/dev/stdout") {
    MakeFolders(std::filesystem::absolute(options.output.output_file).parent_path());
    file.emplace(options.output.output_file);
  }
  const auto write = [&](const std::string& text) {
    if (file) return file->Write(text);
    out << text;
  };
  try {
    Evaluator(setup, loaded).Predict(data, [&](const Json& answer) {
      if (distributed::IsRankZero()) answers.Write(answer, write);
    });
  } catch (const RefusedPrompt& refused) {
    Fail(answers.NameRow(refused.index, name.empty() ? options.data.test_file : name), ": ",
         refused.what());
  }
  if (distributed::IsRankZero()) answers.Finish(write);
  if (file) file->Commit();
}

void PredictAfter(const Options& training, std::ostream& out) {
  // The saved model says what it is, and the others are about training.
  Options options = HandFlagsTo(kPredict, training, [](const Flag& flag) {
    return flag.Has(Flag::kInputModel | Flag::kInputTokenizer) || flag.name == "task" ||
           flag.name == "pipeline_split" || flag.name == "data_dir";
  });
  options.model.model_name_or_path = training.output.output_dir;
  options.data.test_file = training.data.test_file;
  options.output.output_file = training.output.output_file;
  options.layout.nproc = training.layout.nproc;
  distributed::Barrier("waiting for the model to be saved");
  WithContext("the model is saved, but --do_predict failed", [&] {
    AdoptSpec(options);
    // Such a flag may be for the training file alone, as --encoding beside a Parquet test file.
    if (IsJsonFile(options.data.test_file) || IsParquetFile(options.data.test_file))
      SetFlag(options, "column_names", "");
    if (IsParquetFile(options.data.test_file)) SetFlag(options, "encoding", "");
    SettleFlags(options);
    Predict(options, out);
  });
  Note("Saved the predictions in " + options.output.output_file);
}

}  // namespace lockstep::trainer
