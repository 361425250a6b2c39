#include "trainer/setup/setup.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/threads.h"
#include "data/files/byte_stream.h"
#include "distributed/host.h"
#include "distributed/launch/launch.h"
#include "io/progress.h"
#include "io/sha256.h"
#include "kernels/cpu/isa.h"
#include "nn/parallelize.h"
#include "parallel/replicas.h"
#include "serving/folder.h"
#include "trainer/config/agreement.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/saved_flags.h"
#include "trainer/config/settings.h"
#include "trainer/files/cache_folder.h"
#include "trainer/setup/chat_files.h"
#include "trainer/setup/choose_task.h"
#include "trainer/setup/families.h"
#include "trainer/setup/frozen_weights.h"
#include "trainer/setup/hold_out.h"
#include "trainer/setup/lora_flags.h"
#include "trainer/setup/unknown_tokens.h"
#include "trainer/spec.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {
namespace {

constexpr int64_t kDefaultLength = 512;

// Ranks need no common instruction set, unless one lacks FMA and so rounds differently.
void ChooseIsa(const std::string& given, bool several_ranks) {
  using kernels::cpu::kIsaWithoutFma;
  if (!given.empty()) OrThrow(kernels::cpu::SetIsa(given));
  if (!several_ranks) return;
  const std::string own = kernels::cpu::CurrentIsa();
  const std::vector<std::string> all = distributed::GatherText(own, "choosing an instruction set");
  const auto plain = std::ranges::find(all, kIsaWithoutFma);
  if (plain == all.end() || own == kIsaWithoutFma) return;
  Require(given.empty(), "rank ", plain - all.begin(), " uses ", kIsaWithoutFma,
          ", which rounds differently from ", given, "; give all ranks --isa=", kIsaWithoutFma);
  OrThrow(kernels::cpu::SetIsa(kIsaWithoutFma));
}

constexpr char kFirstToPrepare[] = "waiting for rank 0 to read the model and the data";

// For the model's folder and the tokenizer, which a stored program was made to fit.
Reading FolderReading(const Options& options) {
  return options.stored ? std::min(options.data.reading, options.stored->reading())
                        : options.data.reading;
}

models::ModelSource OpenSource(const Options& options) {
  const bool several = distributed::Group(distributed::Axis::kWorld).size() > 1;
  if (options.execution.threads > 0 || several) {
    SetThreadCount(options.execution.threads > 0 ? static_cast<int>(options.execution.threads)
                                                 : distributed::ShareOfCores());
  }
  WithContext("--isa", [&] { ChooseIsa(options.execution.isa, several); });
  if (!distributed::IsRankZero()) distributed::Barrier(kFirstToPrepare);
  const bool weights = !options.model.model_name_or_path.empty();
  return {weights ? options.model.model_name_or_path : options.model.config_name, weights,
          OwnFamily(*options.spec, options.command == kTrain ? nullptr : options.stored.get()),
          FolderReading(options), options.model.base_model_name_or_path};
}

int64_t MaxLength(const TaskContext& context) {
  const int64_t given = context.flags.max_seq_length;
  const int64_t positions = context.limits.positions;
  Require(given <= positions, "--max_seq_length=", given, " is more than the model's ", positions,
          " positions");
  if (given > 0) return given;
  return std::min(
      {kDefaultLength, positions, context.tokenizer ? context.tokenizer->max_length() : positions});
}

// Why batches must be [batch, length]. Empty if they need not be.
std::string_view ReasonToPad(const Options& options) {
  if (options.stored) {
    return options.stored->manifest().Bool(kUnpaddedKey, false)
               ? ""
               : "a program that was compiled for padded batches";
  }
  const TrainerSpec& spec = *options.spec;
  return spec.model || spec.loss || !spec.metrics.empty()
             ? "a trainer whose own model, loss or metrics take padded batches"
             : "";
}

// A model that could tell a pair's texts apart may get no help from its tokenizer's class.
void ReportUntypedPairs(const TaskContext& context) {
  if (!context.tokenizer || context.limits.token_types < 2) return;
  const Tokenizer::Files& files = context.tokenizer->files();
  const auto config = files.find("tokenizer_config.json");
  if (config != files.end() && Json::Parse(config->second).Has("model_input_names")) return;
  const auto types = context.tokenizer->Assemble({0}, Tokenizer::Ids{0}).type_ids;
  if (std::ranges::count(types, 0) < std::ssize(types)) return;
  Note(
      "As in Transformers, the tokenizer gives both texts of a pair the token type 0. Any other "
      "types in its files count only if \"model_input_names\" in tokenizer_config.json has "
      "\"token_type_ids\"");
}

// Puts each weight on the pipeline stages that a stored program has it on.
void PlaceAsStored(const models::Network& model, const ProgramFolder& stored, int64_t stage_count) {
  const auto map = std::make_shared<StageMap>(StageMap{static_cast<int>(stage_count)});
  for (const Tensor& weight : model.Parameters()) {
    std::vector<int> stages;
    for (const Json& stage : stored.manifest()["stages"][weight.name()].AsArray())
      stages.push_back(static_cast<int>(stage.AsInt()));
    PlaceOnStages(weight, stages, map);
  }
}

}  // namespace

Setup::Setup(Options options)
    : options_(std::move(options)),
      source_(OpenSource(options_)),
      context_{
          .flags = options_.data,
          .generation = options_.generation,
          .spec = *options_.spec,
          .limits = source_.limits(),
          .config = source_.config(),
          .tokenizer = WithGivenChatTemplate(source_.LoadTokenizer(options_.model.tokenizer_name),
                                             options_.model.chat_template_path),
          .command = options_.command,
          .fresh_weights = !options_.model.config_name.empty(),
          .scores_generated_text = options_.output.predict_with_generate,
          .names_text_column = options_.Given("text_column")} {
  if (options_.spec->read)
    samples_.emplace(*options_.spec, options_.data, CacheFolder(options_.data));
  SettleLoraFlags(source_, options_);
  AdoptSavedFlags(source_, options_);
  context_.max_length = MaxLength(context_);
  context_.dialect = DialectOf(options_);
  context_.pads_rows = !ReasonToPad(options_).empty();
  Require(!options_.data.packing || !context_.pads_rows, "--packing does not work with ",
          ReasonToPad(options_));
  Require(options_.layout.context_parallel_degree == 1 || !context_.pads_rows,
          "--context_parallel_degree divides rows that lie end to end, so it does not work with ",
          ReasonToPad(options_));
  // `plan` needs only the weights' shapes.
  if (options_.is_dry_run && options_.compile.for_.empty()) source_.LeaveWeightsOnHub();
  ChosenTask chosen = ChooseTask(options_, context_, source_);
  Require(!options_.spec->loss ||
              std::set<std::string>{"", "causal_lm", "classification", "regression"}.contains(
                  chosen.name),
          "a spec's loss does not apply to the task ", chosen.name);
  if (options_.spec->loss)
    RefuseFlags(options_, {"label_smoothing_factor"}, "on a spec's own loss");
  options_.data.task = std::move(chosen.name);
  task_ = std::move(chosen.task);
  if (task_->head() == models::Head::kPretraining ||
      (task_->head() == models::Head::kClassifier && !options_.data.text_pair_column.empty()))
    ReportUntypedPairs(context_);
}

Dataset Setup::Prepare(const std::string& files, Split split) {
  const std::vector<std::string> paths = MatchFiles(files);
  const Options& o = options();
  Json key = Json::Array{static_cast<int>(o.data.reading),
                         static_cast<int>(FolderReading(o)),
                         o.data.task,
                         static_cast<int>(split),
                         task_->ReadingKey(),
                         context_.max_length,
                         context_.config,
                         o.Given("text_column")};
  for (const Flag& flag : AllFlags()) {
    if (flag.Has(Flag::kInCacheKey)) key.Append(FlagText(o, flag.name));
  }
  if (context_.tokenizer) {
    for (const auto& [name, contents] : context_.tokenizer->files())
      key.Append(name + Sha256::Of(contents));
  }
  for (const std::string& path : paths) {
    const std::string checksum = Sha256::Of(File(path));
    key.Append(std::filesystem::path(UnpackedName(path)).extension().string() +
               path.substr(UnpackedName(path).size()) + checksum);
    checksums_.push_back({samples_ ? "the trainer's own reader" : path, checksum});
  }
  Dataset dataset =
      Dataset::Cached(CacheFolder(o.data), key.ToString(), BuilderOf(files, paths, split, nullptr));
  TakeNote(files, paths, dataset);
  if (dataset.notes().Has("ends")) taught_ends_ = dataset.notes()["ends"].AsArray();
  return dataset;
}

Dataset Setup::PrepareTraining() {
  const DataFlags& flags = options_.data;
  Dataset training = Prepare(flags.train_file, Split::kTraining);
  if (flags.validation_split_percentage > 0) {
    held_out_ = HoldOut(training, *task_, flags.validation_split_percentage);
    Note(absl::StrCat("Holding out ", held_out_->size(), " of ",
                      held_out_->size() + training.size(), " examples for validation"));
  }
  if (flags.max_train_samples > 0) training.Limit(flags.max_train_samples);
  task_->Study(training);
  return training;
}

Dataset Setup::PrepareTest(const std::string& name, const std::string& folder,
                           const RowListener& listener) {
  const std::vector<std::string> paths = MatchFiles(options_.data.test_file);
  const std::string& shown = name.empty() ? options_.data.test_file : name;
  Dataset dataset = Dataset::Cached(folder, "", BuilderOf(shown, paths, Split::kTest, listener));
  TakeNote(shown, name.empty() ? paths : std::vector{name}, dataset);
  return dataset;
}

Dataset::Builder Setup::BuilderOf(const std::string& name, const std::vector<std::string>& paths,
                                  Split split, const RowListener& listener) const {
  return [=, this](const ExampleSink& add) {
    Progress progress("Tokenizing " + name + ":", 0);
    int64_t count = 0;
    UnknownTokens unknown(context_.tokenizer);
    const std::optional<int32_t> end = EndToken(context_);
    bool has_end = false;
    const auto take = [&](const Example& example) {
      add(example);
      has_end = has_end || (end && std::ranges::count(example.ids, *end) != 0);
      unknown.AddInput(example.ids);
      if (task_->head() == models::Head::kSeq2Seq) unknown.AddTarget(example.labels);
      progress.Update(++count, "examples");
    };
    Json notes = ReadFiles(*task_, context_, paths, split, take, listener);
    Require(count > 0, name, " holds no examples",
            options_.data.skip_unlabelled_rows ? " that have a label; check --label_column" : "",
            ReportsIn(notes));
    if (split == Split::kTraining && task_->head() == models::Head::kCausalLm &&
        context_.flags.reading >= Reading::kStrict && (has_end || context_.used_template)) {
      const Ids ends = AnswerEnds(context_, context_.used_template.has_value());
      notes.Set("ends", Json::Array(ends.begin(), ends.end()));
    }
    notes.Set("unknown_tokens", unknown.Counts());
    return notes;
  };
}

void Setup::TakeNote(const std::string& name, const std::vector<std::string>& paths,
                     const Dataset& dataset) {
  ReportReading(name, paths, dataset);
  ReportUnknownTokens(name, dataset.notes()["unknown_tokens"]);
  // A spec's rows lie in a file of each rank's own.
  read_.Set(samples_ ? absl::StrCat("the spec's data set ", read_.AsObject().size() + 1)
                     : "the tokenized data of " + name,
            absl::StrCat(dataset.size(), " examples, ", dataset.fingerprint().substr(0, 16)));
}

std::vector<Dataset> Setup::PrepareValidation() {
  std::vector<Dataset> sets;
  const DataFlags& flags = options_.data;
  if (held_out_) sets.push_back(*held_out_);
  for (const std::string& files : {flags.validation_file, flags.mismatched_file}) {
    if (!files.empty()) sets.push_back(Prepare(files, Split::kValidation));
  }
  for (Dataset& set : sets)
    set.Limit(flags.max_eval_samples > 0 ? flags.max_eval_samples : set.size());
  return sets;
}

Batch Setup::CollateSample(const std::vector<Example>& sample) const {
  return task_->Collate(sample, std::vector<uint64_t>(sample.size()));
}

std::vector<std::string> Setup::Parallelize(const models::LoadedModel& loaded,
                                            const std::vector<Example>& sample) const {
  const Options& o = options_;
  const models::Network& model = *loaded.model;
  nn::ParallelPlan plan{.trains = o.command == kTrain};
  if (plan.trains)
    plan.data = {o.layout.sharding_stage,
                 o.layout.sharding_stage > 0 && o.precision.fp16_opt_level == "O2"};
  std::vector<std::string> flags;  // Those that an error is about.
  if (o.layout.pipeline_parallel_degree > 1 && o.stored) {
    PlaceAsStored(model, *o.stored, o.layout.pipeline_parallel_degree * o.layout.virtual_pp_degree);
  } else if (o.layout.pipeline_parallel_degree > 1) {
    plan.pipeline = {
        [&](const TensorMap& inputs) { return task_->Forward(model, inputs); },
        CollateSample(sample).feed.tensors,
        {static_cast<int>(o.layout.virtual_pp_degree),
         absl::StrSplit(o.layout.pipeline_split, absl::ByAnyChar(" ,"), absl::SkipEmpty())}};
    flags.emplace_back(o.layout.pipeline_split.empty() ? "--pipeline_parallel_degree"
                                                       : "--pipeline_split");
  }
  if (o.layout.tensor_parallel_degree > 1) flags.emplace_back("--tensor_parallel_degree");
  if (plan.trains && o.layout.expert_parallel_degree > 1)
    flags.emplace_back("--expert_parallel_degree");
  const auto apply = [&] {
    if (o.layout.tensor_parallel_degree > 1) plan.tensor = model.Cuts();
    return nn::Parallelize(model, plan);
  };
  return flags.empty() ? apply() : WithContext(absl::StrJoin(flags, " with "), apply);
}

void Setup::LayOut(const models::LoadedModel& loaded, const std::vector<Example>& sample) const {
  HoldFrozenWeights(*this, loaded);
  std::vector<std::string> starts = Parallelize(loaded, sample);
  std::ranges::replace(starts, "", "(no weights)");
  if (!starts.empty()) Note("The pipeline's stages begin at: " + absl::StrJoin(starts, ", "));
  // `verify` says so in its report.
  if (const std::string note = options_.RoundingNote(); !note.empty() && !options_.verifies)
    Note(note);
}

models::LoadedModel Setup::BuildModel() {
  Json config = context_.config;
  task_->Configure(config);
  if (options_.command == kTrain) SaveFlags(options_, config);
  models::LoadedModel loaded = source_.Build(task_->head(), std::move(config), options_.loop.seed);
  CheckLoraTargets(options_, loaded);
  StopGenerationAt(taught_ends_, loaded);
  if (options_.stored && options_.command == kTrain) {
    WithContext(
        "the model is not the one that " + options_.model.program + " was compiled for",
        [&] { CheckSame(options_.stored->manifest()["model"]["structure"], StructureOf(loaded)); });
  }
  return loaded;
}

models::LoadedModel Setup::OpenModel(bool resumes) {
  models::LoadedModel loaded = BuildModel();
  models::NoteUnmatchedWeights(loaded, /*with_fresh=*/!resumes);
  const bool new_head = !loaded.fresh.empty() || options_.model.model_name_or_path.empty();
  if (const std::string note = task_->NoteOnHead(new_head); !note.empty() && !resumes) Note(note);
  if (distributed::IsRankZero()) distributed::Barrier(kFirstToPrepare);
  distributed::Barrier("waiting for all ranks to read the model and the data");
  read_.Set("config.json", loaded.config);
  read_.Set("the model's weights", loaded.fingerprint.substr(0, 16));
  if (loaded.adapter) {
    read_.Set("the adapter", loaded.adapter->config);
    read_.Set("the adapter's weights", loaded.adapter->fingerprint.substr(0, 16));
  }
  if (options_.stored) read_.Set("the program", options_.stored->manifest()["files"]);
  CheckRanksAgree(read_);
  return loaded;
}

models::LoadedModel Setup::LoadModel() {
  models::LoadedModel loaded = OpenModel();
  LayOut(loaded, {Example()});
  return loaded;
}

}  // namespace lockstep::trainer
