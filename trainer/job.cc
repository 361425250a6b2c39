#include "trainer/job.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/threads.h"
#include "distributed/host.h"
#include "distributed/launch.h"
#include "distributed/rehearsal.h"
#include "io/progress.h"
#include "io/sha256.h"
#include "kernels/cpu/isa.h"
#include "ops/broadcast_weight.h"
#include "runtime/folder.h"
#include "static/stages.h"
#include "trainer/agreement.h"
#include "trainer/families.h"
#include "trainer/settings.h"
#include "trainer/spec.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

constexpr int64_t kDefaultLength = 512;

// Change this with anything that changes what a task reads from a file, so that caches are rebuilt.
constexpr int kReadingVersion = 1;

// The best that every rank has.
std::string CommonIsa() {
  std::vector<std::string> isas = kernels::cpu::SupportedIsas();
  for (const std::string& other :
       distributed::GatherText(absl::StrJoin(isas, " "), "choosing an instruction set")) {
    const std::vector<std::string> theirs = absl::StrSplit(other, ' ');
    std::erase_if(isas,
                  [&](const std::string& isa) { return std::ranges::count(theirs, isa) == 0; });
  }
  Require(!isas.empty(), "the ranks have no instruction set in common");
  return isas[0];
}

constexpr char kFirstToPrepare[] = "waiting for rank 0 to read the model and the data";

models::ModelSource OpenSource(const Options& options) {
  const bool several = distributed::Group(distributed::Axis::kWorld).size() > 1;
  if (options.threads > 0 || several) {
    SetThreadCount(options.threads > 0 ? static_cast<int>(options.threads)
                                       : distributed::ShareOfCores());
  }
  if (!options.isa.empty() || several) {
    WithContext("--isa", [&] {
      OrThrow(kernels::cpu::SetIsa(options.isa.empty() ? CommonIsa() : options.isa));
    });
  }
  if (!distributed::IsRankZero()) distributed::Barrier(kFirstToPrepare);
  const bool weights = !options.model_name_or_path.empty();
  return {weights ? options.model_name_or_path : options.config_name, weights, OwnFamily(options)};
}

int64_t MaxLength(const Options& options, const Limits& limits) {
  Require(options.max_seq_length <= limits.positions, "--max_seq_length=", options.max_seq_length,
          " is more than the model's ", limits.positions, " positions");
  return options.max_seq_length > 0 ? options.max_seq_length
                                    : std::min(kDefaultLength, limits.positions);
}

std::string CacheFolder(const Options& options) {
  if (!options.cache_dir.empty()) return options.cache_dir;
  const std::string root = Environment("LOCKSTEP_CACHE");
  std::string folder =
      JoinPath(root.empty() ? JoinPath(UserCacheFolder(), "lockstep") : root, "data");
  if (CatchErrors([&] { MakeFolders(folder); }).ok() && access(folder.c_str(), W_OK) == 0)
    return folder;
  // A container's user often has no home to write to.
  return std::filesystem::temp_directory_path() / absl::StrCat("lockstep-", getuid());
}

std::string Listed(const std::vector<std::string>& names) {
  constexpr int64_t kShown = 8;
  if (names.size() <= kShown) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.begin(), names.begin() + kShown, ", "), " and ",
                      names.size() - kShown, " more");
}

}  // namespace

Job::Job(Options options)
    : options_(std::move(options)),
      source_(OpenSource(options_)),
      context_{options_, source_.limits(), source_.config(),
               options_.tokenizer_name.empty() ? source_.LoadTokenizer()
                                               : models::LoadTokenizer(options_.tokenizer_name),
               MaxLength(options_, source_.limits())} {
  if (options_.spec->read) samples_.emplace(options_, CacheFolder(options_));
  ChosenTask chosen = ChooseTask(context_, source_);
  Require(!options_.spec->loss ||
              std::set<std::string>{"", "causal_lm", "classification", "regression"}.contains(
                  chosen.name),
          "a spec's loss does not apply to the task ", chosen.name);
  options_.task = std::move(chosen.name);
  task_ = std::move(chosen.task);
}

Dataset Job::Prepare(const std::string& files, Split split, int64_t limit) {
  const std::vector<std::string> paths = MatchFiles(files);
  const Options& o = options();
  Json key = Json::Array{kReadingVersion,
                         static_cast<int>(task_->head()),
                         static_cast<int>(split),
                         task_->ReadingKey(),
                         context_.max_length,
                         context_.config,
                         o.task_name,
                         o.text_column,
                         o.text_pair_column,
                         o.label_column,
                         o.target_column,
                         o.source_prefix,
                         o.max_target_length};
  if (context_.tokenizer) {
    for (const auto& [name, contents] : context_.tokenizer->files())
      key.Append(name + Sha256::Of(contents));
  }
  for (const std::string& path : paths) {
    key.Append(std::filesystem::path(path).extension().string() + Sha256::Of(File(path)));
  }
  Dataset dataset =
      Dataset::Cached(CacheFolder(options()), key.ToString(), [&](const ExampleSink& add) {
        Progress progress("Tokenizing " + files + ":", 0);
        int64_t count = 0;
        int64_t truncated = 0;
        for (const std::string& path : paths) {
          truncated += task_->Read(path, split, [&](const Example& example) {
            add(example);
            progress.Update(++count, "examples");
          });
        }
        Require(count > 0, files, " holds no examples");
        return Json::Object{{"truncated", truncated}};
      });
  if (const int64_t truncated = dataset.notes()["truncated"].AsInt()) {
    Note(absl::StrCat(files, ": ", truncated, " of ", dataset.size(),
                      " rows were too long, and were truncated"));
  }
  // A spec's rows lie in a file of each rank's own.
  read_.Set(samples_ ? absl::StrCat("the spec's data set ", read_.AsObject().size() + 1)
                     : "the tokenized data of " + files,
            absl::StrCat(dataset.size(), " examples, ", dataset.fingerprint().substr(0, 16)));
  if (limit > 0) dataset.Limit(limit);
  return dataset;
}

std::vector<Dataset> Job::PrepareValidation() {
  std::vector<Dataset> sets;
  for (const std::string& files : {options().validation_file, options().mismatched_file}) {
    if (!files.empty())
      sets.push_back(Prepare(files, Split::kValidation, options().max_eval_samples));
  }
  return sets;
}

Batch Job::CollateSample(const std::vector<Example>& sample) const {
  return task_->Collate(sample, std::vector<uint64_t>(sample.size()));
}

void Job::CutIntoStages(const models::Model& model, const std::vector<Example>& sample) const {
  const Options& o = options_;
  if (o.stored) {
    const auto map = std::make_shared<StageMap>(
        StageMap{static_cast<int>(o.pipeline_parallel_degree * o.virtual_pp_degree)});
    for (const Tensor& weight : model.Parameters()) {
      std::vector<int> stages;
      for (const Json& stage : o.stored->manifest()["stages"][weight.name()].AsArray())
        stages.push_back(static_cast<int>(stage.AsInt()));
      PlaceOnStages(weight, stages, map);
    }
    return;
  }
  const auto forward = [&](const TensorMap& inputs) { return task_->Forward(model, inputs); };
  const StageOptions stages{
      static_cast<int>(o.virtual_pp_degree),
      absl::StrSplit(o.pipeline_split, absl::ByAnyChar(" ,"), absl::SkipEmpty())};
  std::vector<std::string> starts = WithContext(
      o.pipeline_split.empty() ? "--pipeline_parallel_degree" : "--pipeline_split", [&] {
        return AssignStages(model.Parameters(), forward, CollateSample(sample).feed.tensors,
                            stages);
      });
  std::ranges::replace(starts, "", "(no weights)");
  if (!distributed::Rehearsal::Active())
    Note("The pipeline's stages begin at: " + absl::StrJoin(starts, ", "));
}

void Job::LayOut(const models::LoadedModel& loaded, const std::vector<Example>& sample) const {
  if (options_.pipeline_parallel_degree > 1) CutIntoStages(*loaded.model, sample);
  if (options_.tensor_parallel_degree == 1) return;
  WithContext("--tensor_parallel_degree", [&] {
    nn::DivideWeights(loaded.model->Parameters(),
                      source_.family().sharding(models::Config(loaded.config)));
  });
}

models::LoadedModel Job::BuildModel() {
  Json config = context_.config;
  task_->Configure(config);
  models::LoadedModel loaded = source_.Build(task_->head(), std::move(config), options_.seed);
  if (options_.stored && options_.command == kTrain) {
    WithContext("the model is not the one that " + options_.program + " was compiled for", [&] {
      CheckSame(options_.stored->manifest()["model"]["structure"], StructureOf(loaded.config));
    });
  }
  return loaded;
}

models::LoadedModel Job::OpenModel() {
  models::LoadedModel loaded = BuildModel();
  if (!loaded.unused.empty()) Note("Not used from the model's files: " + Listed(loaded.unused));
  if (!loaded.fresh.empty())
    Note("Newly initialized, and in need of training: " + Listed(loaded.fresh));
  if (distributed::IsRankZero()) distributed::Barrier(kFirstToPrepare);
  distributed::Barrier("waiting for all ranks to read the model and the data");
  read_.Set("config.json", loaded.config);
  read_.Set("the model's weights", loaded.fingerprint.substr(0, 16));
  if (options_.stored) read_.Set("the program", options_.stored->manifest()["files"]);
  CheckRanksAgree(read_);
  return loaded;
}

models::LoadedModel Job::LoadModel() {
  models::LoadedModel loaded = OpenModel();
  LayOut(loaded, {Example()});
  return loaded;
}

}  // namespace lockstep::trainer
