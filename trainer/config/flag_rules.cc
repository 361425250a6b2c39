// Which flags need each other, and which exclude each other.
#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "data/files/rows.h"
#include "io/file.h"
#include "trainer/commands/predict.h"
#include "trainer/config/flags.h"
#include "trainer/config/precision.h"
#include "trainer/config/schedules.h"
#include "trainer/files/output_folder.h"
#include "trainer/spec.h"
#include "trainer/tasks/glue.h"

namespace lockstep::trainer {
namespace {

constexpr char kWithoutValidation[] = "without --validation_file or --validation_split_percentage";

void Refuse(const Options& o, Faults& faults, const std::vector<std::string_view>& flags,
            std::string_view reason) {
  faults.Try([&] { RefuseFlags(o, flags, reason); });
}

void FindGlueFiles(const GlueTask& task, Options& o) {
  Require(IsFolder(o.data.data_dir), ErrorKind::kNotFound, "--data_dir: there is no folder ",
          o.data.data_dir);
  const std::string inner = JoinPath(o.data.data_dir, task.folder);
  const std::string folder = IsFolder(inner) ? inner : o.data.data_dir;
  const bool mnli = task.name == "mnli";
  const std::string dev = JoinPath(folder, mnli ? "dev_matched.tsv" : "dev.tsv");
  if ((o.command & (kTrain | kTokenize)) != 0 && o.data.train_file.empty())
    o.data.train_file = JoinPath(folder, "train.tsv");
  if ((o.command == kPredict || o.output.do_predict) && o.data.test_file.empty())
    o.data.test_file = JoinPath(folder, mnli ? "test_matched.tsv" : "test.tsv");
  if (o.command != kPredict && !o.Validates() && o.output.do_eval &&
      (o.command == kEval || IsFile(dev))) {
    o.data.validation_file = dev;
    if (mnli) o.data.mismatched_file = JoinPath(folder, "dev_mismatched.tsv");
  }
}

// Transformers' script for tagging names a column of tags by --task_name.
void ApplyTaggingPreset(Options& o) {
  const std::string name = absl::AsciiStrToLower(o.data.task_name);
  if (name != "ner" && name != "pos" && name != "chunk") return;
  Require(o.data.task.empty() || o.data.task == "token_classification", "--task=", o.data.task,
          " contradicts --task_name, which is token_classification");
  SetFlag(o, "task", "token_classification");
  if (name != "ner" && !o.Given("label_column")) SetFlag(o, "label_column", name + "_tags");
  SetFlag(o, "task_name", "");
}

// Fills in the columns and files that --task_name implies, where the flags do not give them.
void ApplyGluePreset(Options& o) {
  const GlueTask* task = FindGlueTask(o.data.task_name);
  if (task == nullptr) return;
  if (!o.Given("text_column")) o.data.text_column = task->fields[0].column;
  Require(task->fields.size() > 1 || o.data.text_pair_column.empty(),
          "--text_pair_column has no effect on ", task->name, ", which has single sentences");
  if (o.data.text_pair_column.empty() && task->fields.size() > 1)
    o.data.text_pair_column = task->fields[1].column;
  if (!o.Given("label_column")) o.data.label_column = task->label_column;
  if (!o.data.data_dir.empty()) FindGlueFiles(*task, o);
}

void CheckPrediction(const Options& o, Faults& faults) {
  if (o.spec->read) {
    faults.Check(!o.data.test_file.empty(), "prediction needs --test_file, for the spec's reader");
  }
  faults.Check(!o.Given("prompt") || o.data.test_file.empty(),
               "give --prompt or a test file (--test_file or --data_dir), not both");
  if (o.Given("prompt")) Refuse(o, faults, {"encoding", "column_names"}, "on --prompt");
  faults.Check(o.layout.nproc == 1 || !PredictsStandardInput(o),
               "standard input reaches only one of several ranks; give --test_file or --prompt");
}

void CheckTokenizing(const Options& o, Faults& faults) {
  faults.Check(!o.data.train_file.empty() || !o.data.validation_file.empty(),
               "give --train_file or --validation_file");
  if (o.data.train_file.empty())
    Refuse(o, faults, {"max_train_samples", "validation_split_percentage"}, "without --train_file");
  if (!o.Validates()) Refuse(o, faults, {"max_eval_samples"}, kWithoutValidation);
  faults.Check(!o.Given("shuffle") || !o.data.shuffle,
               "--shuffle has no effect on `tokenize`, which keeps the files' order");
}

bool HasColumns(std::string_view task) {
  return !task.empty() && !task.ends_with("_lm") && task != "ernie_pretrain";
}

void CheckColumns(const Options& o, Faults& faults) {
  if (o.spec->read)
    return Refuse(o, faults, {"encoding", "column_names"}, "on a spec's own reader");
  if (o.is_dry_run || PredictsStandardInput(o)) return;
  const auto all_files = [&](bool (*is)(std::string_view)) {
    return std::ranges::all_of(
        std::array{o.data.train_file, o.data.validation_file, o.data.test_file},
        [&](const std::string& file) { return file.empty() || is(file); });
  };
  if (all_files(IsParquetFile))
    return Refuse(o, faults, {"column_names", "encoding"}, "on Parquet, which describes itself");
  if (all_files(IsJsonFile)) Refuse(o, faults, {"column_names"}, "on JSON, whose rows have names");
  // These also read a table from a text file.
  const bool reads_table =
      HasColumns(o.data.task) || o.command == kPredict || !o.data.column_names.empty();
  if (!reads_table && all_files(IsTextFile)) {
    Refuse(o, faults, {"text_column"},
           "on plain text, which has no columns; if the file is a table, give --task");
  }
}

void CheckOptimizer(const Options& o, Faults& faults) {
  if (o.optimizer.optim == "sgd")
    Refuse(o, faults, {"adam_beta1", "adam_beta2", "adam_epsilon"}, "with --optim=sgd");
  faults.Check(o.optimizer.adam_beta1 < 1 && o.optimizer.adam_beta2 < 1,
               "--adam_beta1 and --adam_beta2 must be below 1");
  if (o.optimizer.lr_scheduler_type == "constant") {
    Refuse(o, faults, {"warmup_steps", "warmup_ratio"},
           "with --lr_scheduler_type=constant; use constant_with_warmup");
  }
  if (o.optimizer.lr_scheduler_type == "warmup_stable_decay") {
    faults.Try([&] { ReadStableDecay(o.optimizer.lr_scheduler_kwargs); });
  } else if (o.optimizer.lr_scheduler_kwargs != "{}") {
    Refuse(o, faults, {"lr_scheduler_kwargs"}, "without --lr_scheduler_type=warmup_stable_decay");
  }
  if (o.optimizer.warmup_steps > 0)
    Refuse(o, faults, {"warmup_ratio"}, "beside --warmup_steps; give one of them");
}

void CheckPrecision(const Options& o, Faults& faults) {
  faults.Check(!o.precision.fp16 || !o.precision.bf16, "give --fp16 or --bf16, not both");
  faults.Check(!o.adapter.load_in_4bit || !o.adapter.load_in_8bit,
               "give --load_in_4bit or --load_in_8bit, not both");
  if (o.execution.device != "cuda") Refuse(o, faults, {"tf32"}, "without --device=cuda");
  if (!o.precision.fp16) Refuse(o, faults, {"scale_loss"}, "without --fp16");
  if (!o.precision.fp16 && !o.precision.bf16) {
    Refuse(o, faults,
           {"fp16_opt_level", "amp_custom_white_list", "amp_custom_black_list", "optimize_cast"},
           "without --fp16 or --bf16");
  }
  faults.Try([&] {
    WithContext("--amp_custom_white_list or --amp_custom_black_list",
                [&] { const amp::AutocastScope trial(AutocastOf(o)); });
  });
}

void CheckEvaluation(const Options& o, Faults& faults) {
  if (!o.Validates()) {
    faults.Check(o.command != kEval && !(o.Given("do_eval") && o.output.do_eval),
                 "evaluation needs --validation_file",
                 o.command == kEval ? "" : " or --validation_split_percentage");
    Refuse(o, faults, {"eval_steps", "max_eval_samples"}, kWithoutValidation);
    if (!o.output.do_predict)
      Refuse(o, faults, {"per_device_eval_batch_size", "predict_with_generate"},
             kWithoutValidation);
    if (o.output.eval_strategy != "no") Refuse(o, faults, {"eval_strategy"}, kWithoutValidation);
  } else {
    faults.Check(
        o.output.do_eval,
        o.data.validation_file.empty() ? "--validation_split_percentage" : "--validation_file",
        " has no effect with --do_eval=false");
  }
  if (o.output.eval_strategy == "no" || o.output.eval_strategy == "epoch") {
    Refuse(o, faults, {"eval_steps"}, "with --eval_strategy=" + o.output.eval_strategy);
  }
}

// What depends on the model's generation_config.json is left to CheckOptions.
void CheckGeneration(const Options& o, Faults& faults) {
  const GenerationFlags& flags = o.generation;
  if ((o.command & (kTrain | kEval)) != 0 && !o.output.predict_with_generate &&
      !o.output.do_predict && o.data.task_name.empty()) {
    return Refuse(o, faults,
                  {"num_beams", "length_penalty", "repetition_penalty", "no_repeat_ngram_size",
                   "use_generation_config"},
                  "without --predict_with_generate");
  }
  if (o.Given("temperature") && flags.temperature == 0) {
    Refuse(o, faults, {"top_k", "top_p", "min_p"}, "with --temperature=0, which is greedy");
  } else if (flags.num_beams > 1) {
    Refuse(o, faults, {"temperature", "top_k", "top_p", "min_p"},
           "with --num_beams, which does not sample");
  }
  if (flags.num_beams == 1 && (o.Given("num_beams") || !flags.use_generation_config))
    Refuse(o, faults, {"length_penalty"}, "without --num_beams");
}

void SettleCheckpoints(Options& o, Faults& faults) {
  if (o.output.save_strategy != "steps")
    Refuse(o, faults, {"save_steps"}, "with --save_strategy=" + o.output.save_strategy);
  const bool stops_early = o.output.early_stopping_patience > 0;
  if (o.output.save_strategy == "no") {
    Refuse(o, faults, {"save_total_limit", "load_best_model_at_end"}, "with --save_strategy=no");
    if (!stops_early) Refuse(o, faults, {"metric_for_best_model"}, "with --save_strategy=no");
  }
  if (!o.Validates()) {
    Refuse(o, faults,
           {"load_best_model_at_end", "metric_for_best_model", "early_stopping_patience"},
           kWithoutValidation);
  }
  if (!stops_early)
    Refuse(o, faults, {"early_stopping_threshold"}, "without --early_stopping_patience");
  if (o.output.eval_strategy == "no")
    Refuse(o, faults, {"early_stopping_patience"}, "with --eval_strategy=no");
  std::string& metric = o.output.metric_for_best_model;
  if (metric.empty() && (o.output.load_best_model_at_end || stops_early)) metric = "loss";
  if (metric.empty())
    return Refuse(o, faults, {"greater_is_better"}, "without --metric_for_best_model");
  if (!metric.starts_with("eval_")) metric = "eval_" + metric;
  if (o.Given("greater_is_better")) return;
  const std::string kind = metric.substr(0, metric.find('/'));  // A class's name may follow.
  o.output.greater_is_better =
      std::ranges::none_of(std::array{"loss", "perplexity", "mse", "invalid"},
                           [&](const char* word) { return absl::StrContains(kind, word); });
}

void SettleResume(OutputFlags& output) {
  const std::string word = absl::AsciiStrToLower(output.resume_from_checkpoint);
  if ((word != "true" && word != "false") || IsFolder(output.resume_from_checkpoint)) return;
  output.must_resume = word == "true";
  output.resume_from_checkpoint = output.must_resume ? "latest" : "";
}

void SettleLaterPrediction(Options& o, Faults& faults) {
  if (!o.output.do_predict)
    return Refuse(o, faults, {"test_file", "output_file"}, "without --do_predict");
  faults.Check(o.data.task != "ernie_pretrain",
               "--do_predict has no effect on the task ernie_pretrain");
  if (faults.Check(!o.data.test_file.empty(), "--do_predict needs --test_file") && !o.spec->read)
    faults.Try([&] { MatchFiles(o.data.test_file); });
  if (o.output.output_file.empty() && !o.output.output_dir.empty())
    o.output.output_file = JoinPath(o.output.output_dir, kPredictionsFile);
}

void SettleModelRanks(Options& o, Faults& faults) {
  const int64_t model_ranks = o.StageRanks() * o.layout.pipeline_parallel_degree;
  const int64_t context = o.layout.context_parallel_degree;
  const bool divides = faults.Check(
      o.layout.nproc % model_ranks == 0,
      "--tensor_parallel_degree=", o.layout.tensor_parallel_degree,
      context > 1 ? absl::StrCat(" times --context_parallel_degree=", context) : "",
      " times --pipeline_parallel_degree=", o.layout.pipeline_parallel_degree,
      " does not divide the ", o.layout.nproc, " ranks; give --nproc a multiple of it");
  // Later rules divide by the data-parallel degree.
  if (!divides) o.layout.nproc = model_ranks;
  if (o.layout.pipeline_parallel_degree == 1) {
    return Refuse(o, faults, {"pipeline_schedule", "virtual_pp_degree", "pipeline_split"},
                  "without --pipeline_parallel_degree");
  }
  faults.Check(
      o.execution.mode == "static",
      "--pipeline_parallel_degree needs --mode=static: a pipeline cuts a program into jobs and "
      "reorders them, and eager mode has no program");
  if (o.layout.virtual_pp_degree > 1 && !o.Given("pipeline_schedule"))
    o.layout.pipeline_schedule = "VPP";
  if (o.layout.pipeline_schedule != "VPP")
    return Refuse(o, faults, {"virtual_pp_degree"}, "without --pipeline_schedule=VPP");
  if (!o.Given("virtual_pp_degree")) o.layout.virtual_pp_degree = 2;
  faults.Check(o.layout.virtual_pp_degree > 1,
               "--pipeline_schedule=VPP needs a --virtual_pp_degree of at least 2");
}

void SettleSharding(Options& o, Faults& faults) {
  bool offloads = false;
  for (const std::string_view word :
       absl::StrSplit(o.layout.sharding, absl::ByAnyChar(" ,"), absl::SkipEmpty())) {
    const bool stage = word == "stage1" || word == "stage2" || word == "stage3";
    faults.Check(stage ? o.layout.sharding_stage == 0 : word == "offload",
                 "--sharding=", o.layout.sharding,
                 ": it must be one of stage1, stage2 and stage3, optionally followed by `offload`");
    if (stage) o.layout.sharding_stage = word.back() - '0';
    offloads = offloads || !stage;
  }
  faults.Check(!offloads || o.layout.sharding_stage > 0,
               "--sharding=offload needs a stage; without one, use --optimize_offload");
  o.memory.optimize_offload = o.memory.optimize_offload || offloads;
  if (o.layout.sharding_stage == 0)
    Refuse(o, faults, {"sharding_parallel_degree"}, "without --sharding");
  const int64_t degree = o.layout.sharding_parallel_degree;
  faults.Check(degree == -1 || (degree > 0 && o.DataRanks() % degree == 0),
               "--sharding_parallel_degree=", degree, " does not divide the ", o.DataRanks(),
               " data-parallel ranks");
  faults.Check(o.DataRanks() % o.layout.expert_parallel_degree == 0,
               "--expert_parallel_degree=", o.layout.expert_parallel_degree,
               " does not divide the ", o.DataRanks(), " data-parallel ranks");
}

void CheckTraining(const Options& o, Faults& faults) {
  faults.Check(o.output.do_train, "--do_train=false contradicts the command; use `lockstep eval`");
  faults.Check(o.is_dry_run || !o.data.train_file.empty(), "training needs --train_file");
  faults.Check(o.is_dry_run || o.verifies || !o.output.output_dir.empty(),
               "training needs --output_dir");
  faults.Try([&] { MemoryBudget(o.memory); });
  faults.Check(o.loop.max_steps != 0, "--max_steps must be at least 1");
  faults.Check(o.loop.max_steps < 0 || !o.Given("num_train_epochs"),
               "--num_train_epochs has no effect beside --max_steps; give one of them");
  if (o.loop.global_batch_size > 0) {
    faults.Check(
        o.loop.global_batch_size % o.loop.per_device_train_batch_size == 0,
        "--global_batch_size=", o.loop.global_batch_size,
        " is not a multiple of --per_device_train_batch_size=", o.loop.per_device_train_batch_size);
    const int64_t round = o.loop.per_device_train_batch_size * o.DataRanks();
    faults.Check(o.loop.global_batch_size % round == 0,
                 "--global_batch_size=", o.loop.global_batch_size, " does not divide among ",
                 o.DataRanks(),
                 " ranks with --per_device_train_batch_size=", o.loop.per_device_train_batch_size);
    faults.Check(!o.Given("gradient_accumulation_steps") ||
                     o.loop.global_batch_size / round == o.loop.gradient_accumulation_steps,
                 "--global_batch_size contradicts --gradient_accumulation_steps; give one of them");
  }
  CheckOptimizer(o, faults);
  if (!o.memory.optimize_offload) Refuse(o, faults, {"offload_dir"}, "without --optimize_offload");
}

}  // namespace

void SettleFlags(Options& o) {
  Faults faults;
  faults.Try([&] { ApplyTaggingPreset(o); });
  if (o.execution.device == "cuda") Refuse(o, faults, {"isa", "offload_dir"}, "with --device=cuda");
  faults.Check(o.data.data_dir.empty() || !o.data.task_name.empty(),
               "--data_dir needs --task_name, which says what files it holds");
  faults.Check(
      o.data.task_name.empty() || o.is_dry_run || o.command == kPredict ||
          !(o.data.data_dir + o.data.train_file + o.data.validation_file + o.data.test_file)
               .empty(),
      "--task_name needs --data_dir, or --train_file and --validation_file: data sets are not "
      "downloaded");
  faults.Try([&] { ApplyGluePreset(o); });
  if (!o.data.validation_file.empty())
    Refuse(o, faults, {"validation_split_percentage"},
           "beside --validation_file; give one of them");
  if (o.command == kPredict) CheckPrediction(o, faults);
  if (o.command == kTokenize) CheckTokenizing(o, faults);
  const bool may_be_fresh = TakesFlag(o.command, "config_name");
  const bool has_defaults = o.spec->model && may_be_fresh;
  faults.Check(has_defaults || !o.model.model_name_or_path.empty() || !o.model.config_name.empty(),
               "give --model_name_or_path",
               may_be_fresh ? ", or --config_name for fresh weights" : "");
  faults.Check(o.model.model_name_or_path.empty() || o.model.config_name.empty(),
               "give --model_name_or_path or --config_name, not both");
  SettleModelRanks(o, faults);
  CheckPrecision(o, faults);
  if (o.execution.mode == "eager")
    Refuse(o, faults, {"dump_passes"}, "with --mode=eager, which has no passes");
  CheckColumns(o, faults);
  if (o.command == kTrain) {
    SettleSharding(o, faults);
    CheckTraining(o, faults);
    SettleCheckpoints(o, faults);
    SettleResume(o.output);
    SettleLaterPrediction(o, faults);
  }
  if (o.command == kTrain || o.command == kEval) CheckEvaluation(o, faults);
  if (o.command == kGenerate) faults.Check(o.Given("prompt"), "generation needs --prompt");
  CheckGeneration(o, faults);
  if (!o.output.quantize.empty() && o.command == kInference) {
    faults.Check(o.output.quantize.starts_with("int"), "--quantize=", o.output.quantize,
                 " is for `export --format=gguf`; a program takes int8 or int4");
    faults.Check(
        o.execution.device == "cpu",
        "--quantize is for the CPU; on a GPU, use --bf16, or --load_in_8bit or --load_in_4bit");
    Refuse(o, faults, {"fp16", "bf16"}, "with --quantize, whose products are of integers");
  }
  faults.Throw();
}

}  // namespace lockstep::trainer
