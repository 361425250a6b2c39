// The settings of one run of the `lockstep` program. Each field is a flag of the same name;
// flag_table.cc describes them.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "distributed/mesh.h"

namespace lockstep {
class ProgramFolder;
struct TrainerSpec;
}  // namespace lockstep

namespace lockstep::trainer {

// The kinds of work that a flag may serve. kExport is compiling for inference. `plan`, and
// compiling for training, take the flags of kTrain and their own.
enum Command : uint8_t {
  kTrain = 1,
  kEval = 2,
  kPredict = 4,
  kGenerate = 8,
  kExport = 16,
  kCompile = 32,
  kPlan = 64,
  kInspect = 128,
};

const TrainerSpec& EmptySpec();

// Zero or an empty string stands for a flag that has no default and was not given.
struct Options {
  Command command = kTrain;
  std::set<std::string, std::less<>> given;
  bool rehearses = false;  // It only compiles or plans the training.
  const TrainerSpec* spec = &EmptySpec();
  std::shared_ptr<const ProgramFolder> stored;  // What --program names.

  bool Given(std::string_view flag) const { return given.contains(flag); }
  bool TracksBest() const { return !metric_for_best_model.empty(); }
  int64_t DataRanks() const { return nproc / tensor_parallel_degree / pipeline_parallel_degree; }

  // Of a step, on each rank.
  int64_t MicroBatches() const {
    return global_batch_size > 0 ? global_batch_size / per_device_train_batch_size / DataRanks()
                                 : gradient_accumulation_steps;
  }

  distributed::MeshOptions Mesh() const {
    return {.sharding_degree =
                sharding_parallel_degree > 0 ? static_cast<int>(sharding_parallel_degree) : 0,
            .pipeline_degree = static_cast<int>(pipeline_parallel_degree),
            .tensor_degree = static_cast<int>(tensor_parallel_degree),
            .timeout_seconds = ddp_timeout};
  }

  std::string model_name_or_path;
  std::string config_name;
  std::string tokenizer_name;
  std::string program;

  std::string task;
  std::string task_name;
  std::string data_dir;

  std::string train_file;
  std::string validation_file;
  std::string mismatched_file;  // MNLI's second dev set. Not a flag.
  std::string test_file;
  std::string text_column = "text";
  std::string text_pair_column;
  std::string label_column = "label";
  std::string target_column = "target";
  std::string source_prefix;
  int64_t max_target_length = 0;
  int64_t max_seq_length = 0;
  std::string cache_dir;
  bool shuffle = true;
  bool dataloader_drop_last = false;
  int64_t max_train_samples = 0;
  int64_t max_eval_samples = 0;

  int64_t per_device_train_batch_size = 8;
  int64_t per_device_eval_batch_size = 8;
  int64_t gradient_accumulation_steps = 1;
  int64_t global_batch_size = 0;

  double num_train_epochs = 3;
  int64_t max_steps = -1;
  int64_t seed = 42;

  std::string optim = "adamw";
  double learning_rate = 5e-5;
  double weight_decay = 0;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  double max_grad_norm = 1;
  std::string lr_scheduler_type = "linear";
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;

  std::string mode = "static";
  std::string device = "cpu";
  int64_t threads = 0;
  std::string isa;
  std::string gradient_sum = "exact";
  std::string dump_passes;
  std::string trace_file;
  bool profile = false;

  bool fp16 = false;
  bool bf16 = false;
  std::string fp16_opt_level = "O1";
  double scale_loss = 32768;
  std::string amp_custom_white_list;
  std::string amp_custom_black_list;

  bool recompute = false;
  std::string memory_budget;
  bool optimize_cast = false;
  bool optimize_offload = false;
  std::string offload_dir;
  std::string sharding;
  int sharding_stage = 0;  // Follows from `sharding`. Not a flag.
  int64_t sharding_parallel_degree = -1;

  int64_t nproc = 1;  // Under a launcher, its count of ranks.
  int64_t tensor_parallel_degree = 1;
  int64_t pipeline_parallel_degree = 1;
  std::string pipeline_schedule = "1F1B";
  int64_t virtual_pp_degree = 1;
  std::string pipeline_split;
  double ddp_timeout = 1800;
  int64_t max_restarts = 0;

  std::string output_dir;
  bool overwrite_output_dir = false;
  int64_t logging_steps = 10;
  int64_t eval_steps = 0;
  std::string eval_strategy;
  bool predict_with_generate = false;
  int64_t save_steps = 500;
  std::string save_strategy = "steps";
  int64_t save_total_limit = 0;
  bool load_best_model_at_end = false;
  std::string metric_for_best_model;
  bool greater_is_better = false;
  std::string resume_from_checkpoint;
  std::string output_file;
  bool do_train = true;
  bool do_eval = true;

  std::string prompt;
  int64_t max_new_tokens = 50;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;

  std::string purpose;  // --for
  bool json = false;
  std::string path;
  std::string format = "text";
  std::string function;
  int64_t rank = 0;
};

}  // namespace lockstep::trainer
