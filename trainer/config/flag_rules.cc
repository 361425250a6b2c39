// Which flags need each other, and which exclude each other.
#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "data/files/rows.h"
#include "io/file.h"
#include "trainer/commands/predict.h"
#include "trainer/config/flags.h"
#include "trainer/config/precision.h"
#include "trainer/spec.h"
#include "trainer/tasks/glue.h"

namespace lockstep::trainer {
namespace {

void FindGlueFiles(const GlueTask& task, Options& o) {
  Require(IsFolder(o.data.data_dir), ErrorKind::kNotFound, "--data_dir: there is no folder ",
          o.data.data_dir);
  const std::string inner = JoinPath(o.data.data_dir, task.folder);
  const std::string folder = IsFolder(inner) ? inner : o.data.data_dir;
  const bool mnli = task.name == "mnli";
  const std::string dev = JoinPath(folder, mnli ? "dev_matched.tsv" : "dev.tsv");
  if ((o.command & (kTrain | kTokenize)) != 0 && o.data.train_file.empty())
    o.data.train_file = JoinPath(folder, "train.tsv");
  if (o.command == kPredict) {
    if (o.data.test_file.empty())
      o.data.test_file = JoinPath(folder, mnli ? "test_matched.tsv" : "test.tsv");
  } else if (o.data.validation_file.empty() && o.output.do_eval &&
             (o.command == kEval || IsFile(dev))) {
    o.data.validation_file = dev;
    if (mnli) o.data.mismatched_file = JoinPath(folder, "dev_mismatched.tsv");
  }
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

void CheckPrediction(const Options& o) {
  if (o.spec->read) {
    Require(!o.data.test_file.empty(), "prediction needs --test_file, for the spec's reader");
  }
  Require(!o.Given("prompt") || o.data.test_file.empty(),
          "give --prompt or a test file (--test_file or --data_dir), not both");
  if (o.Given("prompt")) RefuseFlags(o, {"encoding", "column_names"}, "on --prompt");
  Require(o.layout.nproc == 1 || !PredictsStandardInput(o),
          "standard input reaches only one of several ranks; give --test_file or --prompt");
}

void CheckTokenizing(const Options& o) {
  Require(!o.data.train_file.empty() || !o.data.validation_file.empty(),
          "give --train_file or --validation_file");
  if (o.data.train_file.empty()) RefuseFlags(o, {"max_train_samples"}, "without --train_file");
  if (o.data.validation_file.empty())
    RefuseFlags(o, {"max_eval_samples"}, "without --validation_file");
  Require(!o.Given("shuffle") || !o.data.shuffle,
          "--shuffle has no effect on `tokenize`, which keeps the files' order");
}

void CheckColumns(const Options& o) {
  if (o.spec->read) return RefuseFlags(o, {"encoding", "column_names"}, "on a spec's own reader");
  if (o.is_dry_run || PredictsStandardInput(o)) return;
  const auto all_files = [&](bool (*is)(std::string_view)) {
    return std::ranges::all_of(
        std::array{o.data.train_file, o.data.validation_file, o.data.test_file},
        [&](const std::string& file) { return file.empty() || is(file); });
  };
  if (all_files(IsJsonFile)) RefuseFlags(o, {"column_names"}, "on JSON, whose rows have names");
  // These also read a table from a text file.
  const bool reads_table = o.data.task == "classification" || o.data.task == "regression" ||
                           o.data.task == "seq2seq" || o.command == kPredict ||
                           !o.data.column_names.empty();
  if (!reads_table && all_files(IsTextFile)) {
    RefuseFlags(o, {"text_column"},
                "on plain text, which has no columns; if the file is a table, give --task");
  }
}

void CheckOptimizer(const Options& o) {
  if (o.optimizer.optim == "sgd")
    RefuseFlags(o, {"adam_beta1", "adam_beta2", "adam_epsilon"}, "with --optim=sgd");
  Require(o.optimizer.adam_beta1 < 1 && o.optimizer.adam_beta2 < 1,
          "--adam_beta1 and --adam_beta2 must be below 1");
  if (o.optimizer.lr_scheduler_type == "constant") {
    RefuseFlags(o, {"warmup_steps", "warmup_ratio"},
                "with --lr_scheduler_type=constant; use constant_with_warmup");
  }
  if (o.optimizer.warmup_steps > 0)
    RefuseFlags(o, {"warmup_ratio"}, "beside --warmup_steps; give one of them");
}

void CheckPrecision(const Options& o) {
  Require(!o.precision.fp16 || !o.precision.bf16, "give --fp16 or --bf16, not both");
  Require(!o.adapter.load_in_4bit || !o.adapter.load_in_8bit,
          "give --load_in_4bit or --load_in_8bit, not both");
  if (o.execution.device != "cuda") RefuseFlags(o, {"tf32"}, "without --device=cuda");
  if (!o.precision.fp16) RefuseFlags(o, {"scale_loss"}, "without --fp16");
  if (!o.precision.fp16 && !o.precision.bf16) {
    RefuseFlags(
        o, {"fp16_opt_level", "amp_custom_white_list", "amp_custom_black_list", "optimize_cast"},
        "without --fp16 or --bf16");
  }
  WithContext("--amp_custom_white_list or --amp_custom_black_list",
              [&] { const amp::AutocastScope trial(AutocastOf(o)); });
}

void CheckEvaluation(const Options& o) {
  if (o.data.validation_file.empty()) {
    Require(o.command != kEval && !(o.Given("do_eval") && o.output.do_eval),
            "evaluation needs --validation_file");
    RefuseFlags(
        o,
        {"eval_steps", "max_eval_samples", "per_device_eval_batch_size", "predict_with_generate"},
        "without --validation_file");
    if (o.output.eval_strategy != "no")
      RefuseFlags(o, {"eval_strategy"}, "without --validation_file");
  } else {
    Require(o.output.do_eval, "--validation_file has no effect with --do_eval=false");
  }
  if (o.output.eval_strategy == "no" || o.output.eval_strategy == "epoch") {
    RefuseFlags(o, {"eval_steps"}, "with --eval_strategy=" + o.output.eval_strategy);
  }
}

void SettleCheckpoints(Options& o) {
  if (o.output.save_strategy != "steps")
    RefuseFlags(o, {"save_steps"}, "with --save_strategy=" + o.output.save_strategy);
  if (o.output.save_strategy == "no")
    RefuseFlags(o, {"save_total_limit", "load_best_model_at_end", "metric_for_best_model"},
                "with --save_strategy=no");
  if (o.data.validation_file.empty())
    RefuseFlags(o, {"load_best_model_at_end", "metric_for_best_model"},
                "without --validation_file");
  std::string& metric = o.output.metric_for_best_model;
  if (metric.empty() && o.output.load_best_model_at_end) metric = "loss";
  if (metric.empty())
    return RefuseFlags(o, {"greater_is_better"}, "without --metric_for_best_model");
  if (!metric.starts_with("eval_")) metric = "eval_" + metric;
  if (o.Given("greater_is_better")) return;
  o.output.greater_is_better =
      std::ranges::none_of(std::array{"loss", "perplexity", "mse", "invalid"},
                           [&](const char* word) { return absl::StrContains(metric, word); });
}

void SettleModelRanks(Options& o) {
  Require(
      o.layout.nproc % (o.layout.tensor_parallel_degree * o.layout.pipeline_parallel_degree) == 0,
      "--tensor_parallel_degree=", o.layout.tensor_parallel_degree,
      " times --pipeline_parallel_degree=", o.layout.pipeline_parallel_degree,
      " does not divide the ", o.layout.nproc, " ranks; give --nproc a multiple of it");
  if (o.layout.pipeline_parallel_degree == 1) {
    return RefuseFlags(o, {"pipeline_schedule", "virtual_pp_degree", "pipeline_split"},
                       "without --pipeline_parallel_degree");
  }
  Require(o.execution.mode == "static",
          "--pipeline_parallel_degree needs --mode=static: a pipeline cuts a program into jobs and "
          "reorders them, and eager mode has no program");
  if (o.layout.virtual_pp_degree > 1 && !o.Given("pipeline_schedule"))
    o.layout.pipeline_schedule = "VPP";
  if (o.layout.pipeline_schedule != "VPP")
    return RefuseFlags(o, {"virtual_pp_degree"}, "without --pipeline_schedule=VPP");
  if (!o.Given("virtual_pp_degree")) o.layout.virtual_pp_degree = 2;
  Require(o.layout.virtual_pp_degree > 1,
          "--pipeline_schedule=VPP needs a --virtual_pp_degree of at least 2");
}

void SettleSharding(Options& o) {
  bool offloads = false;
  for (const std::string_view word :
       absl::StrSplit(o.layout.sharding, absl::ByAnyChar(" ,"), absl::SkipEmpty())) {
    const bool stage = word == "stage1" || word == "stage2" || word == "stage3";
    Require(stage ? o.layout.sharding_stage == 0 : word == "offload",
            "--sharding=", o.layout.sharding,
            ": it must be one of stage1, stage2 and stage3, optionally followed by `offload`");
    if (stage) o.layout.sharding_stage = word.back() - '0';
    offloads = offloads || !stage;
  }
  Require(!offloads || o.layout.sharding_stage > 0,
          "--sharding=offload needs a stage; without one, use --optimize_offload");
  o.memory.optimize_offload = o.memory.optimize_offload || offloads;
  if (o.layout.sharding_stage == 0)
    RefuseFlags(o, {"sharding_parallel_degree"}, "without --sharding");
  const int64_t degree = o.layout.sharding_parallel_degree;
  Require(degree == -1 || (degree > 0 && o.DataRanks() % degree == 0),
          "--sharding_parallel_degree=", degree, " does not divide the ", o.DataRanks(),
          " data-parallel ranks");
}

void CheckTraining(const Options& o) {
  Require(o.output.do_train, "--do_train=false contradicts the command; use `lockstep eval`");
  Require(o.is_dry_run || !o.data.train_file.empty(), "training needs --train_file");
  Require(o.is_dry_run || !o.output.output_dir.empty(), "training needs --output_dir");
  MemoryBudget(o.memory);
  Require(o.loop.max_steps != 0, "--max_steps must be at least 1");
  Require(o.loop.max_steps < 0 || !o.Given("num_train_epochs"),
          "--num_train_epochs has no effect beside --max_steps; give one of them");
  if (o.loop.global_batch_size > 0) {
    Require(
        o.loop.global_batch_size % o.loop.per_device_train_batch_size == 0,
        "--global_batch_size=", o.loop.global_batch_size,
        " is not a multiple of --per_device_train_batch_size=", o.loop.per_device_train_batch_size);
    const int64_t round = o.loop.per_device_train_batch_size * o.DataRanks();
    Require(o.loop.global_batch_size % round == 0, "--global_batch_size=", o.loop.global_batch_size,
            " does not divide among ", o.DataRanks(),
            " ranks with --per_device_train_batch_size=", o.loop.per_device_train_batch_size);
    Require(!o.Given("gradient_accumulation_steps") ||
                o.loop.global_batch_size / round == o.loop.gradient_accumulation_steps,
            "--global_batch_size contradicts --gradient_accumulation_steps; give one of them");
  }
  CheckOptimizer(o);
  if (!o.memory.optimize_offload) RefuseFlags(o, {"offload_dir"}, "without --optimize_offload");
}

}  // namespace

void SettleFlags(Options& o) {
  if (o.execution.device == "cuda") RefuseFlags(o, {"isa", "offload_dir"}, "with --device=cuda");
  Require(o.data.data_dir.empty() || !o.data.task_name.empty(),
          "--data_dir needs --task_name, which says what files it holds");
  Require(o.data.task_name.empty() || o.is_dry_run || o.command == kPredict ||
              !(o.data.data_dir + o.data.train_file + o.data.validation_file + o.data.test_file)
                   .empty(),
          "--task_name needs --data_dir");
  ApplyGluePreset(o);
  if (o.command == kPredict) CheckPrediction(o);
  if (o.command == kTokenize) CheckTokenizing(o);
  const bool may_be_fresh = TakesFlag(o.command, "config_name");
  const bool has_defaults = o.spec->model && may_be_fresh;
  Require(has_defaults || !o.model.model_name_or_path.empty() || !o.model.config_name.empty(),
          "give --model_name_or_path", may_be_fresh ? ", or --config_name for fresh weights" : "");
  Require(o.model.model_name_or_path.empty() || o.model.config_name.empty(),
          "give --model_name_or_path or --config_name, not both");
  SettleModelRanks(o);
  CheckPrecision(o);
  if (o.execution.mode == "eager")
    RefuseFlags(o, {"dump_passes"}, "with --mode=eager, which has no passes");
  CheckColumns(o);
  if (o.command == kTrain) {
    SettleSharding(o);
    CheckTraining(o);
    SettleCheckpoints(o);
  }
  if (o.command == kTrain || o.command == kEval) CheckEvaluation(o);
  if (o.command == kGenerate) Require(o.Given("prompt"), "generation needs --prompt");
  if (o.Given("temperature") && o.generation.temperature == 0)
    RefuseFlags(o, {"top_k", "top_p"}, "with --temperature=0, which is greedy");
}

}  // namespace lockstep::trainer
