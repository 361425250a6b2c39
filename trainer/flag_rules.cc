// Which flags need each other, and which exclude each other.
#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "data/rows.h"
#include "trainer/flags.h"
#include "trainer/glue.h"
#include "trainer/precision.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

void CheckOptimizer(const Options& o) {
  if (o.optim == "sgd")
    RefuseFlags(o, {"adam_beta1", "adam_beta2", "adam_epsilon"}, "with --optim=sgd");
  Require(o.adam_beta1 < 1 && o.adam_beta2 < 1, "--adam_beta1 and --adam_beta2 must be below 1");
  if (o.lr_scheduler_type == "constant") {
    RefuseFlags(o, {"warmup_steps", "warmup_ratio"},
                "with --lr_scheduler_type=constant; use constant_with_warmup");
  }
  if (o.warmup_steps > 0)
    RefuseFlags(o, {"warmup_ratio"}, "beside --warmup_steps; give one of them");
}

void CheckPrecision(const Options& o) {
  Require(!o.fp16 || !o.bf16, "give --fp16 or --bf16, not both");
  if (!o.fp16) RefuseFlags(o, {"scale_loss"}, "without --fp16");
  if (!o.fp16 && !o.bf16) {
    RefuseFlags(
        o, {"fp16_opt_level", "amp_custom_white_list", "amp_custom_black_list", "optimize_cast"},
        "without --fp16 or --bf16");
  }
  WithContext("--amp_custom_white_list or --amp_custom_black_list",
              [&] { const amp::AutocastScope trial(AutocastOf(o)); });
}

void CheckEvaluation(const Options& o) {
  if (o.validation_file.empty()) {
    Require(o.command != kEval && !(o.Given("do_eval") && o.do_eval),
            "evaluation needs --validation_file");
    RefuseFlags(
        o,
        {"eval_steps", "max_eval_samples", "per_device_eval_batch_size", "predict_with_generate"},
        "without --validation_file");
    if (o.eval_strategy != "no") RefuseFlags(o, {"eval_strategy"}, "without --validation_file");
  } else {
    Require(o.do_eval, "--validation_file has no effect with --do_eval=false");
  }
  if (o.eval_strategy == "no" || o.eval_strategy == "epoch") {
    RefuseFlags(o, {"eval_steps"}, "with --eval_strategy=" + o.eval_strategy);
  }
}

void SettleCheckpoints(Options& o) {
  if (o.save_strategy != "steps")
    RefuseFlags(o, {"save_steps"}, "with --save_strategy=" + o.save_strategy);
  if (o.save_strategy == "no")
    RefuseFlags(o, {"save_total_limit", "load_best_model_at_end", "metric_for_best_model"},
                "with --save_strategy=no");
  if (o.validation_file.empty())
    RefuseFlags(o, {"load_best_model_at_end", "metric_for_best_model"},
                "without --validation_file");
  std::string& metric = o.metric_for_best_model;
  if (metric.empty() && o.load_best_model_at_end) metric = "loss";
  if (metric.empty())
    return RefuseFlags(o, {"greater_is_better"}, "without --metric_for_best_model");
  if (!metric.starts_with("eval_")) metric = "eval_" + metric;
  if (o.Given("greater_is_better")) return;
  o.greater_is_better =
      std::ranges::none_of(std::array{"loss", "perplexity", "mse", "invalid"},
                           [&](const char* word) { return absl::StrContains(metric, word); });
}

void SettleModelRanks(Options& o) {
  Require(o.nproc % (o.tensor_parallel_degree * o.pipeline_parallel_degree) == 0,
          "--tensor_parallel_degree=", o.tensor_parallel_degree,
          " times --pipeline_parallel_degree=", o.pipeline_parallel_degree, " does not divide the ",
          o.nproc, " ranks; give --nproc a multiple of it");
  if (o.pipeline_parallel_degree == 1) {
    return RefuseFlags(o, {"pipeline_schedule", "virtual_pp_degree", "pipeline_split"},
                       "without --pipeline_parallel_degree");
  }
  Require(o.mode == "static",
          "--pipeline_parallel_degree needs --mode=static: a pipeline cuts a program into jobs and "
          "reorders them, and eager mode has no program");
  if (o.virtual_pp_degree > 1 && !o.Given("pipeline_schedule")) o.pipeline_schedule = "VPP";
  if (o.pipeline_schedule != "VPP")
    return RefuseFlags(o, {"virtual_pp_degree"}, "without --pipeline_schedule=VPP");
  if (!o.Given("virtual_pp_degree")) o.virtual_pp_degree = 2;
  Require(o.virtual_pp_degree > 1,
          "--pipeline_schedule=VPP needs a --virtual_pp_degree of at least 2");
}

void SettleSharding(Options& o) {
  bool offloads = false;
  for (const std::string_view word :
       absl::StrSplit(o.sharding, absl::ByAnyChar(" ,"), absl::SkipEmpty())) {
    const bool stage = word == "stage1" || word == "stage2" || word == "stage3";
    Require(stage ? o.sharding_stage == 0 : word == "offload", "--sharding=", o.sharding,
            ": it must be one of stage1, stage2 and stage3, optionally followed by `offload`");
    if (stage) o.sharding_stage = word.back() - '0';
    offloads = offloads || !stage;
  }
  Require(!offloads || o.sharding_stage > 0,
          "--sharding=offload needs a stage; without one, use --optimize_offload");
  o.optimize_offload = o.optimize_offload || offloads;
  if (o.sharding_stage == 0) RefuseFlags(o, {"sharding_parallel_degree"}, "without --sharding");
  const int64_t degree = o.sharding_parallel_degree;
  Require(degree == -1 || (degree > 0 && o.DataRanks() % degree == 0),
          "--sharding_parallel_degree=", degree, " does not divide the ", o.DataRanks(),
          " data-parallel ranks");
}

void CheckTraining(const Options& o) {
  Require(o.do_train, "--do_train=false contradicts the command; use `lockstep eval`");
  Require(o.rehearses || !o.train_file.empty(), "training needs --train_file");
  Require(o.rehearses || !o.output_dir.empty(), "training needs --output_dir");
  MemoryBudget(o);
  Require(o.max_steps != 0, "--max_steps must be at least 1");
  Require(o.max_steps < 0 || !o.Given("num_train_epochs"),
          "--num_train_epochs has no effect beside --max_steps; give one of them");
  if (o.global_batch_size > 0) {
    Require(o.global_batch_size % o.per_device_train_batch_size == 0,
            "--global_batch_size=", o.global_batch_size,
            " is not a multiple of --per_device_train_batch_size=", o.per_device_train_batch_size);
    const int64_t round = o.per_device_train_batch_size * o.DataRanks();
    Require(o.global_batch_size % round == 0, "--global_batch_size=", o.global_batch_size,
            " does not divide among ", o.DataRanks(),
            " ranks with --per_device_train_batch_size=", o.per_device_train_batch_size);
    Require(!o.Given("gradient_accumulation_steps") ||
                o.global_batch_size / round == o.gradient_accumulation_steps,
            "--global_batch_size contradicts --gradient_accumulation_steps; give one of them");
  }
  CheckOptimizer(o);
  if (!o.optimize_offload) RefuseFlags(o, {"offload_dir"}, "without --optimize_offload");
}

}  // namespace

void SettleFlags(Options& o) {
  if (o.device == "gpu") o.device = "cuda";
  if (o.device == "cuda") RefuseFlags(o, {"isa", "offload_dir"}, "with --device=cuda");
  Require(o.data_dir.empty() || !o.task_name.empty(),
          "--data_dir needs --task_name, which says what files it holds");
  Require(o.task_name.empty() || o.rehearses ||
              !(o.data_dir + o.train_file + o.validation_file + o.test_file).empty(),
          "--task_name needs --data_dir");
  ApplyGluePreset(o);
  Require(o.command != kPredict || !o.test_file.empty(), "prediction needs --test_file");
  const bool has_defaults = o.spec->model && o.command == kTrain;
  Require(has_defaults || !o.model_name_or_path.empty() || !o.config_name.empty(),
          "give --model_name_or_path",
          o.command == kTrain ? ", or --config_name for fresh weights" : "");
  Require(o.model_name_or_path.empty() || o.config_name.empty(),
          "give --model_name_or_path or --config_name, not both");
  SettleModelRanks(o);
  CheckPrecision(o);
  if (o.mode == "eager") RefuseFlags(o, {"dump_passes"}, "with --mode=eager, which has no passes");
  const auto has_no_columns = [](const std::string& file) {
    return file.empty() || IsTextFile(file);
  };
  const bool reads_table =
      o.task == "classification" || o.task == "regression" || o.task == "seq2seq";
  if (!reads_table && !o.spec->read && !o.rehearses &&
      std::ranges::all_of(std::array{o.train_file, o.validation_file, o.test_file},
                          has_no_columns)) {
    RefuseFlags(o, {"text_column"}, "on plain text, which has no columns");
  }
  if (o.command == kTrain) {
    SettleSharding(o);
    CheckTraining(o);
    SettleCheckpoints(o);
  }
  if (o.command == kTrain || o.command == kEval) CheckEvaluation(o);
  if (o.command == kGenerate) {
    Require(o.Given("prompt"), "generation needs --prompt");
    if (o.Given("temperature") && o.temperature == 0)
      RefuseFlags(o, {"top_k", "top_p"}, "with --temperature=0, which is greedy");
  }
}

}  // namespace lockstep::trainer
